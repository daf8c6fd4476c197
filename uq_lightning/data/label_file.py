"""The columns of a label file, as spreadsheets and the public fundus sets save them."""

import csv
import io
import re
import zipfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import pandas as pd

from uq_lightning.errors import InputError, listing

HEADER_WITHIN = 100  # rows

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
    """The text in the `image` and `label` columns, and in `patient` and `split` if present, indexed by row number.

    The header is the first row that names both an image and a label column. `named` gives a role's own header.
    """
    grids = list(_grids(path))
    tables = [table for grid in grids if (table := _below_header(path, grid, named)) is not None]
    if len(tables) > 1:
        raise InputError(f"{path} holds {len(tables)} tables of labels. Keep one, or save the sheet you mean as CSV.")
    if not tables:
        widest = max((row for grid in grids for row in grid[:5]), key=lambda row: sum(map(bool, row)), default=[])
        wanted = " and ".join(repr(named[role] or role) for role in ("image", "label"))
        raise InputError(
            f"{path} has no header that names both {wanted}. "
            f"It begins with: {listing(filter(None, widest)) or 'nothing'}. "
            "Name the columns with data.image_column and data.label_column."
        )
    return tables[0]


def _grids(path: Path) -> Iterator[list[list[str]]]:
    """Each way to read the file as cells: a workbook's sheets, or text split at each usual separator."""
    if not path.is_file():
        raise InputError(f"The label file {path} does not exist.")
    try:
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            sheets = pd.read_excel(path, None, header=None, dtype=str, na_filter=False, engine="openpyxl")
            yield from (sheet.fillna("").to_numpy().tolist() for sheet in sheets.values())
        else:
            text = path.read_text(encoding="utf-8-sig")
            yield from (list(csv.reader(io.StringIO(text), delimiter=sep, skipinitialspace=True)) for sep in ",;\t")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8' or as .xlsx.") from error
    except (csv.Error, KeyError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} cannot be read as a table: {error}") from error


def _below_header(path: Path, grid: list[list[str]], named: dict[str, str | None]) -> pd.DataFrame | None:
    for number, header in enumerate(islice(grid, HEADER_WITHIN), 1):  # noqa: B007
        found = {role: _columns(header, role, named) for role in _HEADERS}
        if found["image"] and found["label"]:
            break
    else:
        return None
    for role, columns in found.items():
        if len(columns) > 1:
            choices = listing(repr(header[column]) for column in columns)
            raise InputError(f"{path}: any of {choices} could be the {role} column. Set data.{role}_column.")
        if named[role] and not columns:
            raise InputError(f"{path} has no column {named[role]!r}. It has: {listing(filter(None, header))}.")
    positions = {role: columns[0] for role, columns in found.items() if columns}
    rows = {}
    for line, row in enumerate(grid[number:], number + 1):
        cells = [cell.strip() for cell in row] + [""] * len(header)
        if any(cells[len(header) :]):
            raise InputError(f"{path}, row {line}: more cells than the header has. Is a separator left unquoted?")
        if any("\n" in cells[position] for position in positions.values()):
            raise InputError(f"{path}, row {line}: a cell runs over several lines. Is a quotation mark left open?")
        if any(cells) and row != header:
            rows[line] = [cells[position] for position in positions.values()]
    return pd.DataFrame(list(rows.values()), index=list(rows), columns=list(positions), dtype=object)


def _columns(header: list[str], role: str, named: dict[str, str | None]) -> list[int]:
    taken = {_bare(name) for name in named.values() if name}
    groups = ({_bare(name)},) if (name := named[role]) else (group - taken for group in _HEADERS[role])
    matches = ([column for column, cell in enumerate(header) if _bare(cell) in group] for group in groups)
    return next(filter(None, matches), [])


def _bare(header: str) -> str:
    return re.sub(r"[\W_]+", "", header).casefold()
