"""A folder of images with a label file."""

import unicodedata
from collections import defaultdict
from pathlib import Path

import pandas as pd

from uq_lightning.data.catalogue import SPLIT_NAMES, Catalogue, Source, find_images
from uq_lightning.data.classes import class_key
from uq_lightning.data.label_file import read_columns
from uq_lightning.data.pictures import SUFFIXES
from uq_lightning.errors import InputError, listing
from uq_lightning.settings import settings, storable


@storable
@settings
class Table(Source):
    """Images anywhere under `images`, and one label file or several. Columns that are not named are recognised."""

    images: Path
    labels: Path | tuple[Path, ...]
    image_column: str | None = None
    label_column: str | None = None
    patient_column: str | None = None
    split_column: str | None = None

    def read(self) -> Catalogue:
        named = {role: getattr(self, f"{role}_column") for role in ("image", "label", "patient", "split")}
        paths = self.labels if isinstance(self.labels, tuple) else (self.labels,)
        rows = pd.concat(
            {path: read_columns(path, named).rename(columns={"image": "id"}) for path in paths}, names=["file", "row"]
        )
        notes = []
        if ungraded := int((rows["label"] == "").sum()):
            notes.append(f"Rows left out for having no label: {ungraded}.")
        rows = rows[rows["label"] != ""]
        if rows.empty:
            raise InputError(f"{listing(paths)} has no labelled rows.")
        _refuse(rows[rows["id"] == ""], "label", "labels without an image")
        rows = _with_patients(_with_splits(rows), notes)
        return Catalogue(_without_repeats(_with_files(rows, self.images), notes).reset_index(drop=True), notes=notes)


def _refuse(rows: pd.DataFrame, column: str, cause: str) -> None:
    if len(rows):
        found = listing(f"{value!r} (row {row})" for (_, row), value in rows[column].items())
        raise InputError(f"{listing(rows.index.unique('file'))}: {cause}: {found}.")


def _with_splits(rows: pd.DataFrame) -> pd.DataFrame:
    if "split" not in rows:
        return rows
    # Of several files, one without the column is for training, as Kaggle's is.
    splits = rows["split"].fillna("train").str.casefold().map(SPLIT_NAMES)
    _refuse(rows[splits.isna()], "split", "splits that are not train, val, calibration or test")
    return rows.assign(split=splits)


def _with_patients(rows: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    if "patient" in rows:
        _refuse(rows[rows["patient"].fillna("") == ""], "id", "images without a patient")
        return rows.assign(patient=rows["patient"].map(class_key))  # a spreadsheet turns 007 into 7
    patients = rows["id"].str.casefold().str.extract(r"([^/\\]+)_(?:left|right)(?:\.\w+)?$", expand=False)
    if patients.isna().all():
        notes.append("No patient column was recognised (data.patient_column), so images are taken to be independent.")
        return rows
    notes.append("Patients were read from the names: 10_left and 10_right are one patient.")
    return rows.assign(patient=patients.fillna(rows["id"]))


def _with_files(rows: pd.DataFrame, folder: Path) -> pd.DataFrame:
    exact = find_images(folder)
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
    _refuse(rows[files.map(len) == 0], "id", f"images that are not in {folder}")
    _refuse(rows[files.map(len) > 1], "id", "names that match several files (add the folder or the extension)")
    return rows.assign(item=files.str[0])


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).replace("\\", "/").casefold()


def _without_repeats(rows: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    repeated = rows.drop(columns="id").assign(label=rows["label"].map(class_key)).duplicated()
    if repeated.any():
        notes.append(f"Rows left out for repeating an earlier one: {repeated.sum()}.")
    rows = rows[~repeated]
    _refuse(rows[rows.duplicated("item", keep=False)], "id", "images listed with different labels, patients or splits")
    return rows
