"""A user's torch `Dataset` as the source of a run's images."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset, IterableDataset

from uq_lightning.core.errors import InputError
from uq_lightning.core.imports import Recipe
from uq_lightning.core.link import Softmax
from uq_lightning.core.runtime import progress
from uq_lightning.core.settings import settings, storable
from uq_lightning.data.batches import unpack
from uq_lightning.data.catalogue import MISSING, Catalogue, Source, as_frame, with_named_splits
from uq_lightning.data.image_set import ImageSet
from uq_lightning.data.originals import ListedFile, listed_classes, listed_files, repeats
from uq_lightning.data.pixel_range import are_pixels
from uq_lightning.data.preprocessing import Preprocessing
from uq_lightning.io.images.masks import StoredMask, mask_from_array, mask_from_image
from uq_lightning.io.images.pictures import upright_rgb
from uq_lightning.io.tables.cells import Cells
from uq_lightning.io.tables.names import GROUP, HEADERS, bare
from uq_lightning.patients.grouping import Grouped, Grouping, Setting, group
from uq_lightning.patients.paths import within_their_folder


@storable
@settings
class OwnDataset(Source):
    """A Dataset that is built from its config. A model file can store that, so `uq-eval` finds the test split."""

    recipe: Recipe

    def read(self) -> Catalogue:
        return GivenDataset(self.recipe.build(Dataset)).read()

    def read_cells(self, empty: str = "") -> Catalogue:
        return GivenDataset(self.recipe.build(Dataset)).read_cells()

    def read_masks(self) -> Catalogue:
        return GivenDataset(self.recipe.build(Dataset)).read_masks()


@dataclass(frozen=True)
class GivenDataset(Source):
    """A Dataset of `(image, label)`, or of dicts that may also hold `patient`, `split` and other plain values.

    An image is a PIL picture, or a tensor `[channels, H, W]` or array `[H, W, channels]` of bytes or in [0, 1].
    """

    dataset: Any

    def read(self) -> Catalogue:
        return self._read(lambda label: str(int(Softmax().targets(label[None]))))

    def read_cells(self, empty: str = "") -> Catalogue:
        return self._read(_label_text)

    def read_masks(self) -> Catalogue:
        catalogue = self._read(lambda _: "mask")
        if "label" not in (rows := catalogue.rows):
            return catalogue
        return replace(catalogue, rows=rows.assign(label=rows["item"]), stored_mask=self._stored_mask)

    def _stored_mask(self, position: int) -> StoredMask:
        mask, name = unpack(self.dataset[int(position)])[1], f"of item {position}"
        if isinstance(mask, Image.Image):
            return mask_from_image(mask, name)
        values = np.asarray(mask)
        return mask_from_array(values[0] if values.ndim == 3 and len(values) == 1 else values, name)

    def _read(self, as_text: Callable[[Tensor], str]) -> Catalogue:
        if isinstance(self.dataset, IterableDataset) or not hasattr(self.dataset, "__len__") or not len(self.dataset):
            raise InputError("The Dataset must have items, a length and an index, so that it can be split.")
        self._require_steady()
        found = []
        with progress("Reading labels", len(self.dataset)) as bar:
            for position in range(len(self.dataset)):
                found.append(_item_columns(self.dataset[position], as_text) | {"id": str(position)})
                bar.update()
        rows = pd.DataFrame(found).fillna("")
        columns = with_named_splits(Cells(rows.to_dict("list"))).columns
        grouped = grouped_items(columns, listed_files(self.dataset, range(len(rows))), {})
        if "patient" in rows:  # a program's ids are exact, and no spreadsheet has rewritten them
            grouped.rows.columns.update({"patient": rows["patient"].tolist(), GROUP: rows["patient"].tolist()})
        rows = as_frame(grouped.rows).assign(item=rows.index)
        notes = list(filter(None, [grouped.note]))
        names = self._class_names(rows)
        if names:
            rows["label"] = [names[int(label)] for label in rows["label"]]
        if np.ndim(unpack(self.dataset[0])[0]) == 1:  # points, for a flow
            points = [np.asarray(unpack(self.dataset[position])[0], float) for position in range(len(rows))]
            return Catalogue(rows, np.stack(points), notes=notes)
        return Catalogue(rows, classes=names, notes=notes, reader=partial(DatasetReader, self.dataset))

    def _class_names(self, rows: pd.DataFrame) -> tuple[str, ...] | None:
        names = listed_classes(self.dataset)
        if "label" not in rows:
            return None
        return names if set(rows["label"]) <= set(map(str, range(len(names)))) else None

    def _require_steady(self) -> None:
        for position in np.linspace(0, len(self.dataset) - 1, 16).astype(int).tolist():
            first, again = (np.asarray(unpack(self.dataset[position])[0]) for _ in range(2))
            if not np.array_equal(first, again):
                raise InputError(
                    "The Dataset gives other pixels each time that an item is read, which would also change the "
                    "test images. Leave its random transforms out, and set augmentation= instead."
                )


def grouped_items(
    columns: dict[str, list[str]], listed: Sequence[ListedFile], trained: Setting, *, refuse_doubt: bool = True
) -> Grouped:
    """The patients of a Dataset's items, from the plain values in their dicts and from any files that it lists."""
    grouping = Grouping(trained=trained, patient_case="matters" if "patient" in columns else None)
    usual = [name for name in columns if bare(name) in set().union(*HEADERS["patient"])]
    if usual and "patient" not in columns:
        columns = columns | {"patient": columns[usual[0]]}
    files, places, labels = zip(*listed, strict=True) if listed else ((), (), columns.get("label"))
    # A class's folder says nothing of patients, but a model's own pattern was written for paths that have it.
    paths = within_their_folder(files if trained.get("patient_pattern") else places) if listed else columns["id"]
    remedy = (
        "give each item of the Dataset its `patient` in a dict, or give uq.evaluate patients=. Where each image stands "
        "alone, its own position will do."
    )
    return group(Cells(columns), paths, files, grouping, classes=labels, refuse_doubt=refuse_doubt, remedy=remedy)


def _label_text(label: Tensor) -> str:
    if label.numel() == 1:
        return repr(float(label))
    return json.dumps(
        {
            str(number): MISSING if math.isnan(value) else repr(value)
            for number, value in enumerate(label.double().tolist())
        }
    )


def _item_columns(item: Any, as_text: Callable[[Tensor], str]) -> dict[str, str]:
    known = {}
    for name, value in item.items() if isinstance(item, Mapping) else ():
        if np.isscalar(value) or (isinstance(value, Tensor) and value.ndim == 0):
            known[str(name)] = str(value.item() if isinstance(value, Tensor) else value)
    label = unpack(item)[1]
    if label is not None:
        known["label"] = label if isinstance(label, str) else as_text(torch.as_tensor(np.array(label)))
    return known


@dataclass(frozen=True)
class DatasetReader:
    """Reads a Dataset's image through the same preprocessing that files will get at prediction."""

    dataset: Any
    preprocessing: Preprocessing

    def __call__(self, position: int) -> np.ndarray:
        image = unpack(self.dataset[int(position)])[0]
        if not isinstance(image, Image.Image):
            pixels = as_pixels(image)
            if not are_pixels(pixels[None]):
                raise InputError(
                    f"item {position} of the Dataset has pixels from {pixels.min():.3g} to {pixels.max():.3g}. Give "
                    "them in [0, 1], and normalise inside the network, so that uq-predict does the same"
                )
            if self.preprocessing.leaves_alone(pixels.shape):
                return pixels.numpy()
            levels = (255 * pixels.clamp(0, 1)).round().byte().permute(1, 2, 0).squeeze(2)
            image = Image.fromarray(levels.numpy())
        return self.preprocessing(image).astype(np.float32) / 255


def require_as_files(images: ImageSet) -> None:
    """Refuse to learn from a Dataset whose transform does what the stored preprocessing will not do to files."""
    read = images.read
    if isinstance(read, DatasetReader) and repeats(read.preprocessing, read.dataset, images) is False:
        raise InputError(
            "The Dataset's transform changes its pictures, and uq-predict and an export would not repeat that. Leave "
            "it out, and set preprocessing.size and preprocessing.keep for a crop, or do its work in the network."
        )


def as_pixels(image: Any) -> Tensor:
    """One image as floats `[channels, H, W]`, with bytes scaled to [0, 1]."""
    if isinstance(image, Image.Image):
        image = np.array(image if image.mode == "L" else upright_rgb(image))
    if not isinstance(image, Tensor | np.ndarray):
        raise InputError(f"An image must be a PIL image, a tensor or an array, not a {type(image).__name__}.")
    pixels = torch.as_tensor(image)
    if pixels.ndim == 2:
        pixels = pixels[None]
    elif pixels.ndim == 3 and len(pixels) not in (1, 3):
        pixels = pixels.permute(2, 0, 1)
    if pixels.ndim != 3 or len(pixels) not in (1, 3):
        raise InputError(f"An image must have 1 or 3 channels, and this one has shape {list(image.shape)}.")
    return pixels.float() / 255 if pixels.dtype == torch.uint8 else pixels.float()
