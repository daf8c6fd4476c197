"""Sources that are folders of image files, with no label file."""

from collections import defaultdict
from dataclasses import field, fields, replace
from pathlib import Path
from typing import Literal

from uq_lightning.core.accounting import account_for
from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.settings import Count, settings, storable
from uq_lightning.data.catalogue import SPLIT_NAMES, Catalogue, Source, as_frame, split_in
from uq_lightning.data.label_map import LabelMap, mapped
from uq_lightning.data.labels import label_warnings, unify_accents
from uq_lightning.data.mask_files import refuse_masks
from uq_lightning.data.table import Table
from uq_lightning.io.tables.cells import Cells
from uq_lightning.patients.detection import MANY_GROUPS
from uq_lightning.patients.grouping import Grouping, PatientCase, Setting, group
from uq_lightning.patients.paths import names_eye_visit_or_site
from uq_lightning.patients.unlabelled import read_unlabelled, whole_folder


@storable
@settings
class Folder(Source):
    """`images/<class>/…`, or `images/<split>/<class>/…` where the top folders are named train, val or test.

    Attributes:
        patient_pattern: A regular expression that finds the patient in an image's path under `images`.
        independent: Each image stands alone, whatever its path suggests.
        class_level: Which folder of a path is the class, where 1 is the top one. By default the first below any split.
        trained_grouping: How a model's training grouped patients, which `grouped_as` sets.
        label_map: From the folders' names to the classes. A folder that is mapped to nothing is left out.
        masks: For segmentation, the folder in which each image has a mask of its name. `images` needs no subfolders.

    The other attributes are as in `Table`.
    """

    images: Path
    patient_pattern: str | None = None
    independent: bool = False
    class_level: Count | None = None
    trained_grouping: Setting = field(default_factory=dict)
    label_map: LabelMap = field(default_factory=dict)
    masks: Path | None = None
    class_table: Path | None = None
    patient_case: PatientCase = None
    drawn_on: Literal["upright", "stored"] | None = None
    spare_masks: bool = False

    def read_masks(self) -> Catalogue:
        if self.class_level:
            raise InputError("Masks give the classes, so data.class_level would do nothing.")
        shared = {each.name: getattr(self, each.name) for each in fields(self) if each.name != "class_level"}
        return Table(labels=(), **shared).read_masks()

    def read(self) -> Catalogue:
        refuse_masks(self.masks, self.class_table, self.drawn_on, self.spare_masks)
        notes: list[str] = []
        warnings: list[str] = []
        found = whole_folder(self.images, "data=table", notes, warnings)
        parts = [name.split("/") for name in found]
        inside: dict[str, set[str]] = defaultdict(set)  # each top folder's own folders, and "" if it holds images
        for part in parts:
            if len(part) > 1:
                inside[part[0]].add(part[1] if len(part) > 2 else "")
        splits = {} if self.class_level == 1 else self._splits(inside)
        depth = (self.class_level or (2 if splits else 1)) - 1
        if loose := [name for name, part in zip(found, parts, strict=True) if len(part) < depth + 2]:
            raise InputError(
                f"Each image in {self.images} must be inside its class's folder. These are not: {listing(loose)}. "
                "For images with a label file, use data=table."
            )
        labels = unify_accents(mapped((part[depth] for part in parts), self.label_map))
        rows = Cells({"id": list(found), "item": list(found.values()), "label": labels})
        if splits:
            rows = rows.assign(split=(splits[part[0]] for part in parts))
        rows = rows.where(labels)
        if not len(rows):
            raise InputError(f"data.label_map leaves out every folder in {self.images}.")
        if self.label_map:
            notes.append(account_for("Images", found, rows["id"], {"by data.label_map": found}))
        grouping = Grouping(None, self.patient_pattern, self.independent, self.trained_grouping, self.patient_case)
        folders = [name.split("/")[depth] for name in rows["id"]]  # several of which may be mapped to one class
        grouped = group(rows, rows["id"], rows["item"], grouping, classes=folders, refuse_doubt=True)
        if not (splits or self.class_level or "patient" in grouped.rows.columns):
            self._refuse_two_levels_of_classes(inside)
        warnings += label_warnings(labels)
        notes.append(grouped.note)
        catalogue = Catalogue(as_frame(grouped.rows), notes=notes, warnings=warnings, grouping=grouped.setting)
        return replace(catalogue, is_mapped=bool(self.label_map))

    def _refuse_two_levels_of_classes(self, inside: dict[str, set[str]]) -> None:
        shared = {name for name in set.intersection(*inside.values()) if name and not names_eye_visit_or_site(name)}
        if 1 < len(inside) < MANY_GROUPS and len(shared) > 1:
            raise InputError(
                f"The classes could be {listing(inside)}, or the folders that each of those holds: "
                f"{listing(sorted(shared))}. Set data.class_level=1 for the first, or 2 for the second. Folders that "
                "are splits must be named train, val and test."
            )

    def _splits(self, inside: dict[str, set[str]]) -> dict[str, str]:
        """Each top folder's split. Empty if the folders are classes, as `train` and `test_tube` can be."""
        splits = {top: SPLIT_NAMES.get(top.strip().casefold()) or split_in(top) or "" for top in inside}
        plain = {top for top in inside if top.strip().casefold() in ("train", "training", "test", "testing")}
        deep = {top for top in inside if "" not in inside[top]}
        are_several = "train" in splits.values() and len(set(splits.values()) - {""}) > 1
        if not (plain & deep or (are_several and (deep or len(plain) > 1 or all(splits.values())))):
            return {}
        if others := sorted(top for top in inside if not splits[top] or top not in deep):
            raise InputError(
                f"{self.images} holds splits, and each of its folders must be one, with a folder for each class. "
                f"These are not: {listing(others)}. Move them, or use data=table. If they are all classes, set "
                "data.class_level=1."
            )
        if len(inside) > 1 and all(inside[top] == {top} for top in inside):
            raise InputError(f"Each of the splits in {self.images} holds itself again. Move the classes' folders up.")
        return splits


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
    independent: bool = False
    trained_grouping: Setting = field(default_factory=dict)
    patient_case: PatientCase = None

    def read(self) -> Catalogue:
        grouping = Grouping(
            self.patient_column, self.patient_pattern, self.independent, self.trained_grouping, self.patient_case
        )
        found = read_unlabelled(self.images, self.table, grouping, self.image_column, self.encoding, self.sheet)
        return Catalogue(as_frame(found.rows), notes=found.notes, warnings=found.warnings, grouping=found.grouping)
