"""Sources that are folders of image files, with no label file."""

from pathlib import Path

import pandas as pd

from uq_lightning.data.catalogue import SPLIT_NAMES, Catalogue, Source, find_images
from uq_lightning.data.classes import class_key
from uq_lightning.data.label_file import read_columns
from uq_lightning.data.matching import patients_in_names, refuse_rows, with_files
from uq_lightning.errors import InputError, listing
from uq_lightning.settings import settings, storable


@storable
@settings
class Folder(Source):
    """`images/<class>/…`, or `images/<split>/<class>/…` where the top folders are named train, val or test."""

    images: Path

    def read(self) -> Catalogue:
        found = find_images(self.images)
        parts = [name.split("/") for name in found]
        tops = {part[0] for part in parts if len(part) > 1}
        splits = {top: SPLIT_NAMES.get(top.strip().casefold()) for top in tops}
        # `train` or `private` can be a class. A split has a train or a test folder that holds only folders.
        shallow = {part[0] for part in parts if len(part) == 2}
        depth = int(any(splits[top] and top.casefold().startswith(("train", "test")) for top in tops - shallow))
        if others := sorted(top for top in tops if depth and not splits[top]):
            raise InputError(
                f"{self.images} holds splits beside other folders: {listing(others)}. Rename or move those."
            )
        if not depth and {"train", "test"} <= set(splits.values()):
            raise InputError(f"The splits in {self.images} need a folder for each class, or else use data=table.")
        if loose := [name for name, part in zip(found, parts, strict=True) if len(part) < depth + 2]:
            raise InputError(
                f"Each image in {self.images} must be inside its class's folder. These are not: {listing(loose)}. "
                "For images with a label file, use data=table."
            )
        rows = pd.DataFrame({"id": list(found), "item": list(found.values()), "label": [p[depth] for p in parts]})
        if depth:
            rows["split"] = [splits[part[0]] for part in parts]
        return Catalogue(rows, notes=["Folders name no patients, so each image is taken to be independent."])


@storable
@settings
class Unlabelled(Source):
    """Every image under a folder, or one image. A `table` has a row for each, with its patient and whatever else."""

    images: Path
    table: Path | None = None
    image_column: str | None = None
    patient_column: str | None = None

    def __post_init__(self) -> None:
        if self.table is None and (self.image_column or self.patient_column):
            raise InputError("image_column and patient_column name the columns of a table, and none is given.")

    def read(self, *, patients_from_names: bool = False) -> Catalogue:
        """With `patients_from_names`, 10_left and 10_right are one patient unless the table has that column."""
        if not self.images.exists():
            raise InputError(f"{self.images} does not exist.")
        found = {self.images.name: str(self.images)} if self.images.is_file() else find_images(self.images)
        rows, notes = pd.DataFrame({"id": list(found), "item": list(found.values())}), []
        if self.table is not None:
            rows = rows.merge(self._known(self.table, found), on="item", how="left")
        if patients_from_names and "patient" not in rows and (patients := patients_in_names(rows["id"])) is not None:
            rows["patient"] = patients
            notes.append("Patients were read from the names: 10_left and 10_right are one patient.")
        return Catalogue(rows, notes=notes)

    def _known(self, table: Path, found: dict[str, str]) -> pd.DataFrame:
        """What the table says of each `item`."""
        named = {"image": self.image_column, "patient": self.patient_column}
        rows = pd.concat({table: read_columns(table, named)}, names=["file", "row"])
        rows = with_files(rows, found, self.images if self.images.is_dir() else self.images.parent)
        if "patient" in rows:
            refuse_rows(rows[rows["patient"] == ""], "id", "images without a patient")
            # A spreadsheet turns 007 into 7, so each patient takes the first of their spellings.
            rows["patient"] = rows["patient"].groupby(rows["patient"].map(class_key)).transform("first")
        rows = rows[~rows.drop(columns="id").duplicated()]
        refuse_rows(rows[rows.duplicated("item", keep=False)], "id", "images listed in rows that differ")
        listed = set(rows["item"])
        if absent := [name for name, path in found.items() if path not in listed]:
            raise InputError(f"{table} has no row for these images: {listing(absent)}.")
        return rows.drop(columns="id")
