"""The means of what training steps log, kept so that no step waits for a GPU."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from uq_lightning.core.errors import InputError

_MOST_UNREAD = 1000


class StepLog:
    """Sums each step's values, and stops training on a NaN.

    Reading from a GPU waits for it and leaves it idle, so that is put off until something is logged, validated or
    saved. A CPU has nothing to wait for.

    Attributes:
        sums: By name, over the `count` batches since the last `means`.
    """

    def __init__(self, sums: dict[str, float] | None = None, count: int = 0) -> None:
        self.sums, self.count = sums or {}, count
        self._unread: list[tuple[int, dict[str, Tensor]]] = []

    def add(self, step: int, values: Mapping[str, Tensor], data_sum: Tensor) -> None:
        """`values` hold the `loss`. `data_sum` is that of the batch, by which bad data is told from a divergence."""
        self._unread.append((step, {name: value.detach() for name, value in values.items()} | {"data": data_sum}))
        self.count += 1
        if data_sum.is_cpu or len(self._unread) >= _MOST_UNREAD:
            self.read()

    def tally(self, name: str, value: float) -> None:
        """Count a number that is on no device towards the current batch."""
        self.sums[name] = self.sums.get(name, 0.0) + value

    def read(self) -> None:
        unread, self._unread = self._unread, []
        if not unread:
            return
        numbers = iter(torch.stack([each.reshape(()) for _, values in unread for each in values.values()]).tolist())
        for step, values in unread:
            row = {name: next(numbers) for name in values}
            require_finite_data(row.pop("data"), step)
            if not math.isfinite(row["loss"]):
                raise InputError(
                    f"The loss became {row['loss']} at step {step}. Any checkpoint written before that is kept. Try a "
                    "lower optimizer.lr, or trainer.precision=32-true."
                )
            for name, value in row.items():
                self.tally(name, value)

    def means(self) -> dict[str, float]:
        """Since the last call."""
        self.read()
        means = {name: total / self.count for name, total in self.sums.items()}
        self.sums, self.count = {}, 0
        return means


def require_finite_data(data_sum: float, step: int) -> None:
    """A sum is finite only if all of its terms are."""
    if not math.isfinite(data_sum):
        raise InputError(
            f"The batch of step {step} holds a missing (NaN) or infinite value. Mend the data, or leave those rows out."
        )
