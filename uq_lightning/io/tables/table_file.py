"""Finding the one table in a text file or a workbook. No sheet or row of it is skipped unless the user says so."""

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
from uq_lightning.io.tables.names import NUMBER, tidy
from uq_lightning.io.tables.sheets import UNCALCULATED, Rows, Sheet, is_workbook, read_sheets, text_rows

HEADER_WITHIN = 100  # rows


class FoundTable(NamedTuple):
    header: Header
    rows: Cells
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class TableFile:
    """A text file or a workbook, and the rule that recognises its table's header.

    Attributes:
        header_of: Parses a row as the header, or gives None.
        wanted: What a header must name, and the settings for that. It ends the refusal of a file that has none.
        sheet: The sheets to read. By default, the visible ones that have the table's header.
        prefix: What the settings `sheet` and `encoding` begin with in a message, such as `data.`.
        files_named: The images that a cell's text can name. Without it, any number is taken for data.
    """

    path: Path
    header_of: Callable[[list[str]], Header | None]
    wanted: str
    encoding: str = "utf-8"
    sheet: str | tuple[str, ...] | None = None
    prefix: str = ""
    files_named: Callable[[str], list[str]] | None = None

    def read(self) -> FoundTable:
        """Read the table as text. Columns without a header are dropped."""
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

    def _from_text(self) -> FoundTable:
        if self.sheet:
            raise InputError(f"{self.prefix}sheet is for workbooks, and {self.path} is text.")
        place = str(self.path)
        found = [(header, rows) for rows in text_rows(self.path, self.encoding) if (header := self._header(rows))]
        if not found:
            raise self._no_header(text_rows(self.path, self.encoding))
        header, rows = max(found, key=lambda each: len(each[0].cells))  # one cell is a header under any separator
        return FoundTable(header, _table_below(place, header, _checked_rows(self.path, header, rows)))

    def _from_workbook(self) -> FoundTable:
        sheets, chosen = {sheet.name: sheet for sheet in read_sheets(self.path) if sheet.cells}, as_tuple(self.sheet)
        if absent := [name for name in chosen if name not in sheets]:
            raise InputError(f"{self.path} has no sheet {listing(map(repr, absent))}. It has: {listing(sheets)}.")
        headed = self._tables_with_header([sheet for name, sheet in sheets.items() if name in chosen or not chosen])
        # A legend's header can pass for a table's, but its rows name no images.
        main = min(headed, key=lambda name: (not self._images(headed[name].rows), sheets[name].hidden))
        header, tables = headed[main].header, {}
        for name, sheet in sheets.items():
            if name in headed:
                is_alike = str(headed[name].header).casefold() == str(header).casefold()
                if chosen or name == main or (is_alike and not sheet.hidden):
                    tables[name] = headed[name].rows
            elif name in chosen or (not chosen and self._continues_table(sheet, header, list(tables.values()))):
                tables[name] = _table_below(self._place(name), header, sheet.rows())
        rows = Cells.joined(list(tables.values()))
        unread = [sheet for name, sheet in sheets.items() if name not in tables]
        asides = [
            sheet.name
            for sheet in unread
            if not chosen and self._is_legend_or_copy(sheet, headed.get(sheet.name), rows)
        ]
        note = account_for(
            f"Sheets of {self.path.name}",
            sheets,
            tables,
            {f"by {self.prefix}sheet": sheets if chosen else (), f"with no more rows ({listing(asides)})": asides},
            f"It is hidden, or lacks the header of {main}. List the sheets to read, as in "
            f'"{self.prefix}sheet={list(tables)}". One without a header then goes on with the same columns.',
        )
        return FoundTable(header, rows, (note,) if len(sheets) > 1 else ())

    def _tables_with_header(self, sheets: list[Sheet]) -> dict[str, FoundTable]:
        """The table of each sheet that has a header, by the sheet's name. At least one must have it."""
        headed, errors = {}, []
        for sheet in sheets:
            try:
                if header := self._header(rows := sheet.rows()):
                    headed[sheet.name] = FoundTable(header, _table_below(self._place(sheet.name), header, rows))
            except InputError as error:
                if self.sheet or not self.files_named or self._files(sheet.texts()):
                    raise
                errors.append(error)  # of a legend, unless there is nothing else
        if not headed:
            raise errors[0] if errors else self._no_header([sheet.rows() for sheet in sheets])
        return headed

    def _continues_table(self, sheet: Sheet, header: Header, above: list[Cells]) -> bool:
        """Whether a sheet without a header starts with a new image, and has labels like the table's."""
        if sheet.hidden or not above or "image" not in header.roles:
            return False
        rows, table = [cells for _, cells in sorted(sheet.cells.items())], Cells.joined(above)
        if self._files([rows[0].get(header.roles["image"][0], "").strip()]) <= self._images(table):
            return False
        if len(header.roles.get("label", ())) != 1:
            return True
        known = set(map(tidy, table["label"])) - {""}
        return any(tidy(row.get(header.roles["label"][0], "")) in known for row in rows)

    def _is_legend_or_copy(self, sheet: Sheet, own: FoundTable | None, table: Cells) -> bool:
        """Whether a sheet is a legend, a note or a hidden copy, which holds nothing that the table lacks."""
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
        """Find the first row that is a header, and leave the iterator `rows` just below it."""
        above: dict[int, list[str]] = {}
        for line, row in islice(rows, HEADER_WITHIN):
            try:
                header = self.header_of(row)
            except InputError as error:
                raise InputError(f"{self.path}: {error}") from error
            if header:
                titles = [line for line, cells in above.items() if not self._is_data_row(cells, header)]
                remedy = "Was the header sorted in among the rows? Move it to the top."
                account_for(f"Rows above the header of {self.path}", above, (), {"titles": titles}, remedy)
                return header
            above[line] = row
        return None

    def _is_data_row(self, row: list[str], header: Header) -> bool:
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


def _table_below(place: str, header: Header, rows: Rows) -> Cells:
    """The rows under a header. The cells of several label columns make one `label`, as a JSON object."""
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
    own = (dict(zip(names, cells, strict=True)) for cells in zip(*(table[name] for name in names), strict=True))
    return table.assign(label=map(json.dumps, own))


def _checked_rows(path: Path, header: Header, rows: Rows) -> Rows:
    """Yield a text file's rows, and refuse any that a missing or stray quotation mark has shifted or swallowed."""
    last = max(max(positions) for positions in header.roles.values())
    for line, row in rows:
        if "".join(row[len(header.cells) :]).strip():
            raise InputError(f"{path}, row {line}: more cells than the header has. Is a separator left unquoted?")
        if any("\n" in cell and _holds_rows(cell, last) for cell in row):
            raise InputError(f"{path}, row {line}: a cell runs over several lines. Is a quotation mark left open?")
        yield line, row


def _holds_rows(cell: str, separators: int) -> bool:
    """Whether a cell of several lines is swallowed rows. In a note, unlike in those, a space follows each comma."""
    lines = list(filter(None, cell.split("\n")[1:]))
    return bool(lines) and all(len(re.findall(r"[,;\t](?! )", line)) >= max(separators, 1) for line in lines)
