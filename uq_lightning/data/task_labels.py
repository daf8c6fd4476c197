"""What some tasks do with their labels, beyond encoding them."""

from typing import Protocol, Self, runtime_checkable

import numpy as np
from torch import Tensor

from uq_lightning.core.task import Task
from uq_lightning.data.catalogue import Catalogue, Source
from uq_lightning.data.classes import Classes


@runtime_checkable
class ReadsLabels(Protocol):
    """A task whose labels are more than the text of one cell."""

    def read(self, source: Source) -> Catalogue: ...


@runtime_checkable
class HasClasses(Protocol):
    """A task that gives each image one of its named classes."""

    @property
    def classes(self) -> Classes: ...

    def with_classes(self, classes: Classes) -> Self: ...

    def training_targets(self, labels: Tensor) -> Tensor:
        """As `targets`, but soft labels stay soft."""


@runtime_checkable
class SizedByNetwork(Protocol):
    """A task that learns from a user's own network how many outputs there are."""

    def with_size(self, size: int) -> Self:
        """Set the number of outputs."""

    def require_labels(self, labels: Tensor | np.ndarray, size: int) -> None:
        """Refuse targets that do not suit a network with `size` outputs."""


def read_catalogue(task: Task, source: Source) -> Catalogue:
    """The source's images, with each `label` as the text that the task's `encode` takes."""
    return task.read(source) if isinstance(task, ReadsLabels) else source.read_cells()
