"""Sources that are folders of image files, with no label file."""

from collections import defaultdict
from pathlib import Path

import pandas as pd

from uq_lightning.data.catalogue import SPLIT_NAMES, Catalogue, Source, split_in
from uq_lightning.data.image_files import find_images
from uq_lightning.data.label_file import LabelFile
from uq_lightning.data.labels import label_warnings, unified
from uq_lightning.data.matching import ImageIndex, refuse_rows
from uq_lightning.data.patients import (
    FROM_NAMES,
    has_patient_folders,
    patients_by_pattern,
    patients_in_column,
    patients_in_names,
)
from uq_lightning.errors import InputError, listing
from uq_lightning.settings import settings, storable


@storable
@settings
class Folder(Source):
    """`images/<class>/…`, or `images/<split>/<class>/…` where the top folders are named train, val or test.

    Attributes:
        patient_pattern: A regular expression that finds the patient in an image's path under `images`.
    """

    images: Path
    patient_pattern: str | None = None

    def read(self) -> Catalogue:
        warnings: list[str] = []
        found = find_images(self.images, warnings)
        parts = [name.split("/") for name in found]
        inside: dict[str, set[str]] = defaultdict(set)  # each top folder's own folders, and "" if it holds images
        for part in parts:
            if len(part) > 1:
                inside[part[0]].add(part[1] if len(part) > 2 else "")
        splits = self._splits(inside)
        depth = 1 if splits else 0
        if loose := [name for name, part in zip(found, parts, strict=True) if len(part) < depth + 2]:
            raise InputError(
                f"Each image in {self.images} must be inside its class's folder. These are not: {listing(loose)}. "
                "For images with a label file, use data=table."
            )
        rows = pd.DataFrame({"id": list(found), "item": list(found.values())})
        rows["label"] = unified(pd.Series([part[depth] for part in parts]))
        if splits:
            rows["split"] = [splits[part[0]] for part in parts]
        elif len(inside) > 1 and len(shared := set.intersection(*inside.values()) - {""}) > 1:
            warnings.append(
                f"The classes are {listing(inside)}, and each holds the folders {listing(sorted(shared))}. If those "
                "are the classes, name the folders above them train, val and test."
            )
        if self.patient_pattern:
            rows["patient"] = patients_by_pattern(list(found), self.patient_pattern)
            note = f"Patients were read from the paths: {rows['patient'][0]} in {rows['id'][0]}."
        else:
            note = "Folders name no patients (data.patient_pattern), so each image is taken to be independent."
            if has_patient_folders(list(found)) or _pairs_of_eyes(rows["id"]):
                warnings.append(
                    f"Paths such as {rows['id'][0]} name patients, whom training and test may share. "
                    "Set data.patient_pattern."
                )
        return Catalogue(rows, notes=[note], warnings=warnings + label_warnings(rows["label"]))

    def _splits(self, inside: dict[str, set[str]]) -> dict[str, str | None]:
        """Each top folder's split, or nothing if they are classes."""
        exact = {top: SPLIT_NAMES.get(top.strip().casefold()) for top in inside}
        worded = {top: split for top in inside if (split := exact[top] or split_in(top))}
        # `bullet_train` and `test_tube` can be classes, but not the only ones, nor with the same folders inside.
        alike = bool(worded) and bool(set.intersection(*(inside[top] for top in worded)) - {""})
        several = "train" in worded.values() and len(set(worded.values())) > 1
        are_splits = several and (len(worded) == len(inside) or alike)
        splits = {top: worded.get(top) for top in inside} if are_splits else exact
        # So can `train` or `private`. A split has a train or a test folder that holds only folders.
        deep = [top for top in inside if "" not in inside[top]]
        if not any(splits[top] and split_in(top) in ("train", "test") for top in deep):
            if are_splits or {"train", "test"} <= set(splits.values()):
                raise InputError(f"The splits in {self.images} need a folder for each class, or else use data=table.")
            return {}
        if others := sorted(top for top in inside if not splits[top]):
            raise InputError(
                f"{self.images} holds splits beside other folders: {listing(others)}. Rename or move those."
            )
        if len(inside) > 1 and all(inside[top] == {top} for top in inside):
            raise InputError(f"Each of the splits in {self.images} holds itself again. Move the classes' folders up.")
        return splits


def _pairs_of_eyes(ids: pd.Series) -> bool:
    """Whether names such as 10_left and 10_right share a patient."""
    patients = patients_in_names(ids)
    return patients is not None and bool(patients.duplicated().any())


@storable
@settings
class Unlabelled(Source):
    """Every image under a folder, or one image. A `table` has a row for each, with its patient and whatever else.

    The other attributes are as in `Table`.
    """

    images: Path
    table: Path | None = None
    image_column: str | None = None
    patient_column: str | None = None
    patient_pattern: str | None = None
    encoding: str = "utf-8"
    sheet: str | tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        if self.table is None and (self.image_column or self.patient_column or self.sheet or self.encoding != "utf-8"):
            raise InputError("image_column, patient_column, encoding and sheet describe a table, and none is given.")
        if self.patient_column and self.patient_pattern:
            raise InputError("Set patient_column or patient_pattern, and not both.")

    def read(self, *, patients_from_names: bool = False) -> Catalogue:
        """With `patients_from_names`, 10_left and 10_right are one patient unless patients are given otherwise."""
        if not self.images.exists():
            raise InputError(f"{self.images} does not exist.")
        notes: list[str] = []
        warnings: list[str] = []
        found = {self.images.name: str(self.images)} if self.images.is_file() else find_images(self.images, warnings)
        rows = pd.DataFrame({"id": list(found), "item": list(found.values())})
        if self.table is not None:
            rows = rows.merge(self._known(self.table, found, notes, warnings), on="item", how="left")
        if self.patient_pattern:
            rows["patient"] = patients_by_pattern(list(found), self.patient_pattern)
        if patients_from_names and "patient" not in rows and (patients := patients_in_names(rows["id"])) is not None:
            rows["patient"] = patients
            notes.append(FROM_NAMES)
        return Catalogue(rows, notes=notes, warnings=warnings)

    def _known(self, table: Path, found: dict[str, str], notes: list[str], warnings: list[str]) -> pd.DataFrame:
        """What the table says of each `item`."""
        named = {"image": self.image_column}
        if not self.patient_pattern:
            named["patient"] = self.patient_column
        index = ImageIndex(self.images if self.images.is_dir() else self.images.parent, lambda: found)
        rows = LabelFile(table, named, index.matches, self.encoding, self.sheet, notes, warnings).read()
        rows = index.with_files(rows.fillna(""))
        if "patient" in rows:
            # Each patient keeps the first of their spellings.
            rows["patient"] = rows["patient"].groupby(patients_in_column(rows, warnings).to_numpy()).transform("first")
        rows = rows[~rows.drop(columns="id").duplicated()]
        refuse_rows(rows[rows.duplicated("item", keep=False)], "id", "images listed in rows that differ")
        listed = set(rows["item"])
        if absent := [name for name, path in found.items() if path not in listed]:
            raise InputError(f"{table} has no row for these images: {listing(absent)}.")
        return rows.drop(columns="id")
