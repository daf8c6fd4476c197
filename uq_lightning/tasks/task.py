"""The Task contract."""

from abc import ABC, abstractmethod

from torch import Tensor


class Task(ABC):
    """Owns the encoding of labels, the loss, the link from a network's outputs to a draw, and how draws pool."""

    @abstractmethod
    def targets(self, labels: Tensor) -> Tensor:
        """A batch's labels, from any of the forms in which data sets give them to the one that `loss` takes."""

    @abstractmethod
    def outputs(self, given: object, count: int) -> Tensor:
        """What a network gave for `count` images, in the one form that `loss` and `link` take. Others are refused."""

    @abstractmethod
    def loss(self, outputs: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
        """The batch's mean loss."""

    @abstractmethod
    def link(self, outputs: Tensor) -> Tensor:
        """One draw from one pass's outputs, along the last axis."""

    @abstractmethod
    def mean(self, draws: Tensor) -> Tensor:
        """`[B, S, …]` to `[B, …]`."""

    @abstractmethod
    def median(self, draws: Tensor) -> Tensor:
        """`[B, S, …]` to `[B, …]`, in a way that a few wild draws cannot move."""
