"""The table in a label file, as spreadsheets and the public sets save it."""

import csv
import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from uq_lightning.core.errors import InputError, listing
from uq_lightning.io.tables.cells import Cells
from uq_lightning.io.tables.headers import Header, Named, as_tuple, needed
from uq_lightning.io.tables.names import class_key, tidy
from uq_lightning.io.tables.sheets import UNCALCULATED, Rows, Sheet, is_workbook, read_sheets, text_rows

HEADER_WITHIN = 100  # rows


@dataclass
class LabelFile:
    """A file to read, and afterwards what there is to say about it.

    Attributes:
        files_named: The images that a cell's text can name, which tells a sheet of labels from a legend.
        sheet: The sheets to read. By default, the visible ones that hold labels.
        one_hot: Whether several label columns name one class. If not, their cells are kept, as a JSON object.
    """

    path: Path
    named: Named
    files_named: Callable[[str], list[str]]
    encoding: str = "utf-8"
    sheet: str | tuple[str, ...] | None = None
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    one_hot: bool = True

    def read(self) -> Cells:
        """The text in every column that has a header."""
        if not self.path.is_file():
            raise InputError(f"The label file {self.path} does not exist.")
        try:
            header, tables = self._from_workbook() if is_workbook(self.path) else self._from_text()
        except UnicodeError as error:
            raise InputError(
                f"{self.path} is not {self.encoding.upper()} text. Save it as 'CSV UTF-8' or as .xlsx, or give its "
                "encoding, such as data.encoding=cp1252 or data.encoding=utf-16."
            ) from error
        except (csv.Error, LookupError) as error:
            raise InputError(f"{self.path} cannot be read as a table: {error}") from error
        self.notes.append(f"In {self.path.name}, {header}.")
        rows = Cells.joined(list(tables.values()))
        if "label" in self.named and not self.named["label"]:
            self._refuse_rival_labels(header, rows)
        return rows

    def _refuse_rival_labels(self, header: Header, rows: Cells) -> None:
        rivals = [name for name in header.rival_labels() if not _say_the_same(rows["label"], rows[name])]
        if rivals:
            raise InputError(
                f"In {self.path}, {header.cells[header.roles['label'][0]]!r} or {listing(map(repr, rivals))} could be "
                "the label, and they differ. Set data.label_column to say which you mean."
            )

    def _from_text(self) -> tuple[Header, dict[str, Cells]]:
        if self.sheet:
            raise InputError(f"data.sheet is for workbooks, and {self.path} is text.")
        found = [(header, rows) for rows in text_rows(self.path, self.encoding) if (header := self._header(rows))]
        if not found:
            raise self._no_header(text_rows(self.path, self.encoding))
        header, rows = max(found, key=lambda each: len(each[0].cells))  # one cell is a header under any separator
        return header, {
            str(self.path): table_below(str(self.path), header, well_split(self.path, header, rows), self.one_hot)
        }

    def _from_workbook(self) -> tuple[Header, dict[str, Cells]]:
        sheets, chosen = read_sheets(self.path), as_tuple(self.sheet)
        names = [sheet.name for sheet in sheets]
        if absent := [name for name in chosen if name not in names]:
            raise InputError(f"{self.path} has no sheet {listing(map(repr, absent))}. It has: {listing(names)}.")
        if chosen:
            candidates = [sheet for sheet in sheets if sheet.name in chosen]
        else:
            candidates = [sheet for sheet in sheets if any(map(self.files_named, sheet.texts()))] or sheets
        headers, tables = self._tables([sheet for sheet in candidates if chosen or not sheet.hidden])
        if not tables:
            headers, tables = self._tables(candidates)
        if not tables:
            raise self._no_header([sheet.rows() for sheet in candidates])
        if unread := [name for name in chosen if name not in tables]:
            raise InputError(f"{self.path}: the sheet {listing(map(repr, unread))} has no header, and continues none.")
        if not chosen:
            # A legend's numbers can pass for images' names, and its header for a table's.
            tables = {
                name: table for name, table in tables.items() if any(map(self.files_named, table.columns.get("id", ())))
            } or tables
            if len({str(headers[name]).casefold() for name in tables}) > 1:
                raise InputError(f"{self.path} holds different tables: {listing(tables)}. Choose with data.sheet.")
            self._warn_of_lost_rows([sheet for sheet in sheets if sheet.name not in tables], tables)
        if len(sheets) > 1:
            self.notes.append(f"Sheets read from {self.path.name}: {listing(tables)} (data.sheet).")
        return headers[next(iter(tables))], {self._place(name): table for name, table in tables.items()}

    def _tables(self, sheets: list[Sheet]) -> tuple[dict[str, Header], dict[str, Cells]]:
        """By name, the sheets that have a header or go on under an earlier sheet's."""
        headers: dict[str, Header] = {}
        tables: dict[str, Cells] = {}
        for sheet in sheets:
            rows = sheet.rows()
            header = self._header(rows)
            if header is None and "image" in self.named:
                earlier = (headers[name] for name in tables if self._continues(sheet, headers[name], tables[name]))
                header, rows = next(earlier, None), sheet.rows()
            if header is not None:
                headers[sheet.name], tables[sheet.name] = (
                    header,
                    table_below(self._place(sheet.name), header, rows, self.one_hot),
                )
        return headers, tables

    def _continues(self, sheet: Sheet, header: Header, table: Cells) -> bool:
        """Whether it starts with a new image, and has labels like the table's. A list of rejected images has not."""
        rows, image = [cells for _, cells in sorted(sheet.cells.items())], header.roles["image"][0]
        first = rows[0].get(image, "").strip() if rows else ""
        if self._files([first]) <= self._files(table["id"]):
            return False
        if len(header.roles.get("label", ())) != 1:
            return True
        known = set(map(tidy, table["label"])) - {""}
        return any(tidy(row.get(header.roles["label"][0], "")) in known for row in rows)

    def _warn_of_lost_rows(self, unread: list[Sheet], tables: dict[str, Cells]) -> None:
        listed = (
            self._files(name for table in tables.values() for name in table.columns.get("id", ())) if unread else set()
        )
        for sheet in unread:
            if lost := sorted(text for text in set(sheet.texts()) if self._files([text]) - listed):
                self.warnings.append(
                    f"{self._place(sheet.name)} was not read, and names other images: {listing(lost, 3)}. "
                    "If it holds labels, give it the same header and list the sheets in data.sheet."
                )

    def _files(self, names: Iterable[str]) -> set[str]:
        return {file for name in names for file in self.files_named(name)}

    def _place(self, sheet: str) -> str:
        return f"{self.path}, sheet {sheet}"

    def _header(self, rows: Rows) -> Header | None:
        """The first row that is one. `rows` goes on below it."""
        try:
            return next(filter(None, (Header.of(row, self.named) for _, row in islice(rows, HEADER_WITHIN))), None)
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from error

    def _no_header(self, grids: list[Rows]) -> InputError:
        beginnings = [row for rows in grids for _, row in islice(rows, 5)]
        widest = max(beginnings, key=lambda row: sum(map(bool, row)), default=[])
        roles = needed(self.named)
        advice = f"Name the columns with {' and '.join(f'data.{role}_column' for role in roles)}."
        if "label" in roles:
            advice += " One-hot columns are a list: 'data.label_column=[a,b,c]'."
        return InputError(
            f"{self.path} has no header that names {' and '.join(repr(self.named[role] or role) for role in roles)}. "
            f"It begins with: {listing(cell[:40] for cell in widest if cell) or 'nothing'}. {advice}"
        )


def table_below(place: str, header: Header, rows: Rows, one_hot: bool = True) -> Cells:
    columns, kept = header.columns(), {}
    used = [position for positions in header.roles.values() for position in positions]
    for line, row in rows:
        cells = [cell.strip() for cell in row[: len(header.cells)]] + [""] * (len(header.cells) - len(row))
        needed_cells = [cells[position] for position in used]
        if UNCALCULATED in needed_cells:
            raise InputError(
                f"{place}, row {line}: a formula has no stored value. Recalculate and save it in a spreadsheet."
            )
        if any("\n" in cell for cell in needed_cells):
            raise InputError(f"{place}, row {line}: a cell runs over several lines. Is a quotation mark left open?")
        if any(needed_cells) and needed_cells != [header.cells[position] for position in used]:
            kept[line] = [cells[position] for position in columns.values()]
    table = Cells(
        {name: [cells[number] for cells in kept.values()] for number, name in enumerate(columns)},
        [(place, line) for line in kept],
    )
    if len(marks := header.roles.get("label", [])) < 2:
        return table
    names = [name for name, position in columns.items() if position in marks]
    own = [dict(zip(names, cells, strict=True)) for cells in zip(*(table[name] for name in names), strict=True)]
    return table.assign(label=_one_hot(place, dict(zip(kept, own, strict=True))) if one_hot else map(json.dumps, own))


def _one_hot(place: str, rows: dict[int, dict[str, str]]) -> list[str]:
    """The name of each row's column that holds 1. A row of empty cells has no label."""
    labels, wrong = [], []
    for line, cells in rows.items():
        marked = {name: key for name, cell in cells.items() if (key := class_key(cell)) not in ("0", "false", "")}
        if any(cells.values()) and list(marked.values()) not in (["1"], ["true"]):
            wrong.append(line)
        labels.append(next(iter(marked), ""))
    if wrong:
        raise InputError(
            f"{place}, row {listing(wrong)}: of the one-hot columns {listing(rows[wrong[0]])}, exactly one must "
            "hold 1 and the others 0."
        )
    return labels


def _say_the_same(labels: list[str], others: list[str]) -> bool:
    """Whether two columns are equal, or one is the other in words of its own, as `benign` is for 0; or it is empty."""
    pairs = {(class_key(label), class_key(other)) for label, other in set(zip(labels, others, strict=True))}
    ours, theirs = {label for label, _ in pairs}, {other for _, other in pairs}
    is_translation = len(pairs) == len(ours) == len(theirs) and not ours & theirs
    return is_translation or theirs == {""} or all(label == other for label, other in pairs)


def well_split(path: Path, header: Header, rows: Rows) -> Rows:
    """The rows of a text, which a missing or a stray quotation mark can shift or swallow."""
    last = max(max(positions) for positions in header.roles.values())
    for line, row in rows:
        if "".join(row[len(header.cells) :]).strip():
            raise InputError(f"{path}, row {line}: more cells than the header has. Is a separator left unquoted?")
        if any("\n" in cell and _holds_rows(cell, last) for cell in row):
            raise InputError(f"{path}, row {line}: a cell runs over several lines. Is a quotation mark left open?")
        yield line, row


def _holds_rows(cell: str, separators: int) -> bool:
    """In a note of several lines, unlike in swallowed rows, a space follows each comma."""
    lines = list(filter(None, cell.split("\n")[1:]))
    return bool(lines) and all(len(re.findall(r"[,;\t](?! )", line)) >= max(separators, 1) for line in lines)
