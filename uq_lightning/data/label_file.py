"""The columns of a label file, as spreadsheets and the public fundus sets save them."""

import csv
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing
from itertools import chain, islice
from pathlib import Path

import pandas as pd

from uq_lightning.data.catalogue import ROLES
from uq_lightning.errors import InputError, listing

HEADER_WITHIN = 100  # rows
MOST_ROWS = 5_000_000
MOST_BYTES = 1_000_000_000

_TAGS = ("", "id", "no", "nr", "num", "number", "code")

# Headers without their case, spaces and punctuation. A later group counts only where no earlier one is present.
_HEADERS = {
    "image": (
        {"image", "imagename", "imageid", "imagefile", "imagepath", "img", "idcode", "file", "filename", "filepath"},
        {"path", "id", "name"},
    ),
    "label": ({"label", "grade", "level", "diagnosis", "class", "retinopathygrade", "drgrade", "adjudicateddrgrade"},),
    "patient": ({who + tag for who in ("patient", "subject", "participant") for tag in _TAGS}, {"pid", "mrn"}),
    "split": ({"split", "usage", "subset", "partition"}, {"set"}),
}


def read_columns(path: Path, named: dict[str, str | None]) -> pd.DataFrame:
    """The text in every column that has a header, indexed by row number. The image's column is called `id`.

    `named` has the roles to look for, each with its own header or None. The header is the first row that names an
    image column and, if that role is looked for, a label column.
    """
    if not path.is_file():
        raise InputError(f"The label file {path} does not exist.")
    tables, beginnings = [], []
    try:
        for grid in _sheets(path) if _is_workbook(path) else _splittings(path):
            head = list(islice(grid, HEADER_WITHIN))
            beginnings += head[:5]
            if found := _header(path, head, named):
                number, positions = found
                tables.append(_below(path, head[number - 1], number, chain(head[number:], grid), positions))
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8' or as .xlsx.") from error
    except InputError:
        raise
    except (csv.Error, KeyError, SyntaxError, TypeError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} cannot be read as a table: {error}") from error
    if tables and not _is_workbook(path):  # a header of one cell is found under every separator
        tables = [max(tables, key=lambda table: len(table.columns))]
    if len(tables) > 1:
        raise InputError(f"{path} holds {len(tables)} tables of labels. Keep one, or save the sheet you mean as CSV.")
    if not tables:
        widest = max(beginnings, key=lambda row: sum(map(bool, row)), default=[])
        wanted = " and ".join(repr(named[role] or role) for role in _needed(named))
        raise InputError(
            f"{path} has no header that names {wanted}. "
            f"It begins with: {listing(cell[:40] for cell in widest if cell) or 'nothing'}. "
            f"Name the columns with {' and '.join(f'data.{role}_column' for role in _needed(named))}."
        )
    return tables[0]


def _needed(named: dict[str, str | None]) -> list[str]:
    return [role for role in ("image", "label") if role in named]


def _is_workbook(path: Path) -> bool:
    return path.suffix.lower() in (".xlsx", ".xlsm")


def _require_within_limits(path: Path, size: int = 0, rows: int = 0) -> None:
    if size > MOST_BYTES or rows > MOST_ROWS:
        raise InputError(
            f"{path} is past a label file's limits: {MOST_ROWS:,} rows, and {MOST_BYTES:,} bytes unpacked."
        )


def _splittings(path: Path) -> Iterator[Iterator[list[str]]]:
    """The rows of a text, split at each usual separator in turn."""
    _require_within_limits(path, size=path.stat().st_size)
    _require_within_limits(path, rows=path.read_bytes().count(b"\n"))
    for separator in ",;\t":
        with path.open(encoding="utf-8-sig") as file:
            yield csv.reader(file, delimiter=separator, skipinitialspace=True)


def _sheets(path: Path) -> Iterator[Iterator[list[str]]]:
    """Not through pandas, which pads every row to the widest, and takes a failed formula for an empty cell."""
    from openpyxl import load_workbook

    with zipfile.ZipFile(path) as archive:
        _require_within_limits(path, size=sum(part.file_size for part in archive.infolist()))
    with warnings.catch_warnings(), closing(load_workbook(path, read_only=True, data_only=True)) as book:
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles and drop-down lists
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # some programs state too few rows
            yield (["" if cell is None else str(cell) for cell in row] for row in sheet.values)


def _header(path: Path, head: list[list[str]], named: dict[str, str | None]) -> tuple[int, dict[str, int]] | None:
    """Its row number, and the position of each role that it names."""
    for number, header in enumerate(head, 1):  # noqa: B007
        found = {role: _columns(header, role, named) for role in named}
        if all(found[role] for role in _needed(named)):
            break
    else:
        return None
    for role, columns in found.items():
        if len(columns) > 1:
            choices = listing(repr(header[column]) for column in columns)
            raise InputError(f"{path}: any of {choices} could be the {role} column. Set data.{role}_column.")
        if named[role] and not columns:
            raise InputError(f"{path} has no column {named[role]!r}. It has: {listing(filter(None, header))}.")
    return number, {role: columns[0] for role, columns in found.items() if columns}


def _below(
    path: Path, header: list[str], number: int, grid: Iterator[list[str]], positions: dict[str, int]
) -> pd.DataFrame:
    rows, text = {}, not _is_workbook(path)
    others = _other_columns(header, positions)
    for line, row in enumerate(grid, number + 1):
        _require_within_limits(path, rows=line)
        cells = [row[position].strip() if position < len(row) else "" for position in positions.values()]
        if text and "".join(row[len(header) :]).strip():
            raise InputError(f"{path}, row {line}: more cells than the header has. Is a separator left unquoted?")
        if any("\n" in cell for cell in cells) or (text and any(_holds_rows(cell, positions) for cell in row)):
            raise InputError(f"{path}, row {line}: a cell runs over several lines. Is a quotation mark left open?")
        if any(cells) and row != header:
            rows[line] = cells + [row[position].strip() if position < len(row) else "" for position in others.values()]
    names = ["id" if role == "image" else role for role in positions]
    return pd.DataFrame(list(rows.values()), index=list(rows), columns=[*names, *others], dtype=object)


def _other_columns(header: list[str], positions: dict[str, int]) -> dict[str, int]:
    """The position of each column without a role, by its header. A name that is taken gets `_2`, `_3`, …"""
    others: dict[str, int] = {}
    for position, cell in enumerate(header):
        if cell.strip() and position not in positions.values():
            name, number = cell.strip(), 1
            while name in others or name in ROLES:
                number += 1
                name = f"{cell.strip()}_{number}"
            others[name] = position
    return others


def _holds_rows(cell: str, positions: dict[str, int]) -> bool:
    """Whether a stray quotation mark has swallowed rows. In a note of several lines, a space follows each comma."""
    lines = list(filter(None, cell.split("\n")[1:])) if "\n" in cell else []
    return bool(lines) and all(len(re.findall(r"[,;\t](?! )", line)) >= max(positions.values()) for line in lines)


def _columns(header: list[str], role: str, named: dict[str, str | None]) -> list[int]:
    taken = {_bare(name) for name in named.values() if name}
    groups = ({_bare(name)},) if (name := named[role]) else (group - taken for group in _HEADERS[role])
    matches = ([column for column, cell in enumerate(header) if _bare(cell) in group] for group in groups)
    return next(filter(None, matches), [])


def _bare(header: str) -> str:
    return re.sub(r"[\W_]+", "", header).casefold()
