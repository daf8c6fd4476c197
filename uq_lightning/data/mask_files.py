"""Finding each image's masks, and accounting for every mask."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PurePosixPath

from uq_lightning.core.accounting import account_for
from uq_lightning.core.errors import InputError, listing
from uq_lightning.data.catalogue import Catalogue
from uq_lightning.data.class_table import is_background, read_class_table
from uq_lightning.io.images.annotations import Drawing, read_coco, read_labelme
from uq_lightning.io.images.listing import images_under
from uq_lightning.io.images.masks import DrawnOn, StoredMask, aligned_to_image, read_mask
from uq_lightning.io.tables.cells import Cells
from uq_lightning.io.tables.headers import RoleHeaders
from uq_lightning.io.tables.matching import ImageIndex
from uq_lightning.io.tables.names import header_named, name_key

_MASK_COLUMN = " mask"  # the column of the masks that a label file names. No header begins with a space.
_HEADERS = ("mask", "masks", "mask_path", "mask_file", "mask_name", "mask_filename", "segmentation", "annotation")
_RUN_HEADERS = ("encoded_pixels", "rle", "rle_mask", "pixels")
_SUFFIX = re.compile(
    r"[_\-. ](l|gtfine_label(train)?ids|(masks?|seg|segmentation|labels?|gt|anno|annotation)([_\-. ]?\d{1,3})?)$"
)
_TABLES = ("class_dict.csv", "classes.csv")


def refuse_masks(*settings: object) -> None:
    if any(settings):
        raise InputError(
            "data.masks, class_table, drawn_on and spare_masks are for task=segmentation. Add that, or leave them out."
        )


def is_json(path: Path | str) -> bool:
    return str(path).lower().endswith(".json")


@dataclass(frozen=True)
class MaskFile:
    """One of an image's masks: a file, or a `drawing` that is painted with the `values` of its classes' names."""

    name: str
    picture: str
    drawn_on: DrawnOn | None
    drawing: Drawing | None
    values: dict[str, int]

    def __str__(self) -> str:
        return self.name

    def read(self) -> StoredMask:
        if self.drawing is None:
            mask = read_mask(Path(self.name))
        else:
            ground = next(value for name, value in self.values.items() if is_background(name))
            mask = StoredMask(self.drawing.painted(lambda name: self.values[name_key(name)], ground), None, False)
        return aligned_to_image(mask, self.name, Path(self.picture), self.drawn_on)


@dataclass
class MaskFinder:
    """Pairs images with masks, by a column or by file name. A row's `label` becomes its masks, one on a line.

    Attributes:
        masks: A folder, or COCO's JSON.
    """

    images: Path
    masks: Path | None
    drawn_on: DrawnOn | None
    spare_masks: bool
    _pictures: dict[str, str] = field(default_factory=dict, init=False)
    _drawings: dict[str, Drawing] = field(default_factory=dict, init=False)

    def without_masks(self, found: dict[str, str]) -> dict[str, str]:
        """Drop the masks from the files `found` under `images`. They may lie among the images, or in a subfolder."""
        if self.masks and (root := self.masks.resolve()) == self.images.resolve():
            stems = {_keys(name)[0] for name in found}
            found = {name: path for name, path in found.items() if _unsuffixed(_keys(name)[0]) not in stems}
        elif self.masks and root.is_relative_to(self.images.resolve()):
            found = {name: path for name, path in found.items() if not Path(path).parent.resolve().is_relative_to(root)}
        self._pictures = found
        return found

    def coco_rows(self, path: Path, columns: RoleHeaders) -> Cells:
        """The rows of a label file that is COCO's JSON."""
        if any(columns.values()):
            raise InputError(f"{path} is COCO's JSON and has no columns. Make it data.masks, and data.labels a table.")
        masks = self._coco(path)
        rows = {"id": list(masks), "label": ["?"] * len(masks), _MASK_COLUMN: list(masks.values())}
        return Cells(rows, [(str(path), number + 1) for number in range(len(masks))])

    def with_mask_column(self, rows: Cells, table: Path | None) -> Cells:
        """Resolve any column of masks to files. Until masks are paired, `label` only marks the rows that have one."""
        header = "label" if "label" in rows.columns else header_named(rows.columns, *_HEADERS)
        runs = header or header_named(rows.columns, *_RUN_HEADERS)
        if runs and (header or not self.masks) and any(re.fullmatch(r"\d+ \d+[ \d]*", cell) for cell in rows[runs]):
            raise InputError(
                f"{table} holds run lengths (RLE), which do not say whether they run along rows or columns. Convert "
                "them to a PNG for each image, or to COCO's JSON, and name that with data.masks."
            )
        if header is None or table is None:
            if self.masks is None:
                lack = f"{table} has no column `mask`. Name it with data.label_column, or name" if table else "Name"
                raise InputError(f"{lack} the masks' folder, or COCO's JSON, with data.masks.")
            return rows.assign(label=["?"] * len(rows))
        files = [self._named(cell, table.parent) if cell else [""] for cell in rows[header]]
        rows.refuse((not paths for paths in files), header, f"masks that are not in {self.masks or self.images}")
        rows.refuse((len(paths) > 1 for paths in files), header, "masks that match several files (set data.masks)")
        others = {name: cells for name, cells in rows.columns.items() if name != header}
        named = [paths[0] for paths in files]
        return rows.with_columns(others | {"label": ["?" if mask else "" for mask in named], _MASK_COLUMN: named})

    def with_paired_masks(self, rows: Cells, names: Sequence[str]) -> Cells:
        """Label each row with all the masks of its image. `names` are the images' paths under `images`."""
        folders = {PurePosixPath(name).parent for name in names} - {PurePosixPath()}
        named = rows.columns.get(_MASK_COLUMN, [""] * len(rows))
        masks: dict[str, set[str]] = defaultdict(set)
        for name, item, mask in zip(names, rows["item"], named, strict=True):
            masks[item].update([mask] if mask else self._masks_named_like(name, folders))
        rows.refuse(
            (not masks[item] for item in rows["item"]),
            "id",
            f"images without a mask in {self.masks} (a mask has its image's name, with any suffix such as _mask or _L, "
            "and an image that shows nothing needs an empty one; for COCO's JSON, data.masks is the file)",
        )
        takers = Counter(mask for own in masks.values() for mask in own)
        sharing = {item for item, own in masks.items() if any(takers[mask] > 1 for mask in own)}
        rows.refuse(
            (item in sharing and not mask for item, mask in zip(rows["item"], named, strict=True)),
            "id",
            "images whose names fit one and the same mask (give each its own, or a `mask` column)",
        )
        are_same = (os.path.realpath(item) in map(os.path.realpath, masks[item]) for item in rows["item"])
        rows.refuse(are_same, "id", "images that are named as their own masks (set data.masks=FOLDER)")
        others = {name: cells for name, cells in rows.columns.items() if name != _MASK_COLUMN}
        return rows.with_columns(others | {"label": ["\n".join(sorted(masks[item])) for item in rows["item"]]})

    def attach_masks(self, catalogue: Catalogue, class_table: Path | None, label_files: Sequence[Path]) -> Catalogue:
        """Turn the labels into `MaskFile`s, and add the class table: the given one, or one of a usual name nearby."""
        items, masks = catalogue.rows["item"].tolist(), [label.split("\n") for label in catalogue.rows["label"]]
        used = dict.fromkeys(mask for own in masks for mask in own)
        notes = [*catalogue.notes, self._account_for_masks(used, set(items))]
        if joined := sum(len(own) > 1 for own in masks):
            notes.append(f"Images whose several masks were joined: {joined:,}.")
        folders = [path.parent for path in label_files] + ([self.masks, self.masks.parent] if self.masks else [])
        path = class_table or next(filter(Path.is_file, (each / name for each in folders for name in _TABLES)), None)
        table = read_class_table(path) if path else {}
        notes += [f"The masks' classes are those of {path.name}."] if path else []
        drawings = {mask: self._drawings[mask] for mask in used if mask in self._drawings}
        drawings |= {mask: read_labelme(Path(mask)) for mask in used if is_json(mask) and mask not in drawings}
        if drawings and not table and len(drawings) < len(used):
            raise InputError("Some masks are pictures and some are JSON. Name their classes in data.class_table.")
        table = _class_table_for_shapes(table, drawings.values()) if drawings else table
        values = {name_key(name): value for value, name in table.items()}
        labels = [
            tuple(MaskFile(mask, item, self.drawn_on, drawings.get(mask), values) for mask in own)
            for item, own in zip(items, masks, strict=True)
        ]
        rows = catalogue.rows.assign(label=labels)
        return replace(catalogue, rows=rows, class_table=table, stored_mask=MaskFile.read, notes=notes)

    def _account_for_masks(self, used: Collection[str], items: set[str]) -> str:
        if not self.masks:
            return f"Masks that the labels name: {len(used):,} used."
        given = self._found.values()
        unlisted = {key for name, path in self._pictures.items() if path not in items for key in _keys(name)}
        left_out = {
            "of images with no label": [mask for among in self._by_key for key in unlisted for mask in among[key]],
            "by data.spare_masks": given if self.spare_masks else (),
        }
        remedy = (
            "A mask has its image's name, and further ones end in _mask_1, _mask_2 and so on. Set "
            "data.spare_masks=true to leave these out."
        )
        real = set(map(os.path.realpath, used))
        used = [mask for mask in given if os.path.realpath(mask) in real]
        return account_for(f"Masks in {self.masks}", given, used, left_out, remedy)

    def _named(self, cell: str, beside: Path) -> list[str]:
        exact = (folder / cell for folder in ([self.masks] if self.masks else [self.images, beside]))
        return [str(path) for path in exact if os.path.isfile(path)][:1] or self._index.matches(cell)  # noqa: PTH113

    def _masks_named_like(self, name: str, folders: set[PurePosixPath]) -> list[str]:
        """The masks with an image's name, which may differ by a number. Other images' `folders` are not searched."""
        barred = folders - {PurePosixPath(name).parent}
        for key in (key for whole in _keys(name) for key in (whole, whole.removesuffix("_leftimg8bit"))):
            for among in self._by_key:
                masks = {mask: path for mask, path in among[key].items() if PurePosixPath(path).parent not in barred}
                stems = {_keys(path)[0] for path in masks.values()}
                if len(stems) < len(masks) or len({stem.rstrip("0123456789_-. ") for stem in stems}) > 1:
                    raise InputError(
                        f"{listing(masks)} could each be the mask of {name}. Name it in a `mask` column, with a row "
                        "for each that is to be joined."
                    )
                if masks:
                    return list(masks)
        return []

    def _coco(self, path: Path) -> dict[str, str]:
        """Read COCO's JSON, and map each image's file name to the name of its drawing."""
        drawings = read_coco(path)
        self._drawings |= {drawing.name: drawing for drawing in drawings.values()}
        return {name.replace("\\", "/"): drawing.name for name, drawing in drawings.items()}

    @cached_property
    def _found(self) -> dict[str, str]:
        """The masks by their paths under `masks`: its pictures that are no images, or else LabelMe's files."""
        assert self.masks
        if is_json(self.masks):
            return self._coco(self.masks)
        others: list[str] = []
        found, images = images_under(self.masks, None, others), set(map(_place, self._pictures.values()))
        found = {name: path for name, path in found.items() if _place(path) not in images}
        found = found or {name: str(self.masks / name) for name in sorted(others) if is_json(name)}
        texts = {_keys(name)[1] for name in others if name.lower().endswith(".txt")}
        if not found and any(_keys(name)[1] in texts for name in self._pictures):
            raise InputError(
                f"{self.masks} holds a text file for each image, as YOLO's labels are, and those are not read. Convert "
                "their polygons to a PNG for each image, or to COCO's JSON."
            )
        return found

    @cached_property
    def _index(self) -> ImageIndex:
        """An index of all picture files, since a column may name a mask that lies among the images."""
        folder = self.masks or self.images
        return ImageIndex(folder, lambda: self._found if is_json(folder) else images_under(folder))

    @cached_property
    def _by_key(self) -> tuple[dict[str, dict[str, str]], ...]:
        """Two indices from a key to masks and their paths: by full name, and by name less a suffix such as `_mask`."""
        plain: dict[str, dict[str, str]] = defaultdict(dict)
        suffixed: dict[str, dict[str, str]] = defaultdict(dict)
        for name, mask in self._found.items():
            for key in _keys(name):
                plain[key][mask] = name
                if mask not in self._drawings:
                    suffixed[_unsuffixed(key)][mask] = name
        return plain, suffixed


def _class_table_for_shapes(table: dict[int, str], drawings: Iterable[Drawing]) -> dict[int, str]:
    """Check that a class table names every shape's class. Without one, number the classes by name from 1."""
    shapes = {name_key(name): (name, drawing.name) for drawing in drawings for name, _ in drawing.shapes}
    if not table:
        names = (shapes[key][0] for key in sorted(shapes) if key != "background")
        return dict(enumerate(["background", *names]))
    if unknown := shapes.keys() - map(name_key, table.values()):
        name, file = shapes[min(unknown)]
        raise InputError(f"{file} has a shape of the class {name!r}, which the class table lacks.")
    if not any(map(is_background, table.values())):
        raise InputError("The class table needs a class `background`, for the pixels that no shape covers.")
    return table


def _place(path: str) -> tuple[str, str]:
    """A key that is equal for two paths to one file, even through a linked folder."""
    folder, name = os.path.split(path)
    return os.path.realpath(folder), name


def _keys(name: str) -> list[str]:
    """A file's path without its extension, and its name alone."""
    path = PurePosixPath(name.casefold()).with_suffix("")
    return [str(path), f"/{path.name}"]


def _unsuffixed(key: str) -> str:
    """Remove a mask's suffix, such as `_mask`, from a key. Empty if it has none."""
    return _SUFFIX.sub("", key) if _SUFFIX.search(key) else ""
