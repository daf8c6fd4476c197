"""The file that names the classes of masks: a table, or the list of CVAT or of LabelMe."""

import re
from pathlib import Path

import numpy as np

from uq_lightning.core.errors import InputError, listing
from uq_lightning.io.images.masks import value_of
from uq_lightning.io.tables.cells import Cells
from uq_lightning.io.tables.headers import Header
from uq_lightning.io.tables.names import header_named, name_key, tidy
from uq_lightning.io.tables.sheets import is_workbook
from uq_lightning.io.tables.table_file import TableFile

_NAMES = ("name", "class", "label", "class_name", "class_names")
_CVAT = re.compile(r"([^:]+):\s*(\d+)\s*,\s*(\d+)\s*,\s*(\d+)\s*(?::.*)?")  # label:color_rgb:parts:actions
_LABELME_IGNORED = 255  # its −1, in a PNG


def is_background(name: str) -> bool:
    return name_key(name) in ("background", "bg")


def read_class_table(path: Path) -> dict[int, str]:
    """Read a class table, as a mapping from each mask value to its class's name."""
    if not path.is_file():
        raise InputError(f"The class table {path} does not exist.")
    rows = _tools_list(path) or _table(path)
    rows.refuse((name_key(name) == "total" for name in rows["label"]), "label", "a row of totals, which is no class")
    colours = [header_named(rows.columns, *names) for names in (("r", "red"), ("g", "green"), ("b", "blue"))]
    headers = [header for header in colours if header] if all(colours) else _column_of_values(rows, path)
    for header in headers:
        most = 255 if len(headers) > 1 else 65535
        is_wrong = [not tidy(cell).isdecimal() or int(tidy(cell)) > most for cell in rows[header]]
        rows.refuse(is_wrong, header, f"cells of {header} that no pixel can hold")
    numbers = np.array([[int(tidy(cell)) for cell in rows[header]] for header in headers])
    values = value_of(numbers.T) if len(headers) > 1 else numbers[0] if headers else np.arange(len(rows))
    if len(set(values.tolist())) < len(values):
        raise InputError(f"{path} gives one value to two rows.")
    if not len(rows):
        raise InputError(f"{path} names no class.")
    return dict(zip(values.tolist(), map(tidy, rows["label"]), strict=True))


def _tools_list(path: Path) -> Cells | None:
    """Parse CVAT's `labelmap.txt` or LabelMe's list of names, which have no header. None for any other file."""
    try:
        text = "" if is_workbook(path) else path.read_text(encoding="utf-8-sig")
    except UnicodeError as error:
        raise InputError(f"The class table {path} is not UTF-8 text. Save it as that, or as .xlsx.") from error
    lines = [line for line in map(str.strip, text.splitlines()) if line and not line.startswith("#")]
    coloured = list(map(_CVAT.fullmatch, lines))
    if any(coloured):
        if odd := [repr(line) for line, found in zip(lines, coloured, strict=True) if not found]:
            raise InputError(f"{path} is CVAT's list, whose lines are name:r,g,b::, but for {listing(odd)}.")
        headers = enumerate(("label", "r", "g", "b"), 1)
        return Cells({header: [found[group] for found in coloured if found] for group, header in headers})
    values = {_LABELME_IGNORED: lines.pop(0)} if lines[:1] == ["__ignore__"] else {}
    if not (lines and is_background(lines[0])):
        return None
    values |= dict(enumerate(["background", *lines[1:]]))
    return Cells({"label": list(values.values()), "index": list(map(str, values))})


def _table(path: Path) -> Cells:
    def header_of(row: list[str]) -> Header | None:
        return next(filter(None, (Header.of(row, {"label": name}) for name in _NAMES)), None)

    wanted = "`name`, with `index` or `r`, `g` and `b`. A list without a header must begin with `_background_`."
    return TableFile(path, header_of, wanted).read().rows


def _column_of_values(rows: Cells, path: Path) -> list[str]:
    """The header of the mask values, in a list. It is empty for plain names, whose order gives the values."""
    others = {header: tuple(map(tidy, cells)) for header, cells in rows.columns.items() if header != "label"}
    if named := header_named(others, "index"):
        return [named]
    numbered = {cells: header for header, cells in others.items() if any(map(str.isdecimal, cells))}
    if len(numbered) > 1:
        raise InputError(
            f"In {path}, each of {listing(numbered.values())} could be the masks' values. Call that one `index`."
        )
    return list(numbered.values())
