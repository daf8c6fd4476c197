"""A buffer of the images from one pass over a loader, with reservoir sampling, so that they can be read again."""

import heapq
import tempfile

import numpy as np

from uq_lightning.core.errors import UndefinedError
from uq_lightning.core.runtime import derive_seed
from uq_lightning.data.image_set import Batch

_IN_MEMORY = 2**28  # bytes; the rest goes to a temporary file


def priority(position: int) -> int:
    """A position's random rank. The k lowest are a uniform sample that can be drawn before the total is known."""
    return derive_seed(position)


class ImageBuffer:
    """Stores batches' images, and gives one back when called with its position. `most` keeps a random sample."""

    def __init__(self, most: int | None = None) -> None:
        self.most = most
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115 - see `close`
        self._places: dict[int, tuple[int, tuple[int, ...]]] = {}
        self._sample: list[tuple[int, int]] = []  # a heap with the last of the sample on top

    def add(self, batch: Batch) -> None:
        for position, image in zip(batch.positions.tolist(), batch.images, strict=True):
            if position not in self._places and self._is_wanted(position):
                self._places[position] = self._file.seek(0, 2), tuple(image.shape)
                self._file.write(image.detach().float().cpu().numpy().tobytes())

    def _is_wanted(self, position: int) -> bool:
        if self.most is None:
            return True
        entry = -priority(position), position
        if len(self._sample) < self.most:
            heapq.heappush(self._sample, entry)
            return True
        return heapq.heappushpop(self._sample, entry) != entry

    def __call__(self, position: int) -> np.ndarray:
        offset, shape = self._places[position]
        self._file.seek(offset)
        return np.frombuffer(self._file.read(4 * int(np.prod(shape))), np.float32).reshape(shape)

    def close(self) -> None:
        self._file.close()


def not_kept(_: object) -> np.ndarray:
    """Stand in for the reader of an `ImageSet` of which only the predictions were kept."""
    raise UndefinedError("it needs the images, and only their predictions are at hand")
