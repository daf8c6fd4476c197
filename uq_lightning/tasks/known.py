"""Finding a network's task, and looking metrics up across all tasks where there is no model to ask."""

from collections.abc import Collection, Iterator

from torch import nn

from uq_lightning.core.link import link_of
from uq_lightning.core.metric_spec import MetricSpec, declared_among, spec_of
from uq_lightning.core.task import Task
from uq_lightning.tasks.multiclass.task import Multiclass


def task_of(network: nn.Module) -> Task:
    """The task that a network carries as its attribute `task`. A network without one is a classifier."""
    task = link_of(network)
    return task if isinstance(task, Task) else Multiclass()


def known_tasks(base: type[Task] = Task) -> Iterator[type[Task]]:
    """Every subclass of Task: this package's, and any that a user's code has defined."""
    for task in base.__subclasses__():
        yield task
        yield from known_tasks(task)


def known_metrics() -> dict[str, MetricSpec]:
    """The metrics of all tasks, by key. A user's task overrides this package's meaning of a key."""
    tasks = sorted(known_tasks(), key=lambda task: (not task.__module__.startswith(f"{__package__}."), task.title))
    return {key: spec for task in tasks for key, spec in task.metrics.items()}


def higher_is_better(key: str) -> bool | None:
    """Whether a logged metric, such as `val/tta_aurc`, should be maximised. None if no task declares that."""
    spec = spec_of(key, known_metrics())
    return spec.higher_is_better if spec else None


def main_keys(keys: Collection[str], prefix: str) -> list[str]:
    """The keys under a `prefix`, such as `val/`, that the progress line and `uq-compare` show by default."""
    return [key for key, spec in declared_among(keys, known_metrics(), prefix).items() if spec.main]
