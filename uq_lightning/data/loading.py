"""One pass over a user's data: a Dataset, a DataLoader, or any iterable of batches."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import BatchSampler, DataLoader, Dataset, DistributedSampler, IterableDataset, default_collate

from uq_lightning.core.errors import InputError, listing
from uq_lightning.data.batches import LABEL_KEYS, unpack
from uq_lightning.data.datasets import as_pixels, grouped_items
from uq_lightning.data.image_set import Batch
from uq_lightning.data.originals import is_image_folder, listed_classes, listed_files, parts_of
from uq_lightning.data.preprocessing import Preprocessing
from uq_lightning.patients.grouping import Grouped, Setting

_BATCH_SIZE = 32


class Loading:
    """Iterates over a user's data. Indexed items come once each, whatever a loader's shuffle, `drop_last` or rank.

    Args:
        normalise: The normalisation that the user's tensors have had. It is applied to PIL images, to match.
    """

    def __init__(
        self,
        data: Any,
        preprocessing: Preprocessing | None = None,
        *,
        has_masks: bool = False,
        normalise: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        self.has_masks = has_masks
        if isinstance(data, Dataset) or _holds_items(data):
            data = DataLoader(data, _BATCH_SIZE, collate_fn=partial(_collate, preprocessing, has_masks, normalise))
        if not isinstance(data, Iterable) or isinstance(data, str | Tensor):
            raise InputError(
                f"The data must be a Dataset, a DataLoader or a list of batches, not a {type(data).__name__}."
            )
        self._loader: Any = data
        self.dataset: Any = getattr(data, "dataset", data)
        self._values: dict[str, list[str]] = {}
        self._batches: list[list[int]] | None = None
        # A subclass may change what it yields.
        if (
            type(data) is DataLoader
            and type(data.batch_sampler) is BatchSampler
            and not isinstance(data.dataset, IterableDataset)
        ):
            with torch.random.fork_rng([]):
                items = sorted({int(item) for item in _positions(data.batch_sampler.sampler)})
            self._batches = list(BatchSampler(items, data.batch_sampler.batch_size, drop_last=False))

    @property
    def can_read_again(self) -> bool:
        return self._batches is not None

    @property
    def indexed(self) -> Any:
        """The Dataset, if positions are its own indices."""
        return self.dataset if self.can_read_again else None

    @property
    def size(self) -> int | None:
        return None if self._batches is None else sum(map(len, self._batches))

    def require_classes(self, names: Sequence[str]) -> None:
        """Refuse a Dataset that lists these classes under other numbers, as an `ImageFolder` that lacks one does."""
        listed = listed_classes(self.dataset)
        if set(listed) <= set(names) and listed != tuple(names[: len(listed)]):
            raise InputError(
                f"The Dataset numbers its classes {listing(listed)}, and the model {listing(names)}. Give the Dataset "
                "a target_transform from its numbers to the model's."
            )

    def require_folders(self, outputs: int) -> None:
        """Refuse an `ImageFolder` that has not a folder for each of a network's unnamed outputs."""
        listed = listed_classes(self.dataset)
        if 0 < len(listed) < outputs and all(map(is_image_folder, parts_of(self.dataset))):
            raise InputError(
                f"The network has {outputs} outputs, and the ImageFolder numbers only {listing(listed)}. A class "
                "without a folder would shift the others' labels. Name all of the outputs in order, with classes=."
            )

    def is_steady(self, read: Callable[[Any], Batch]) -> bool:
        """Whether an item can be read again with the same pixels, which under a random transform it cannot."""
        tried = [batch[0] for batch in self._batches or ()][:4] * 4
        return self.can_read_again and all(
            read(self.item(each)).images.equal(read(self.item(each)).images) for each in tried
        )

    def item(self, position: int) -> Any:
        """Read one item, as a batch of one."""
        return self._loader.collate_fn([self.dataset[int(position)]])

    def grouped(self, ids: list[str], positions: Sequence[int], trained: Setting, *, refuse_doubt: bool) -> Grouped:
        """Find the patients of the images that `numbered` has given, from the items' dicts or from their files."""
        columns = {name: values for name, values in self._values.items() if len(values) == len(ids)}
        files = listed_files(self.indexed, positions)
        return grouped_items(columns | {"id": ids}, files, trained, refuse_doubt=refuse_doubt)

    def _record_columns(self, batch: Any) -> Any:
        for name, values in batch.items() if isinstance(batch, Mapping) else ():
            plain = values.tolist() if getattr(values, "ndim", None) == 1 else values
            if name not in LABEL_KEYS and isinstance(plain, list | tuple) and all(map(np.isscalar, plain)):
                self._values.setdefault(str(name), []).extend(map(str, plain))
        return batch

    def numbered(self, read: Callable[[Any], Batch]) -> Iterator[Batch]:
        if self._batches is None:
            done = 0
            for batch in map(read, map(self._record_columns, self._loader)):
                yield batch._replace(positions=done + torch.arange(len(batch.images)))
                done += len(batch.images)
            return
        kept = ("num_workers", "collate_fn", "worker_init_fn", "multiprocessing_context", "pin_memory")
        options = {name: getattr(self._loader, name) for name in kept}
        loader = DataLoader(self.dataset, batch_sampler=self._batches, **options)
        for positions, batch in zip(self._batches, map(read, map(self._record_columns, loader)), strict=True):
            if len(batch.images) != len(positions):
                raise InputError(f"The loader's collate_fn made {len(batch.images)} images of {len(positions)} items.")
            yield batch._replace(positions=torch.tensor(positions))


def _positions(sampler: Iterable[int]) -> Iterable[int]:
    if isinstance(sampler, DistributedSampler):  # no other process brings the rest
        return range(len(sampler.dataset))  # type: ignore[arg-type]
    if getattr(sampler, "replacement", False):
        raise InputError(
            f"The loader's {type(sampler).__name__} draws with replacement, so the metrics would be of some images "
            "and not of others, by chance. Give the Dataset itself."
        )
    return sampler


def _holds_items(data: Any) -> bool:
    """Whether indexable data holds single images, and not batches of them."""
    if (
        not (hasattr(data, "__getitem__") and hasattr(data, "__len__"))
        or isinstance(data, str | Tensor)
        or not len(data)
    ):
        return False
    return not isinstance(data, list | tuple) or getattr(unpack(data[0])[0], "ndim", 0) < 4


def _collate(
    preprocessing: Preprocessing | None, has_masks: bool, normalise: Callable[[Tensor], Tensor] | None, items: list[Any]
) -> Any:
    masks = {id(unpack(item)[1]) for item in items} if has_masks else ()

    def converted(value: Any) -> Any:
        if isinstance(value, Image.Image) and id(value) in masks:
            return torch.from_numpy(np.array(value, np.int64))
        if isinstance(value, Image.Image):
            pixels = as_pixels(torch.from_numpy(preprocessing(value)) if preprocessing else value)
            return normalise(pixels[None])[0] if normalise else pixels
        if isinstance(value, Mapping):
            return {key: converted(each) for key, each in value.items()}
        return [converted(each) for each in value] if isinstance(value, list | tuple) else value

    try:
        return default_collate([converted(item) for item in items])
    except (RuntimeError, TypeError) as error:
        raise InputError(
            f"The Dataset's items cannot be stacked into a batch. If its images differ in size, give a DataLoader "
            f"with batch_size=1. ({error})"
        ) from error
