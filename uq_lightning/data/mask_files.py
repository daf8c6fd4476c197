"""Finding each image's mask, and the table that names the masks' classes."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PurePosixPath

import numpy as np

from uq_lightning.core.errors import InputError, listing
from uq_lightning.data.catalogue import Catalogue
from uq_lightning.io.images.listing import find_images
from uq_lightning.io.images.masks import value_of
from uq_lightning.io.tables.cells import Cells
from uq_lightning.io.tables.label_file import LabelFile
from uq_lightning.io.tables.matching import ImageIndex
from uq_lightning.io.tables.names import header_named, tidy

_NAMESAKE = "?"  # the label of a row until its image is found
_HEADERS = ("mask", "masks", "mask_path", "mask_file", "mask_name", "mask_filename", "segmentation", "annotation")
_SUFFIX = re.compile(r"[_\-. ](masks?|l|seg|segmentation|labels?|gt|anno|annotation|gtfine_label(train)?ids)$")
_TABLES = ("class_dict.csv", "classes.csv")


def refuse_masks(masks: Path | None, class_table: Path | None) -> None:
    if masks or class_table:
        raise InputError("data.masks and data.class_table are for task=segmentation. Add that, or leave them out.")


@dataclass(frozen=True)
class MaskFinder:
    """Gives each row the path of its mask as its `label`: the one that a column names, or else its image's namesake."""

    images: Path
    folder: Path | None

    def without_masks(self, found: dict[str, str]) -> dict[str, str]:
        """Of the files under `images`. The masks may lie among them, or in a subfolder."""
        if self.folder is None:
            return found
        if (root := self.folder.resolve()) == self.images.resolve():
            stems = {_keys(name)[0] for name in found}
            return {name: path for name, path in found.items() if _unsuffixed(_keys(name)[0]) not in stems}
        if not root.is_relative_to(self.images.resolve()):
            return found
        return {name: path for name, path in found.items() if not Path(path).parent.resolve().is_relative_to(root)}

    def with_named(self, rows: Cells, table: Path | None) -> Cells:
        header = "label" if "label" in rows.columns else header_named(rows.columns, *_HEADERS)
        if header is None or table is None:
            if self.folder is None:
                lack = f"{table} has no column `mask`. Name it with data.label_column, or" if table else "Name"
                raise InputError(f"{lack} the masks' folder with data.masks=FOLDER.")
            return rows.assign(label=[_NAMESAKE] * len(rows))
        files = [self._named(cell, table.parent) if cell else [""] for cell in rows[header]]
        rows.refuse((not paths for paths in files), header, f"masks that are not in {self.folder or self.images}")
        rows.refuse((len(paths) > 1 for paths in files), header, "masks that match several files (set data.masks)")
        others = {name: cells for name, cells in rows.columns.items() if name != header}
        return rows.with_columns(others | {"label": [paths[0] for paths in files]})

    def with_paired(self, rows: Cells, names: Sequence[str]) -> Cells:
        """`names` are the images' paths under `images`."""
        if _NAMESAKE in rows["label"]:
            folders = {PurePosixPath(name).parent for name in names} - {PurePosixPath()}
            each = zip(names, rows["item"], rows["label"], strict=True)
            rows = rows.assign(
                label=[
                    self._namesake(name, item, folders) if label == _NAMESAKE else label for name, item, label in each
                ]
            )
            rows.refuse(
                (not label for label in rows["label"]),
                "id",
                f"images without a mask in {self.folder} (a mask has its image's name, with any suffix such as _mask "
                "or _L, and an image that shows nothing needs an empty one)",
            )
            takers = Counter(mask for mask, _ in set(zip(rows["label"], rows["item"], strict=True)))
            shared = (takers[mask] > 1 for mask in rows["label"])
            rows.refuse(
                shared, "id", "images whose names fit one and the same mask (give each its own, or a `mask` column)"
            )
        are_same = (Path(image).samefile(mask) for image, mask in zip(rows["item"], rows["label"], strict=True))
        rows.refuse(are_same, "id", "images that are named as their own masks (set data.masks=FOLDER)")
        return rows

    def _named(self, cell: str, beside: Path) -> list[str]:
        exact = (folder / cell for folder in ([self.folder] if self.folder else [self.images, beside]))
        return [str(path) for path in exact if os.path.isfile(path)][:1] or self._index.matches(cell)  # noqa: PTH113

    def _namesake(self, name: str, image: str, folders: set[PurePosixPath]) -> str:
        """It lies in the same subfolder; or else in any but one of the other images' `folders`."""

        def may_be(mask: str) -> bool:
            folder = PurePosixPath(Path(mask).relative_to(self._index.folder).as_posix()).parent
            return not Path(mask).samefile(image) and (folder == PurePosixPath(name).parent or folder not in folders)

        for key in (key.removesuffix("_leftimg8bit") for key in _keys(name)):
            for among in self._by_key:
                if masks := list(filter(may_be, among.get(key, ()))):
                    if len(masks) > 1:
                        raise InputError(
                            f"{listing(masks)} could each be the mask of {name}. Name it in a `mask` column."
                        )
                    return masks[0]
        return ""

    @cached_property
    def _index(self) -> ImageIndex:
        folder = self.folder or self.images
        return ImageIndex(folder, lambda: find_images(folder))

    @cached_property
    def _by_key(self) -> tuple[dict[str, list[str]], ...]:
        """The masks by their own names, and by those less a suffix."""
        plain, suffixed = defaultdict(list), defaultdict(list)
        for name, path in self._index.found.items():
            for key in _keys(name):
                plain[key].append(path)
                suffixed[_unsuffixed(key)].append(path)
        return plain, suffixed


def with_class_table(catalogue: Catalogue, named: Path | None, folders: Sequence[Path]) -> Catalogue:
    """With the table that is `named`, or else one of the usual names in these folders."""
    usual = (folder / name for folder in folders for name in _TABLES)
    if (path := named or next(filter(Path.is_file, usual), None)) is None:
        return catalogue
    if not path.is_file():
        raise InputError(f"The class table {path} does not exist.")
    errors = []
    for header in ("name", "class", "label", "class_name", "class_names"):
        try:
            rows = LabelFile(path, {"label": header}, lambda _: []).read()
            break
        except InputError as error:
            errors.append(error)
    else:
        raise InputError(f"{path} must have a column `name`, and `index` or `r`, `g` and `b`. {errors[0]}")
    colours = [header_named(rows.columns, *names) for names in (("r", "red"), ("g", "green"), ("b", "blue"))]
    headers = [header for header in colours if header] if all(colours) else _column_of_values(rows, path)
    for header in headers:
        is_wrong = [
            not tidy(cell).isdecimal() or int(tidy(cell)) > (255 if len(headers) > 1 else 65535)
            for cell in rows[header]
        ]
        rows.refuse(is_wrong, header, f"cells of {header} that no pixel can hold")
    numbers = np.array([[int(tidy(cell)) for cell in rows[header]] for header in headers])
    values = value_of(numbers.T) if len(headers) > 1 else numbers[0] if headers else np.arange(len(rows))
    if len(set(values.tolist())) < len(values):
        raise InputError(f"{path} gives one value to two rows.")
    table = dict(zip(values.tolist(), map(tidy, rows["label"]), strict=True))
    return replace(
        catalogue, class_table=table, notes=[*catalogue.notes, f"The masks' classes are those of {path.name}."]
    )


def _column_of_values(rows: Cells, path: Path) -> list[str]:
    """Its header, or none for a plain list of names, whose order gives the values."""
    others = {header: tuple(map(tidy, cells)) for header, cells in rows.columns.items() if header != "label"}
    if named := header_named(others, "index"):
        return [named]
    numbered = {cells: header for header, cells in others.items() if any(map(str.isdecimal, cells))}
    if len(numbered) > 1:
        raise InputError(
            f"In {path}, each of {listing(numbered.values())} could be the masks' values. Call that one `index`."
        )
    return list(numbered.values())


def _keys(name: str) -> list[str]:
    """A file's path without its extension, and its name alone."""
    path = PurePosixPath(name.casefold()).with_suffix("")
    return [str(path), f"/{path.name}"]


def _unsuffixed(key: str) -> str:
    """Empty for a name without a suffix."""
    return _SUFFIX.sub("", key) if _SUFFIX.search(key) else ""
