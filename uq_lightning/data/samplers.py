"""Samplers, which choose the images of each training batch.

A batch is a function of (seed, batch number, rank), so a resumed run sees what an uninterrupted one would have.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from uq_lightning.core.errors import InputError
from uq_lightning.core.settings import Count, Fraction, settings
from uq_lightning.data.image_set import ImageSet


class Sampler(ABC):
    """Divides the images into pools, and says how many each batch takes from each pool."""

    @abstractmethod
    def pools(self, images: ImageSet) -> list[np.ndarray]: ...

    @abstractmethod
    def counts(self, pools: int, progress: float) -> tuple[int, ...]: ...


@settings
class Shuffled(Sampler):
    """Every image once, in random order, and then again. `batch_size` is for each process."""

    batch_size: Count = 64

    def pools(self, images: ImageSet) -> list[np.ndarray]:
        return [np.arange(len(images))]

    def counts(self, pools: int, progress: float) -> tuple[int, ...]:
        return (self.batch_size,)


@settings
class BalancedThenStratified(Sampler):
    """Ayhan and Berens' batches: one image of each class for the first part of training, then `stratified` of each.

    `repeats` multiplies both.
    """

    balanced_fraction: Fraction = 0.2
    stratified: tuple[Count, ...] = (3, 1, 2, 1, 1)
    repeats: Count = 1

    def pools(self, images: ImageSet) -> list[np.ndarray]:
        labels = np.array([]) if images.labels is None else images.labels
        if not np.array_equal(np.unique(labels), np.arange(len(self.stratified))):
            raise InputError(
                f"sampler.stratified has {len(self.stratified)} counts, and needs one for each class and training "
                f"images of each. The training split has {len(np.unique(labels))} classes."
            )
        return [np.flatnonzero(labels == label) for label in range(len(self.stratified))]

    def counts(self, pools: int, progress: float) -> tuple[int, ...]:
        counts = (1,) * pools if progress < self.balanced_fraction else self.stratified
        return tuple(self.repeats * count for count in counts)


@dataclass(frozen=True)
class Batches:
    """One process's batches from number `start` to `total`. The processes take turns at each shuffled pool."""

    sampler: Sampler
    images: ImageSet
    seed: int
    total: int
    start: int = 0
    rank: int = 0
    world: int = 1

    def __len__(self) -> int:
        """Counts the batches before `start` too, as Lightning does when it resumes."""
        return self.total

    def __iter__(self) -> Iterator[np.ndarray]:
        pools = self.sampler.pools(self.images)
        streams = [_Stream(pool, (self.seed, number)) for number, pool in enumerate(pools)]
        taken = np.zeros(len(pools), dtype=np.int64)
        for number in range(self.total):
            counts = np.array(self.sampler.counts(len(pools), number / self.total))
            if number >= self.start:
                yield np.concatenate(list(map(_Stream.take, streams, taken + self.rank * counts, counts)))
            taken += self.world * counts


class _Stream:
    """A pool in one random order after another, without end."""

    def __init__(self, pool: np.ndarray, keys: tuple[int, int]) -> None:
        self.pool, self.keys = pool, keys
        self.lap, self.order = -1, pool

    def take(self, start: int, count: int) -> np.ndarray:
        lap, offset = divmod(start, len(self.pool))
        parts = []
        while count:
            if lap != self.lap:
                self.lap, self.order = lap, np.random.default_rng([*self.keys, lap]).permutation(self.pool)
            parts.append(self.order[offset : offset + count])
            lap, offset, count = lap + 1, 0, count - len(parts[-1])
        return np.concatenate(parts)
