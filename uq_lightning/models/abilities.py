"""What some tasks do for a model, beyond what every `Task` has."""

from collections.abc import Iterable
from typing import Any, Protocol, runtime_checkable

from torch import Tensor, nn

from uq_lightning.core.task import Task
from uq_lightning.data.gathering import Values
from uq_lightning.posthoc.step import Step


@runtime_checkable
class BuildsNetwork(Protocol):
    """A task whose network is more than an architecture with `size` outputs."""

    def build(self, architecture: Any, shape: tuple[int, ...], *, fetch: bool) -> nn.Module: ...


@runtime_checkable
class HasDensity(Protocol):
    """A task whose network is a flow. It gives a likelihood and samples, and no outputs for a predictor to draw."""

    def sample(self, network: nn.Module, count: int, temperature: float, seed: int, start: int) -> Tensor: ...

    def log_prob(self, network: nn.Module, points: Tensor, exact: bool | None) -> Tensor: ...

    def paths(self, network: nn.Module, points: Tensor, frames: int) -> Tensor: ...


@runtime_checkable
class CompletesRecord(Protocol):
    """A task with columns that are worked out once the batches' values have been gathered."""

    def completed(self, values: Values) -> Values: ...


@runtime_checkable
class WritesPictures(Protocol):
    """A task that writes PNG files for each image that it predicts."""

    def folders(self, steps: Iterable[Step]) -> tuple[str, ...]:
        """The output folders for masks."""


def network_with_task(task: Task, architecture: Any, shape: tuple[int, ...], *, fetch: bool) -> nn.Module:
    """A new network with the task's number of outputs, which carries the task."""
    network = architecture.build(task.size, shape, fetch=fetch)
    network.task = task
    return network


def picture_folders(task: Task, steps: Iterable[Step]) -> tuple[str, ...]:
    """The output folders for masks, under these post-hoc steps. Other tasks have none."""
    return task.folders(steps) if isinstance(task, WritesPictures) else ()
