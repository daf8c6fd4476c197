"""Joining a table's rows, indexed by file and row number, to image files and to patients."""

import unicodedata
from collections import defaultdict
from pathlib import Path

import pandas as pd

from uq_lightning.data.pictures import SUFFIXES
from uq_lightning.errors import InputError, listing


def refuse_rows(rows: pd.DataFrame, column: str, cause: str) -> None:
    """Name these rows, if there are any, by their value in `column`."""
    if len(rows):
        found = listing(f"{value!r} (row {row})" for (_, row), value in rows[column].items())
        raise InputError(f"{listing(rows.index.unique('file'))}: {cause}: {found}.")


def with_files(rows: pd.DataFrame, exact: dict[str, str], folder: Path) -> pd.DataFrame:
    """With the path that each `id` names as `item`. `exact` is what `find_images` gives for the folder."""
    # A name may leave out the extension, and leave out or add leading folders, but never contradict the path.
    loose, top = defaultdict(list), _folded(folder.resolve().name)
    for relative, path in exact.items():
        parts = [top, *_folded(relative).split("/")]
        for start in range(len(parts)):
            ending = "/".join(parts[start:])
            loose[ending].append(path)
            if ending.endswith(SUFFIXES):  # the last part of a DICOM UID is no extension
                loose[ending.rpartition(".")[0]].append(path)

    def matches(name: str) -> list[str]:
        if name in exact:
            return [exact[name]]
        parts = _folded(name).removeprefix("./").split("/")
        starts = [0, *(start for start, part in enumerate(parts) if part == top)]
        return next(filter(None, (loose.get("/".join(parts[start:])) for start in starts)), [])

    files = rows["id"].map(matches)
    refuse_rows(rows[files.map(len) == 0], "id", f"images that are not in {folder}")
    refuse_rows(rows[files.map(len) > 1], "id", "names that match several files (add the folder or the extension)")
    return rows.assign(item=files.str[0])


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).replace("\\", "/").casefold()


def patients_in_names(ids: pd.Series) -> pd.Series | None:
    """10_left and 10_right are patient 10, and any other image stands alone. None if no name is of that kind."""
    patients = ids.str.casefold().str.extract(r"([^/\\]+)_(?:left|right)(?:\.\w+)?$", expand=False)
    return None if patients.isna().all() else patients.fillna(ids)
