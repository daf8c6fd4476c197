"""The one table in a text file or a workbook, whole: no sheet and no row of it is passed over unasked."""

import csv
import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from uq_lightning.core.accounting import account_for
from uq_lightning.core.errors import InputError, listing
from uq_lightning.io.tables.cells import Cells
from uq_lightning.io.tables.headers import Header, as_tuple
from uq_lightning.io.tables.names import NUMBER, class_key, tidy
from uq_lightning.io.tables.sheets import UNCALCULATED, Rows, Sheet, is_workbook, read_sheets, text_rows

HEADER_WITHIN = 100  # rows


class Found(NamedTuple):
    header: Header
    rows: Cells
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class TableFile:
    """A file, and how to know its table.

    Attributes:
        header_of: The header that a row is, or None.
        wanted: What a header must name, and the settings for that. It ends the refusal of a file that has none.
        sheet: The sheets to read. By default, the visible ones that have the table's header.
        prefix: Of the settings `sheet` and `encoding` in a message, such as `data.`.
        files_named: The images that a cell's text can name. Without it, any number is taken for data.
        one_hot: Whether several label columns name one class. If not, their cells are kept, as a JSON object.
    """

    path: Path
    header_of: Callable[[list[str]], Header | None]
    wanted: str
    encoding: str = "utf-8"
    sheet: str | tuple[str, ...] | None = None
    prefix: str = ""
    files_named: Callable[[str], list[str]] | None = None
    one_hot: bool = True

    def read(self) -> Found:
        """The text in every column that has a header."""
        if not self.path.is_file():
            raise InputError(f"The file {self.path} does not exist.")
        try:
            return self._from_workbook() if is_workbook(self.path) else self._from_text()
        except UnicodeError as error:
            raise InputError(
                f"{self.path} is not {self.encoding.upper()} text. Save it as 'CSV UTF-8' or as .xlsx, or give its "
                f"encoding, such as {self.prefix}encoding=cp1252 or {self.prefix}encoding=utf-16."
            ) from error
        except (csv.Error, LookupError) as error:
            raise InputError(f"{self.path} cannot be read as a table: {error}") from error

    def _from_text(self) -> Found:
        if self.sheet:
            raise InputError(f"{self.prefix}sheet is for workbooks, and {self.path} is text.")
        place = str(self.path)
        found = [(header, rows) for rows in text_rows(self.path, self.encoding) if (header := self._header(rows))]
        if not found:
            raise self._no_header(text_rows(self.path, self.encoding))
        header, rows = max(found, key=lambda each: len(each[0].cells))  # one cell is a header under any separator
        return Found(header, table_below(place, header, well_split(self.path, header, rows), self.one_hot))

    def _from_workbook(self) -> Found:
        sheets, chosen = {sheet.name: sheet for sheet in read_sheets(self.path) if sheet.cells}, as_tuple(self.sheet)
        if absent := [name for name in chosen if name not in sheets]:
            raise InputError(f"{self.path} has no sheet {listing(map(repr, absent))}. It has: {listing(sheets)}.")
        headed = self._headed([sheet for name, sheet in sheets.items() if name in chosen or not chosen])
        # A legend's header can pass for a table's, but its rows name no images.
        main = min(headed, key=lambda name: (not self._images(headed[name].rows), sheets[name].hidden))
        header, tables = headed[main].header, {}
        for name, sheet in sheets.items():
            if name in headed:
                is_alike = str(headed[name].header).casefold() == str(header).casefold()
                if chosen or name == main or (is_alike and not sheet.hidden):
                    tables[name] = headed[name].rows
            elif name in chosen or (not chosen and self._continues(sheet, header, list(tables.values()))):
                tables[name] = table_below(self._place(name), header, sheet.rows(), self.one_hot)
        rows = Cells.joined(list(tables.values()))
        unread = [sheet for name, sheet in sheets.items() if name not in tables]
        asides = [sheet.name for sheet in unread if not chosen and self._is_aside(sheet, headed.get(sheet.name), rows)]
        note = account_for(
            f"Sheets of {self.path.name}",
            sheets,
            tables,
            {f"by {self.prefix}sheet": sheets if chosen else (), f"with no more rows ({listing(asides)})": asides},
            f"It is hidden, or lacks the header of {main}. List the sheets to read, as in "
            f'"{self.prefix}sheet={list(tables)}". One without a header then goes on with the same columns.',
        )
        return Found(header, rows, (note,) if len(sheets) > 1 else ())

    def _headed(self, sheets: list[Sheet]) -> dict[str, Found]:
        """The tables of those that have a header, of which there is at least one."""
        headed, errors = {}, []
        for sheet in sheets:
            try:
                if header := self._header(rows := sheet.rows()):
                    headed[sheet.name] = Found(header, table_below(self._place(sheet.name), header, rows, self.one_hot))
            except InputError as error:
                if self.sheet or not self.files_named or self._files(sheet.texts()):
                    raise
                errors.append(error)  # of a legend, unless there is nothing else
        if not headed:
            raise errors[0] if errors else self._no_header([sheet.rows() for sheet in sheets])
        return headed

    def _continues(self, sheet: Sheet, header: Header, above: list[Cells]) -> bool:
        """Whether it starts with a new image, and has labels like the table's. A list of rejected images has not."""
        if sheet.hidden or not above or "image" not in header.roles:
            return False
        rows, table = [cells for _, cells in sorted(sheet.cells.items())], Cells.joined(above)
        if self._files([rows[0].get(header.roles["image"][0], "").strip()]) <= self._images(table):
            return False
        if len(header.roles.get("label", ())) != 1:
            return True
        known = set(map(tidy, table["label"])) - {""}
        return any(tidy(row.get(header.roles["label"][0], "")) in known for row in rows)

    def _is_aside(self, sheet: Sheet, own: Found | None, table: Cells) -> bool:
        """Whether it is a legend, a note or a hidden copy, which holds nothing that the table lacks."""
        if self.files_named is None:
            return own is None and not any(map(NUMBER.fullmatch, sheet.texts()))
        is_rival = own is not None and not sheet.hidden and self._images(own.rows)
        return not is_rival and self._files(sheet.texts()) <= self._images(table)

    def _images(self, table: Cells) -> set[str]:
        return self._files(table.columns.get("id", ()))

    def _files(self, names: Iterable[str]) -> set[str]:
        return {file for name in set(names) for file in self.files_named(name)} if self.files_named else set()

    def _place(self, sheet: str) -> str:
        return f"{self.path}, sheet {sheet}"

    def _header(self, rows: Rows) -> Header | None:
        """The first row that is one. `rows` goes on below it."""
        above: dict[int, list[str]] = {}
        for line, row in islice(rows, HEADER_WITHIN):
            try:
                header = self.header_of(row)
            except InputError as error:
                raise InputError(f"{self.path}: {error}") from error
            if header:
                titles = [line for line, cells in above.items() if not self._is_row(cells, header)]
                remedy = "Was the header sorted in among the rows? Move it to the top."
                account_for(f"Rows above the header of {self.path}", above, (), {"titles": titles}, remedy)
                return header
            above[line] = row
        return None

    def _is_row(self, row: list[str], header: Header) -> bool:
        cells = {role: row[at].strip() if at < len(row) else "" for role, (at, *_) in header.roles.items()}
        if len(cells) < 2 or not all(cells.values()):
            return False
        if self.files_named:
            return bool(self._files([cells.get("image", "")]))
        return any(map(NUMBER.fullmatch, cells.values()))

    def _no_header(self, grids: list[Rows]) -> InputError:
        beginnings = [row for rows in grids for _, row in islice(rows, 5)]
        widest = max(beginnings, key=lambda row: sum(map(bool, row)), default=[])
        begins = listing(cell[:40] for cell in widest if cell) or "nothing"
        return InputError(f"{self.path} has no header that names {self.wanted} It begins with: {begins}.")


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
