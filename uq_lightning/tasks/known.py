"""The task of a network, and what all tasks declare, for code that has no model at hand to ask."""

from collections.abc import Collection, Iterator

from torch import nn

from uq_lightning.core.link import link_of
from uq_lightning.core.metric_spec import MetricSpec, declared_among, spec_of
from uq_lightning.core.task import Task
from uq_lightning.tasks.multiclass.task import Multiclass


def task_of(network: nn.Module) -> Task:
    """The one that a network carries as its attribute `task`, or else a classifier's."""
    task = link_of(network)
    return task if isinstance(task, Task) else Multiclass()


def known_tasks(base: type[Task] = Task) -> Iterator[type[Task]]:
    """The package's own, and any that a user's code has defined."""
    for task in base.__subclasses__():
        yield task
        yield from known_tasks(task)


def known_metrics() -> dict[str, MetricSpec]:
    """Where a user's task has a key of the package's, its own meaning holds."""
    tasks = sorted(known_tasks(), key=lambda task: (not task.__module__.startswith(f"{__package__}."), task.title))
    return {key: spec for task in tasks for key, spec in task.metrics.items()}


def higher_is_better(key: str) -> bool | None:
    """For a logged key such as `val/tta_aurc`. None if no task says."""
    spec = spec_of(key, known_metrics())
    return spec.higher_is_better if spec else None


def main_keys(keys: Collection[str], prefix: str) -> list[str]:
    """Those of a split, such as `val/`, that are shown unasked."""
    return [key for key, spec in declared_among(keys, known_metrics(), prefix).items() if spec.main]
