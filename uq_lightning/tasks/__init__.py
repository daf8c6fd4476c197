"""What a label and a network's output are."""

from torch import nn

from uq_lightning.tasks.multiclass import Multiclass
from uq_lightning.tasks.multilabel import Multilabel
from uq_lightning.tasks.regression import Regression
from uq_lightning.tasks.task import Task

__all__ = ["Multiclass", "Multilabel", "Regression", "Task"]


def task_of(network: nn.Module) -> Task:
    """The Task that a network carries as its `task`. One without is multiclass."""
    task = getattr(network, "task", None)
    return task if isinstance(task, Task) else Multiclass()
