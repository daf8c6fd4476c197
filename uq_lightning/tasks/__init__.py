"""A folder for each task, which owns all that differs between them."""

from uq_lightning.core.metric_spec import MetricSpec
from uq_lightning.core.task import Task
from uq_lightning.tasks.density.task import DensityEstimation
from uq_lightning.tasks.multiclass.task import Multiclass
from uq_lightning.tasks.multilabel.task import Multilabel
from uq_lightning.tasks.regression.task import Regression
from uq_lightning.tasks.segmentation.steps import OuterMasks
from uq_lightning.tasks.segmentation.task import Segmentation

__all__ = [
    "DensityEstimation",
    "MetricSpec",
    "Multiclass",
    "Multilabel",
    "OuterMasks",
    "Regression",
    "Segmentation",
    "Task",
]
