"""A folder of images with a label file."""

from pathlib import Path

import pandas as pd

from uq_lightning.data.catalogue import ROLES, SPLIT_NAMES, Catalogue, Source, find_images
from uq_lightning.data.classes import class_key
from uq_lightning.data.label_file import read_columns
from uq_lightning.data.matching import patients_in_names, refuse_rows, with_files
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
        rows = pd.concat({path: read_columns(path, named) for path in paths}, names=["file", "row"])
        rows = rows.fillna({name: "" for name in rows if name not in ROLES})
        notes = []
        if ungraded := int((rows["label"] == "").sum()):
            notes.append(f"Rows left out for having no label: {ungraded}.")
        rows = rows[rows["label"] != ""]
        if rows.empty:
            raise InputError(f"{listing(paths)} has no labelled rows.")
        refuse_rows(rows[rows["id"] == ""], "label", "labels without an image")
        rows = _with_patients(_with_splits(rows), notes)
        rows = with_files(rows, find_images(self.images), self.images)
        return Catalogue(_without_repeats(rows, notes).reset_index(drop=True), notes=notes)


def _with_splits(rows: pd.DataFrame) -> pd.DataFrame:
    if "split" not in rows:
        return rows
    # Of several files, one without the column is for training, as Kaggle's is.
    splits = rows["split"].fillna("train").str.casefold().map(SPLIT_NAMES)
    refuse_rows(rows[splits.isna()], "split", "splits that are not train, val, calibration or test")
    return rows.assign(split=splits)


def _with_patients(rows: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    if "patient" in rows:
        refuse_rows(rows[rows["patient"].fillna("") == ""], "id", "images without a patient")
        return rows.assign(patient=rows["patient"].map(class_key))  # a spreadsheet turns 007 into 7
    patients = patients_in_names(rows["id"])
    if patients is None:
        notes.append("No patient column was recognised (data.patient_column), so images are taken to be independent.")
        return rows
    notes.append("Patients were read from the names: 10_left and 10_right are one patient.")
    return rows.assign(patient=patients)


def _without_repeats(rows: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    roles = [role for role in ROLES if role in rows and role != "id"]
    repeated = rows[roles].assign(label=rows["label"].map(class_key)).duplicated()
    if repeated.any():
        notes.append(f"Rows left out for repeating an earlier one: {repeated.sum()}.")
    rows = rows[~repeated]
    refuse_rows(
        rows[rows.duplicated("item", keep=False)], "id", "images listed with different labels, patients or splits"
    )
    return rows
