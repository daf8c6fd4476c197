"""A folder of images with a label file."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from uq_lightning.data.catalogue import ROLES, SPLIT_NAMES, Catalogue, Source, split_in
from uq_lightning.data.image_files import find_images
from uq_lightning.data.label_file import LabelFile
from uq_lightning.data.labels import label_warnings, unified
from uq_lightning.data.matching import ImageIndex, refuse_rows
from uq_lightning.data.names import class_key
from uq_lightning.data.patients import (
    FROM_NAMES,
    PATIENT_FOLDER,
    grouping_warnings,
    has_patient_folders,
    paths_within,
    patients_by_pattern,
    patients_in_column,
    patients_in_names,
)
from uq_lightning.errors import InputError, listing
from uq_lightning.settings import settings, storable


@storable
@settings
class Table(Source):
    """Images anywhere under `images`, and one label file or several. Columns that are not named are recognised.

    Attributes:
        label_column: One header, or those of one-hot columns, which then name the classes; or one for each finding.
        patient_pattern: A regular expression that finds the patient in an image's path under `images`.
        encoding: Of label files that are text.
        sheet: Of label files that are workbooks. By default, the visible sheets that hold labels.
        folders: For each label file, the folder under `images` that holds its images.
        splits: For each label file, the split of all its rows.
    """

    images: Path
    labels: Path | tuple[Path, ...]
    image_column: str | None = None
    label_column: str | tuple[str, ...] | None = None
    patient_column: str | None = None
    split_column: str | None = None
    patient_pattern: str | None = None
    encoding: str = "utf-8"
    sheet: str | tuple[str, ...] | None = None
    folders: tuple[str, ...] = ()
    splits: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name, values in {"folders": self.folders, "splits": self.splits}.items():
            if values and len(values) != len(self._paths):
                raise InputError(f"data.{name} needs one entry for each of the {len(self._paths)} label files.")
        if self.patient_column and self.patient_pattern:
            raise InputError("Set data.patient_column or data.patient_pattern, and not both.")
        if self.split_column and self.splits:
            raise InputError("Set data.split_column or data.splits, and not both.")

    @property
    def _paths(self) -> tuple[Path, ...]:
        return self.labels if isinstance(self.labels, tuple) else (self.labels,)

    def read(self) -> Catalogue:
        catalogue = self._read(one_hot=True)
        return replace(catalogue, warnings=catalogue.warnings + label_warnings(catalogue.rows["label"]))

    def read_cells(self) -> Catalogue:
        return self._read(one_hot=False)

    def _read(self, one_hot: bool) -> Catalogue:
        notes: list[str] = []
        warnings: list[str] = []
        index = ImageIndex(self.images, lambda: find_images(self.images, warnings))
        rows = pd.concat([self._file(number, index, notes, warnings, one_hot) for number in range(len(self._paths))])
        rows = rows.fillna({name: "" for name in rows if name not in ROLES})
        if ungraded := int((rows["label"] == "").sum()):
            notes.append(f"Rows left out for having no label: {ungraded}.")
        rows = rows[rows["label"] != ""]
        if rows.empty:
            raise InputError(f"{listing(self._paths)} has no labelled rows.")
        refuse_rows(rows[rows["id"] == ""], "label", "labels without an image")
        rows = index.with_files(_with_splits(rows.assign(label=unified(rows["label"])), warnings))
        rows = _without_repeats(self._with_patients(rows, notes, warnings), notes)
        if "patient" not in rows:
            warnings += grouping_warnings(rows)
        if unused := len(index.found) - len(rows):
            notes.append(f"Images in the folder that have no label, and are not used: {unused}.")
        return Catalogue(rows.reset_index(drop=True), notes=notes, warnings=warnings)

    def _file(
        self, number: int, index: ImageIndex, notes: list[str], warnings: list[str], one_hot: bool
    ) -> pd.DataFrame:
        named = {"image": self.image_column, "label": self.label_column}
        if not self.patient_pattern:
            named["patient"] = self.patient_column
        if not self.splits:
            named["split"] = self.split_column
        prefix = f"{Path(self.folders[number]).as_posix()}/" if self.folders else ""
        rows = LabelFile(
            self._paths[number],
            named,
            lambda name: index.matches(prefix + name),
            self.encoding,
            self.sheet,
            notes,
            warnings,
            one_hot,
        ).read()
        rows["id"] = [prefix + name if name else "" for name in rows["id"]]
        return rows.assign(split=self.splits[number]) if self.splits else rows

    def _with_patients(self, rows: pd.DataFrame, notes: list[str], warnings: list[str]) -> pd.DataFrame:
        if "patient" in rows:
            return rows.assign(patient=patients_in_column(rows, warnings))
        if not self.patient_pattern and (patients := patients_in_names(rows["id"])) is not None:
            notes.append(FROM_NAMES)
            return rows.assign(patient=patients)
        paths = paths_within(self.images, rows["item"])
        if self.patient_pattern or has_patient_folders(paths):
            found = patients_by_pattern(paths, self.patient_pattern or PATIENT_FOLDER)
            notes.append(f"Patients were read from the paths (data.patient_pattern): {found[0]} in {paths[0]}.")
            return rows.assign(patient=found)
        notes.append(
            "No patient column was recognised (data.patient_column, or data.patient_pattern for the path), "
            "so images are taken to be independent."
        )
        return rows


def _with_splits(rows: pd.DataFrame, warnings: list[str]) -> pd.DataFrame:
    if "split" not in rows:
        names = [Path(place).name for place in rows.index.unique("file")]
        if len(set(map(split_in, names)) - {None}) > 1:
            warnings.append(
                f"The rows of {listing(names)} are pooled and split afresh. To keep them apart, add a split column, "
                "or give each file's split: 'data.splits=[train,test]'."
            )
        return rows
    # Of several files, one without the column is for training, as Kaggle's is.
    splits = rows["split"].fillna("train").str.casefold().map(SPLIT_NAMES)
    refuse_rows(rows[splits.isna()], "split", "splits that are not train, val, calibration or test")
    return rows.assign(split=splits)


def _without_repeats(rows: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    roles = [role for role in ROLES if role in rows and role != "id"]
    repeated = rows[roles].assign(label=rows["label"].map(class_key)).duplicated()
    if repeated.any():
        notes.append(f"Rows left out for repeating an earlier one: {repeated.sum()}.")
    rows = rows[~repeated]
    cause = "images listed with different labels, patients or splits"
    refuse_rows(rows[rows.duplicated("item", keep=False)], "id", cause)
    return rows
