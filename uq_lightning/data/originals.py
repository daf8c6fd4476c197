"""Looking through `Subset` and `ConcatDataset` to a Dataset's files, class names and untransformed images."""

import copy
import sys
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from torch.utils.data import ConcatDataset, Subset

from uq_lightning.core.errors import InputError, listing
from uq_lightning.data.batches import unpack
from uq_lightning.data.image_set import ImageSet
from uq_lightning.data.preprocessing import Preprocessing


class ListedFile(NamedTuple):
    """A file of an `ImageFolder`. `place` is its path without the folder of its class."""

    file: str
    place: str
    label: str


def parts_of(dataset: Any) -> Iterator[Any]:
    """The underlying Datasets of any nesting of `Subset` and `ConcatDataset`."""
    if isinstance(dataset, Subset):
        yield from parts_of(dataset.dataset)
    elif isinstance(dataset, ConcatDataset):
        for part in dataset.datasets:
            yield from parts_of(part)
    else:
        yield dataset


def located(dataset: Any, position: int) -> tuple[Any, int]:
    """The Dataset that holds an item, and its index there."""
    if isinstance(dataset, Subset):
        return located(dataset.dataset, int(dataset.indices[position]) % len(dataset.dataset))  # type: ignore[arg-type]
    if isinstance(dataset, ConcatDataset):
        part = bisect_right(dataset.cumulative_sizes, position)
        return located(dataset.datasets[part], position - [0, *dataset.cumulative_sizes][part])
    return dataset, position


def is_image_folder(dataset: object) -> bool:
    folders = sys.modules.get("torchvision.datasets.folder")  # it is imported if the Dataset is one of these
    return folders is not None and isinstance(dataset, folders.DatasetFolder)


def listed_files(dataset: Any, positions: Iterable[int]) -> list[ListedFile]:
    """The files of the items at these positions. Empty unless every part of the Dataset is an `ImageFolder`."""

    def listed(folder: Any, index: int) -> ListedFile:
        file, label = folder.samples[index]
        path = Path(file)
        if path.parent.parent.is_relative_to(folder.root):
            path = Path(folder.root, *path.relative_to(folder.root).parts[1:])
        return ListedFile(str(file), str(path), str(label))

    if not all(map(is_image_folder, parts_of(dataset))):
        return []
    return [listed(*located(dataset, position)) for position in positions]


def listed_classes(dataset: object) -> tuple[str, ...]:
    """The class names in a Dataset's `classes`, as torchvision's have. Empty if a transform renumbers the labels.

    Parts that give one class two numbers are refused, as are `ImageFolder`s that give one number two classes.
    """
    parts = list(parts_of(dataset))
    lists = [_own_classes(part) for part in parts]
    longest = max(lists, key=len)
    for part, names in zip(parts, lists, strict=True):
        if names != longest[: len(names)] and (is_image_folder(part) or set(names) <= set(longest)):
            raise InputError(
                f"One part of the Dataset numbers its classes {listing(longest)}, and another {listing(names)}. Give "
                "one of them a target_transform from its numbers to the other's."
            )
    return longest


def _own_classes(dataset: object) -> tuple[str, ...]:
    names = getattr(dataset, "classes", ())
    if getattr(dataset, "target_transform", None) or not isinstance(names, list | tuple | np.ndarray):
        return ()
    return tuple(map(str, names))


def original(dataset: Any, position: int) -> Path | Image.Image | None:
    """An item's file in an `ImageFolder`, or its picture before the Dataset's `transform`. None if it has neither."""
    part, index = located(dataset, position)
    if is_image_folder(part):
        return Path(part.samples[index][0])
    if not hasattr(part, "transform"):
        return None
    try:
        bare = copy.copy(part)
        bare.transform = None
        picture = unpack(bare[index])[0]
    except (AttributeError, InputError, TypeError):  # its code cannot do without a transform
        return None
    return picture if isinstance(picture, Image.Image) else None


def repeats(preprocessing: Preprocessing, dataset: Any, images: ImageSet) -> bool | None:
    """Whether `preprocessing` reproduces the Dataset's transform, on a sample. None if the originals are unknown."""
    tried = images.sample(16)
    originals = [each for item in tried.items if (each := original(dataset, int(item))) is not None]
    if len(originals) < len(tried) or len(images.shape) != 3:
        return None
    try:
        made = [preprocessing.read(each) if isinstance(each, Path) else preprocessing(each) for each in originals]
    except InputError:
        return False
    pixels = tried[np.arange(len(tried))].images.numpy()
    gap = np.stack(made) / 255 - pixels
    # Two filters of resizing differ by a part of the step from one pixel to the next, and keep the mean.
    step = _root_mean_square(np.concatenate([np.diff(pixels, axis=axis).ravel() for axis in (2, 3)]))
    return _root_mean_square(gap) < 0.01 + 0.4 * step and float(np.abs(gap.mean((2, 3))).mean()) < 0.02


def _root_mean_square(values: np.ndarray) -> float:
    return float(np.linalg.norm(values) / np.sqrt(max(values.size, 1)))
