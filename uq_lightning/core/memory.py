"""Halving a batch that runs out of memory."""

import logging
import math
import re
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

import torch
from torch import Tensor

log = logging.getLogger(__name__)

T = TypeVar("T")

# Only torch's allocator for a GPU raises an error of its own type. These are from CUDA, cuBLAS, cuDNN and the CPU's.
_SHORTAGE = re.compile(r"out of memory|_STATUS_\w*ALLOC\w*_FAILED|DefaultCPUAllocator")


@dataclass
class Halving:
    """Does work in parts of at most `size` rows, and halves that for good whenever a part runs out of memory.

    The work must be safe to repeat, and a row's result must not depend on its part. It must not wait for other
    processes either, since each halves by itself.
    """

    size: float = math.inf

    def parts(self, work: Callable[[slice], T], rows: int) -> Iterator[T]:
        """The results of `work` on consecutive slices of so many rows. If one row does not fit, the error is raised."""
        start = 0
        while True:
            count = int(min(self.size, rows - start))
            try:
                result = work(slice(start, start + count))
            except Exception as error:
                if count <= 1 or not _is_out_of_memory(error):
                    raise
                traceback.clear_frames(error.__traceback__)  # which hold the failed part's tensors
                self.size = math.ceil(count / 2)
                _say_once(count, self.size)
                continue
            yield result
            if (start := start + count) == rows:
                return

    def map(self, function: Callable[[Tensor], Tensor], batch: Tensor) -> Tensor:
        """`function(batch)`, for a function that gives a row for each row."""
        return torch.cat(list(self.parts(lambda rows: function(batch[rows]), len(batch))))


def _is_out_of_memory(error: Exception) -> bool:
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return True
    return isinstance(error, RuntimeError) and _SHORTAGE.search(str(error)) is not None


@cache
def _say_once(count: int, half: int) -> None:
    log.info("A batch of %d ran out of memory, so it is run %d at a time.", count, half)
