"""A set of images that are read only when a batch needs them."""

import hashlib
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.utils.data import Dataset

from uq_lightning.core.errors import InputError, UndefinedError, listing
from uq_lightning.core.hardware import own_cores
from uq_lightning.core.record import selected
from uq_lightning.core.runtime import progress, upload
from uq_lightning.core.task import Task
from uq_lightning.data.blank import MEASURES, exposure, is_blank
from uq_lightning.data.catalogue import STRATUM, Catalogue, as_frame
from uq_lightning.data.classes import Classes
from uq_lightning.data.preprocessing import Preprocessing
from uq_lightning.data.readers import FileReader, reader_for
from uq_lightning.data.splits import patients
from uq_lightning.io.images.masks import picture_size
from uq_lightning.io.images.squares import decode_rgb
from uq_lightning.io.tables.cells import Cells
from uq_lightning.io.tables.names import GROUP

log = logging.getLogger(__name__)

_MOST_KEPT = 2**28  # bytes of pixels


class Batch(NamedTuple):
    """Images in [0, 1], their labels (the whole number −1 where unknown), and their positions in the set."""

    images: Tensor
    labels: Tensor
    positions: Tensor

    def to(self, device: torch.device) -> "Batch":
        """Move the batch to a device, without waiting for a copy to a GPU."""
        return Batch(*(upload(each, torch.device(device)) for each in self))


@dataclass(frozen=True)
class ImageSet(Dataset[Batch]):
    """A Dataset of preprocessed images, which is indexed by a sequence of positions and gives a `Batch`.

    Attributes:
        read: From an item, such as a file's path, to its pixels in [0, 1].
        tolerant: Leave unreadable images out of their batch, with a warning, instead of failing.
        workers: Processes that read batches ahead of the network.
        columns: What else is known of each image: its `patient`, and the other columns of its label file.
        holders: For images that a distributed loader has dealt out, the one process that can read each.
        targets: From an item to its mask, at the picture's own size. A batch has them at the size of its images, and
            `labels` only sum them up.
    """

    read: Callable[[Any], np.ndarray]
    items: np.ndarray
    ids: np.ndarray
    labels: np.ndarray | None
    groups: np.ndarray
    shape: tuple[int, ...]
    tolerant: bool = False
    workers: int = 0
    columns: pd.DataFrame | None = None
    holders: np.ndarray | None = None
    targets: Callable[[Any], np.ndarray] | None = None

    @classmethod
    def of(
        cls,
        catalogue: Catalogue,
        preprocessing: Preprocessing,
        task: Task | Classes | None,
        cache: Path | None = None,
    ) -> Self:
        """The catalogue's images, with their labels if it has any and `task` is given to encode them."""
        rows = catalogue.rows
        labels = task.encode(rows["label"].tolist()) if task and "label" in rows else None
        read = reader_for(catalogue, preprocessing, cache)
        groups = pd.factorize(patients(rows), sort=True)[0]
        items, ids = rows["item"].to_numpy(), rows["id"].to_numpy()
        columns = rows.drop(columns=["id", "item", "label", GROUP, STRATUM], errors="ignore").reset_index(drop=True)
        targets = None if labels is None else catalogue.targets
        return cls(read, items, ids, labels, groups, preprocessing.shape, columns=columns, targets=targets)

    @classmethod
    def in_memory(cls, images: Tensor) -> Self:
        """Images that are already preprocessed, named by their positions."""
        pixels = images.detach().cpu().to(torch.float64 if images.ndim == 2 else torch.float32).numpy()
        return cls.numbered(pixels.__getitem__, np.arange(len(pixels)), pixels.shape[1:])

    @classmethod
    def numbered(cls, read: Callable[[Any], np.ndarray], items: np.ndarray, shape: tuple[int, ...]) -> Self:
        """Independent images without labels, each named by its item."""
        return cls(read, items, items.astype(str), None, np.arange(len(items)), shape)

    @property
    def known(self) -> dict[str, Any]:
        """The ids, labels, groups and columns, as arguments of a `Record`."""
        return {"ids": self.ids, "labels": self.labels, "groups": self.groups, "columns": self.columns}

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, positions: Sequence[int] | np.ndarray) -> Batch:
        images = np.empty((len(positions), *self.shape), np.float64 if len(self.shape) == 1 else np.float32)
        kept: list[int] = []
        for position in positions:
            try:
                image = self.read(self.items[position])
                if image.shape != self.shape:
                    raise UndefinedError("it needs images of one size")
                images[len(kept)] = image
                kept.append(position)
            except InputError as error:
                if not self.tolerant:
                    raise
                log.warning("Unreadable, so it has no prediction: %s", error)
        index = np.array(kept, dtype=np.int64)
        labels = np.full(len(index), -1) if self.labels is None else self.labels[index]
        if self.targets and kept:
            labels = np.stack([_nearest(self.targets(item), self.shape[1:]) for item in self.items[index]], dtype=int)
        return Batch(torch.from_numpy(images[: len(kept)]), torch.from_numpy(labels), torch.from_numpy(index))

    def subset(self, chosen: np.ndarray) -> Self:
        """The images at these positions, or under this mask."""
        rows = ("items", "ids", "labels", "groups", "columns", "holders")
        return replace(self, **{name: selected(getattr(self, name), chosen) for name in rows})

    def grouped(self, rows: Cells) -> Self:
        """A copy with the patients and the other columns of `rows`, which has one row for each image."""
        known = as_frame(rows)
        groups = pd.factorize(known[GROUP])[0] if GROUP in known else self.groups
        return replace(self, groups=groups, columns=known.drop(columns=["id", GROUP], errors="ignore"))

    def beside(self, other: Self) -> Self:
        """Concatenate two sets. Their patients stay distinct."""
        positions, ids = np.arange(len(self) + len(other)), np.r_[self.ids, other.ids]
        groups = np.r_[self.groups, self.groups.max() + 1 + other.groups]
        labels = None if self.labels is None or other.labels is None else np.concatenate([self.labels, other.labels])
        both = type(self)(partial(_read_from_either, self, other), positions, ids, labels, groups, self.shape)
        return replace(both, tolerant=self.tolerant, workers=self.workers)

    def sample(self, count: int | None) -> Self:
        """At most `count` images, always the same ones. They are drawn at random: files often come sorted by class."""
        return self if count is None or count >= len(self) else self.subset(sampled(len(self), count))

    def survey(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each image's fingerprint, whether it is blank, and its exposure.

        This fills the cache, and names every unreadable file. Files that are read by this process, and come to few
        pixels in all, stay in memory.
        """
        read, pixels = self.read, math.prod(self.shape)
        if isinstance(read, FileReader) and not self.workers and len(self) * pixels <= _MOST_KEPT:
            read = read.keep
        errors: dict[int, InputError] = {}

        def readable(positions: range) -> Iterator[np.ndarray]:
            for position in positions:
                try:
                    yield read(self.items[position])
                except InputError as error:
                    errors[position] = error

        def measured(positions: range) -> list[tuple[int, bool, list[float]]]:
            return [row for _, alike in groupby(readable(positions), np.shape) for row in _measured(list(alike))]

        # Small images go together, since torch's calls would take far longer than their arithmetic.
        size = max(1, 2**16 // max(pixels, 256))
        batches = [range(len(self))[start : start + size] for start in range(0, len(self), size)]
        results: list[Any] = []
        with ThreadPoolExecutor(own_cores()) as pool, progress("Reading images", len(self)) as bar:
            for start in range(0, len(batches), 64):
                for rows in pool.map(measured, batches[start : start + 64]):
                    results += rows
                    bar.update(len(rows))
        if errors:
            raise InputError(f"Images that cannot be read: {listing([errors[each] for each in sorted(errors)])}.")
        fingerprints, blank, exposures = ([result[part] for result in results] for part in range(3))
        measures = np.array(exposures, np.float32).reshape(-1, len(MEASURES))
        return np.array(fingerprints, np.int64), np.array(blank, bool), measures

    def own_size(self, position: int) -> tuple[int, ...]:
        """The height and width of an image before any preprocessing, as far as they are known."""
        if isinstance(self.read, FileReader):
            return picture_size(Path(self.items[position]), self.read.preprocessing.bits)
        return self.shape[1:]

    def photograph(self, position: int) -> np.ndarray | None:
        """A small copy `[3, H, W]` of an image as its file has it, before any preprocessing. None if it is no file."""
        if not isinstance(self.read, FileReader):
            return None
        side = 448
        picture = decode_rgb(Path(self.items[position]), side, self.read.preprocessing.bits)
        picture.thumbnail((side, side))
        return np.asarray(picture).transpose(2, 0, 1) / 255


def _nearest(mask: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """Resize a mask by nearest neighbour, at the centres of the new pixels."""
    rows, columns = ((2 * np.arange(new) + 1) * old // (2 * new) for old, new in zip(mask.shape, size, strict=True))
    return mask[rows][:, columns]


def _measured(images: list[np.ndarray]) -> list[tuple[int, bool, list[float]]]:
    batch = torch.from_numpy(np.stack(images))
    return list(zip(map(fingerprint, images), is_blank(batch), exposure(batch).tolist(), strict=True))


def are_unknown(labels: Tensor | np.ndarray) -> bool:
    """Whether all labels are the integer −1 of unlabelled images. A regression's −1 is a float."""
    return labels.ndim == 1 and "int" in str(labels.dtype) and bool((labels == -1).all())


def sampled(total: int, count: int) -> np.ndarray:
    """The positions of a fixed random sample, in order."""
    return np.sort(np.random.default_rng(0).permutation(total)[:count])


def _read_from_either(first: ImageSet, second: ImageSet, position: int) -> np.ndarray:
    images, position = (first, position) if position < len(first) else (second, position - len(first))
    return images.read(images.items[position])


def fingerprint(pixels: np.ndarray) -> int:
    """A 56-bit hash of an image's exact pixels."""
    return int.from_bytes(hashlib.sha256(pixels.tobytes()).digest()[:7])
