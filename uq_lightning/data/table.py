"""A folder of images with a label file."""

from dataclasses import field, replace
from pathlib import Path
from typing import Literal

from uq_lightning.core.accounting import account_for
from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.settings import settings, storable
from uq_lightning.data.catalogue import Catalogue, Source, as_frame, patients_lost, split_in, with_named_splits
from uq_lightning.data.label_map import LabelMap, mapped
from uq_lightning.data.labels import label_warnings, unify_accents
from uq_lightning.data.mask_files import MaskFinder, is_json, refuse_masks
from uq_lightning.io.images.listing import find_images
from uq_lightning.io.tables.cells import Cells
from uq_lightning.io.tables.label_file import LabelFile
from uq_lightning.io.tables.matching import ImageIndex
from uq_lightning.io.tables.names import GROUP, class_key
from uq_lightning.patients.grouping import Grouping, PatientCase, Setting, group


@storable
@settings
class Table(Source):
    """Images anywhere under `images`, and one label file or several. Columns that are not named are recognised.

    Attributes:
        label_column: One header, or those of one-hot columns, which then name the classes; or one for each finding.
        patient_pattern: A regular expression that finds the patient in an image's path under `images`.
        encoding: The text encoding of label files such as CSV.
        sheet: The sheets to read in a workbook. By default, the visible sheets that hold labels.
        folders: For each label file, the folder under `images` that holds its images.
        splits: For each label file, the split of all its rows.
        independent: Each image stands alone, whatever its path and its other columns suggest.
        trained_grouping: How a model's training grouped patients, which `grouped_as` sets.
        label_map: From the file's own labels to the classes. A label that is mapped to nothing skips its image.
        masks: For segmentation, their folder or COCO's JSON. Without a `mask` column they are found by the images'
            names, and then `labels` may be empty.
        class_table: For segmentation, a table with a `name` for each `index`, or for each `r`, `g` and `b`.
        patient_case: Whether ids that differ only in letter case are two patients (`matters`) or one (`ignored`).
        drawn_on: For masks of photographs with an EXIF orientation: whether they fit the upright or the stored pixels.
        spare_masks: Leave out the masks that belong to no image.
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
    independent: bool = False
    trained_grouping: Setting = field(default_factory=dict)
    label_map: LabelMap = field(default_factory=dict)
    masks: Path | None = None
    class_table: Path | None = None
    patient_case: PatientCase = None
    drawn_on: Literal["upright", "stored"] | None = None
    spare_masks: bool = False

    def __post_init__(self) -> None:
        for name, values in {"folders": self.folders, "splits": self.splits}.items():
            if values and len(values) != len(self._paths):
                raise InputError(f"data.{name} needs one entry for each of the {len(self._paths)} label files.")
        self._grouping  # noqa: B018 - refuses settings that are at odds
        if self.split_column and self.splits:
            raise InputError("Set data.split_column or data.splits, and not both.")

    @property
    def _paths(self) -> tuple[Path, ...]:
        return self.labels if isinstance(self.labels, tuple) else (self.labels,)

    @property
    def _grouping(self) -> Grouping:
        return Grouping(
            self.patient_column, self.patient_pattern, self.independent, self.trained_grouping, self.patient_case
        )

    def read(self) -> Catalogue:
        refuse_masks(self.masks, self.class_table, self.drawn_on, self.spare_masks)
        catalogue = self._read(one_hot=True)
        return replace(catalogue, warnings=catalogue.warnings + label_warnings(catalogue.rows["label"]))

    def read_cells(self, empty: str = "") -> Catalogue:
        refuse_masks(self.masks, self.class_table, self.drawn_on, self.spare_masks)
        return self._read(one_hot=False, empty=empty)

    def read_masks(self) -> Catalogue:
        if self.label_map:
            raise InputError("The classes of masks are mapped by data.class_table. Leave out data.label_map.")
        named = self.image_column, self.label_column, self.patient_column, self.split_column, self.sheet
        if not self._paths and (any(named) or self.encoding != "utf-8"):
            raise InputError("Columns, a sheet or an encoding need a label file. Add data.labels=FILE.")
        masks = MaskFinder(self.images, self.masks, self.drawn_on, self.spare_masks)
        return masks.attach_masks(self._read(one_hot=False, masks=masks), self.class_table, self._paths)

    def _read(self, one_hot: bool, empty: str = "", masks: MaskFinder | None = None) -> Catalogue:
        notes: list[str] = []
        warnings: list[str] = []
        index = ImageIndex(
            self.images, lambda: (masks.without_masks if masks else dict)(find_images(self.images, warnings))
        )
        parts = [self._file(number, index, notes, one_hot, masks) for number in range(len(self._paths))]
        parts = _each_with_splits(parts, self._paths)
        rows = (
            masks.with_mask_column(Cells({"id": list(index.found)}), None)
            if masks and not parts
            else Cells.joined(parts)
        )
        labels = [label or empty for label in mapped(rows["label"], self.label_map)]
        everyone, rows = rows, rows.assign(label=labels).where(labels)
        if not len(rows):
            raise InputError(f"{listing(self._paths)} has no labelled rows.")
        rows.refuse((not name for name in rows["id"]), "label", "labels without an image")
        labelled = rows = index.with_files(with_named_splits(rows.assign(label=unify_accents(rows["label"]))))
        paths = [Path(item).relative_to(self.images).as_posix() for item in rows["item"]]
        rows = masks.with_paired_masks(rows, paths) if masks else rows
        if "split" not in rows.columns:
            rows = _with_splits_of_folders(rows, paths, notes)
        classes = list(map(class_key, rows["label"])) if one_hot else None
        grouped = group(rows, paths, rows["item"], self._grouping, classes=classes, refuse_doubt=True)
        notes += filter(None, [grouped.note])
        others = (grouped.rows[role] for role in ("item", GROUP, "split") if role in grouped.rows.columns)
        keys = zip(map(class_key, rows["label"]), *others, strict=True)
        rows = grouped.rows.one_per_image(keys, "images listed with different labels, patients or splits")
        if parts:
            left_out = {
                "with no label": everyone.where(not label for label in everyone["label"]).places,
                "by data.label_map": everyone.where(not label for label in labels).places,
                "repeating an earlier row": labelled.places,
            }
            notes.append(account_for("Rows of labels", everyone.places, rows.places, left_out))
        files = set(index.found.values()) - {file for label in rows["label"] if masks for file in label.split("\n")}
        notes.append(account_for("Images in the folder", files, rows["item"], {"with no label": files}))
        catalogue = Catalogue(as_frame(rows), notes=notes, warnings=warnings, grouping=grouped.setting)
        lost = patients_lost(everyone, labels)
        return replace(catalogue, unlabelled=labels.count(""), unlabelled_patients=lost, is_mapped=bool(self.label_map))

    def _file(self, number: int, index: ImageIndex, notes: list[str], one_hot: bool, masks: MaskFinder | None) -> Cells:
        named = {"image": self.image_column, "label": self.label_column, **self._grouping.roles}
        if masks and not self.label_column:
            del named["label"]
        if not self.splits:
            named["split"] = self.split_column
        path, prefix = self._paths[number], f"{Path(self.folders[number]).as_posix()}/" if self.folders else ""
        if masks and is_json(path):
            rows = masks.coco_rows(path, named)
        else:
            rows = LabelFile(
                path, named, lambda name: index.matches(prefix + name), self.encoding, self.sheet, notes, one_hot
            ).read()
            rows = masks.with_mask_column(rows, path) if masks else rows
        prefix = prefix or _own_folder(path, rows, index)
        rows = rows.assign(id=(prefix + name if name else "" for name in rows["id"]))
        return rows.assign(split=[self.splits[number]] * len(rows)) if self.splits else rows


def _own_folder(path: Path, rows: Cells, index: ImageIndex) -> str:
    """The label file's folder, as a prefix for ambiguous names, if it lies among its images as Roboflow's does."""
    folder, root = path.resolve().parent, index.folder.resolve()
    if folder == root or not folder.is_relative_to(root) or all(len(index.matches(name)) < 2 for name in rows["id"]):
        return ""
    prefix = f"{folder.relative_to(root).as_posix()}/"
    return prefix if all(index.matches(prefix + name) for name in rows["id"] if name) else ""


def _each_with_splits(parts: list[Cells], paths: tuple[Path, ...]) -> list[Cells]:
    """Where only some label files have a split column, give each other the split in its name, or else `train`."""
    given = {split_in(name) for part in parts if "split" in part.columns for name in part["split"]}
    whole = []
    for part, path in zip(parts, paths, strict=True):
        if given and "split" not in part.columns:
            if not (split := split_in(path.name)) and "train" in given:
                raise InputError(f"{path} has no split column, as other label files do. Add one, or set data.splits.")
            part = part.assign(split=[split or "train"] * len(part))
        whole.append(part)
    return whole


def _with_splits_of_folders(rows: Cells, paths: list[str], notes: list[str]) -> Cells:
    """Add a split column from the label files' names, else from their folders, else from the images' folders."""
    places = [Path(place) for place, _ in rows.origins or ()]
    origins = {
        "label files' names": [place.name for place in places],
        "label files' folders": [place.absolute().parent.name for place in places],
        "images' folders": [path.rpartition("/")[0] for path in paths],
    }
    doubts = []
    for origin, names in origins.items():
        named = {name: split_in(name) or "" for name in set(names)}
        splits, kinds = [named[name] for name in names], set(named.values())
        if len(kinds) > 1 and all(kinds):
            notes.append(f"The splits are those of the {origin}. data.splits=[train,…] pools them.")
            return rows.assign(split=splits)
        # One folder of images that is called `test tube` is a class. One label file that is called so is a split.
        if "" in kinds and kinds - {"", "train"} and (len(kinds) > 2 or origin != "images' folders"):
            doubts.append((splits, origin))
    for splits, origin in doubts:
        cause = f"images without a split, where the other {origin} give one (add a split column, or data.splits)"
        rows.refuse((not split for split in splits), "id", cause)
    return rows
