"""The Task contract."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
from torch import Tensor

from uq_lightning.core.errors import InputError


class Task(ABC):
    """Owns the encoding of labels, the loss, the link from a network's outputs to a draw, and how draws pool.

    A network says which it has by its attribute `task`.

    Attributes:
        kind: Of the models that have this task.
    """

    kind: ClassVar[str]

    @abstractmethod
    def targets(self, labels: Tensor) -> Tensor:
        """A batch's labels, from any of the forms in which data sets give them to the one that `loss` takes."""

    @abstractmethod
    def require_labels(self, labels: Tensor | np.ndarray, size: int) -> None:
        """Refuse targets that do not suit a network with `size` outputs."""

    @abstractmethod
    def outputs(self, given: object, count: int) -> Tensor:
        """What a network gave for `count` images, in the one form that `loss` and `link` take. Others are refused."""

    @abstractmethod
    def loss(self, outputs: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
        """The batch's mean loss."""

    def batch_figures(self, outputs: Tensor, targets: Tensor) -> dict[str, Tensor]:
        """What training logs beside the loss."""
        return {}

    @abstractmethod
    def curvature(self, outputs: Tensor, targets: Tensor | None) -> tuple[Tensor, Tensor]:
        """d and v `[B, C]`, where diag(d) − v vᵀ is each image's Fisher information about its outputs."""

    @abstractmethod
    def link(self, outputs: Tensor) -> Tensor:
        """One draw from one pass's outputs, along the last axis."""

    @abstractmethod
    def mean(self, draws: Tensor) -> Tensor:
        """`[B, S, …]` to `[B, …]`."""

    @abstractmethod
    def median(self, draws: Tensor) -> Tensor:
        """`[B, S, …]` to `[B, …]`, in a way that a few wild draws cannot move."""

    @abstractmethod
    def plain(self, pooled: Tensor) -> Tensor:
        """Pooled draws as a person reads them: probabilities, or a mean and a variance."""

    def _table(self, given: object, count: int, wanted: str, columns: int | None = None) -> Tensor:
        if not isinstance(given, Tensor) or given.ndim != 2 or given.shape != (count, columns or given.shape[1]):
            found = list(given.shape) if isinstance(given, Tensor) else f"a {type(given).__name__}"
            raise InputError(f"For this task a network must give {wanted}, and for B = {count} this one gives {found}.")
        return given


def middle_pair(draws: Tensor) -> Tensor:
    """`[B, S, …]` to `[B, 2, …]`: the two values in the middle, which are one and the same if S is odd."""
    ordered, count = draws.sort(1).values, draws.shape[1]
    return ordered[:, (count - 1) // 2 : count // 2 + 1].expand(-1, 2, *draws.shape[2:])
