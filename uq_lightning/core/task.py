"""What every task has: its labels, its loss, how its draws pool, and the summary of each image."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Literal, Protocol

import numpy as np
from torch import Tensor

from uq_lightning.core.link import Link, as_table
from uq_lightning.core.record import Schema

Stratum = Literal["rarest", "highest", "mean"]


class Pooling(Protocol):
    """A predictor, as far as a summary needs it."""

    task: Link

    def pool(self, draws: Tensor) -> Tensor: ...


class Task(Link, Schema, ABC):
    """Owns the labels, the loss, how draws pool, and the summary of each image.

    A task must give `size`, `encode`, `loss` and `summarise`, and name its record's `columns`. All else has a default
    that suits a few numbers for each image. A network says which task it has by its attribute `task`.

    What only some tasks can do is a further method, which a small protocol declares in the package that calls it: such
    as `FitsProbe`, `Exports` or `MovesWithImage`. The manual's page on extending lists them.
    """

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of the network's outputs; 0 until a user's own has run."""

    @property
    def stratum(self) -> Stratum:
        """Which of a patient's labels the splits keep in proportion."""
        return "rarest"

    @abstractmethod
    def encode(self, labels: Sequence[str]) -> np.ndarray | None:
        """Turn the text of each image's label into its target."""

    def targets(self, labels: Tensor) -> Tensor:
        """Convert a batch's labels, in any form that data sets give, to the form that `loss` takes."""
        return labels

    def is_labelled(self, labels: np.ndarray) -> np.ndarray:
        """Which images take part in the metrics."""
        return np.ones(len(labels), bool)

    def outputs(self, given: object, count: int) -> Tensor:
        return as_table(given, count, f"[B, {self.size}]", self.size)

    @abstractmethod
    def loss(self, outputs: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
        """The batch's mean loss."""

    @abstractmethod
    def summarise(self, predictor: Pooling, draws: Tensor) -> dict[str, Tensor]:
        """The columns of the record, from a batch's draws `[B, S, …]`, which are on the CPU in double precision."""
