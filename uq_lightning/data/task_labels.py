"""Protocols of the tasks that have named classes, or that take their number of outputs from a network."""

from typing import Protocol, Self, runtime_checkable

import numpy as np
from torch import Tensor

from uq_lightning.data.classes import Classes


@runtime_checkable
class HasClasses(Protocol):
    """A task that gives each image one of its named classes."""

    @property
    def classes(self) -> Classes: ...

    def with_classes(self, classes: Classes) -> Self: ...

    def training_targets(self, labels: Tensor) -> Tensor:
        """Convert labels to targets for the loss. Unlike in `Task.targets`, soft labels stay soft."""


@runtime_checkable
class SizedByNetwork(Protocol):
    """A task that learns from a user's own network how many outputs there are."""

    def with_size(self, size: int) -> Self:
        """Set the number of outputs."""

    def require_labels(self, labels: Tensor | np.ndarray, size: int) -> None:
        """Refuse targets that do not suit a network with `size` outputs."""
