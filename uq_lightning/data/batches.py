"""Users' batches: finding the images and labels in one, and numbering its images across processes."""

from collections.abc import Callable, Iterator, Mapping
from itertools import chain, count, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import BatchSampler, DistributedSampler

from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.runtime import rank_and_world
from uq_lightning.core.task import Task
from uq_lightning.data.augmentation import MovesWithImage
from uq_lightning.data.image_set import Batch
from uq_lightning.data.task_labels import HasClasses

Unpack = Callable[[Any], tuple[Any, Any]]

_IMAGE_KEYS = ("image", "images", "img", "pixel_values", "x", "input", "inputs")
LABEL_KEYS = ("label", "labels", "target", "targets", "y")
_MASK_KEYS = ("mask", "masks", "segmentation")  # beside a label, these are something else
_ADVICE = "Say where they are with unpack=lambda batch: (images, labels)."


def unpack(batch: Any) -> tuple[Any, Any]:
    """The images and labels of `(images, labels, …)`, of a dict with the usual keys, or of images alone."""
    if isinstance(batch, Mapping):
        images, labels = ([key for key in keys if key in batch] for keys in (_IMAGE_KEYS, LABEL_KEYS))
        labels = labels or [key for key in _MASK_KEYS if key in batch]
        if len(images) != 1 or len(labels) > 1 or (not labels and len(batch) > 1):
            raise InputError(f"It is not clear which of {listing(batch)} are the images and the labels. {_ADVICE}")
        return batch[images[0]], batch[labels[0]] if labels else None
    if isinstance(batch, tuple | list):
        return batch[0], batch[1] if len(batch) > 1 else None
    return batch, None


def mixed_labels(batch: Any) -> tuple[Tensor, Tensor, Tensor] | None:
    """Unpack MixUp's `(images, first, second, share)`, or `(images, (first, second, share))`. None for others."""
    parts = list(batch[1:]) if isinstance(batch, tuple | list) else []
    parts = list(parts[0]) if len(parts) == 1 and isinstance(parts[0], tuple | list) else parts
    if len(parts) != 3 or not (isinstance(parts[2], float | np.floating) or torch.is_tensor(parts[2])):
        return None
    first, second, share = parts[0], parts[1], torch.as_tensor(parts[2])
    are_classes = all(
        torch.is_tensor(each) and each.ndim == 1 and not each.is_floating_point() for each in (first, second)
    )
    if not (are_classes and share.is_floating_point() and share.numel() in (1, len(first))):
        return None
    # A share for each image could be any other column, such as an age. MixUp pairs a batch with itself.
    if not share.equal(share.clamp(0, 1)):
        return None
    if (share.ndim and not first.sort().values.equal(second.sort().values)) or first.min() < 0 or second.min() < 0:
        raise InputError(
            "A batch of images, two columns of whole numbers and one of shares may be MixUp's, or may not. Give it as "
            "images and soft labels, or else as images and labels alone."
        )
    return first, second, share.to(first.device).float().reshape(-1, 1)


def without_labels(batch: Any) -> tuple[Any, None]:
    """Unpack a batch's images and drop any labels, for a model that needs none."""
    return unpack(batch)[0], None


def as_batch(batch: Any, task: Task, how: Unpack | None = None, *, to_train: bool = False) -> Batch:
    """Convert a user's batch to a `Batch`. Unless it is one already, its images are numbered from 0."""
    if isinstance(batch, Batch) and how is None:
        return batch
    images, labels = (how or unpack)(batch)
    if not isinstance(images, Tensor) or images.ndim < 2:
        raise InputError(f"A batch's images must be one tensor [B, …], not a {type(images).__name__}. {_ADVICE}")
    if labels is None:
        return Batch(images, torch.full((len(images),), -1), torch.arange(len(images)))
    try:
        labels = torch.as_tensor(labels, device=images.device)
    except (RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"A batch's labels must be the classes' numbers, not {labels!r:.60}. {_ADVICE}") from error
    labels = task.training_targets(labels) if to_train and isinstance(task, HasClasses) else task.targets(labels)
    if len(labels) != len(images):
        raise InputError(f"A batch has {len(labels)} labels for {len(images)} images. {_ADVICE}")
    return Batch(images, labels, torch.arange(len(images)))


def recorded_labels(task: Task, labels: Tensor) -> Tensor:
    """The labels as a record stores them: masks are reduced to counts, and others stay as they are."""
    return task.recorded_labels(labels) if isinstance(task, MovesWithImage) else labels


class Numbering:
    """Gives a loader's images the positions that they would have on one process.

    `DistributedSampler` fills its last round with the first images again. Those get their first positions again,
    by which they are known as repeats when the processes' values are gathered.
    """

    def __init__(self, loader: Any) -> None:
        batcher = getattr(loader, "batch_sampler", None)
        sampler = getattr(batcher, "sampler", None) or getattr(loader, "sampler", None)
        self._positions: Iterator[int] = count(*rank_and_world())
        if isinstance(sampler, DistributedSampler):
            size = len(sampler.dataset)  # type: ignore[arg-type]
            if batcher is None or type(batcher) is BatchSampler:
                self._positions = (position % size for position in self._positions)
            else:  # it may put the sampler's images in another order
                self._positions = chain.from_iterable(batcher)

    def numbered(self, batch: Batch) -> Batch:
        """Give the loader's next batch its positions."""
        return batch._replace(positions=torch.tensor(list(islice(self._positions, len(batch.images)))))
