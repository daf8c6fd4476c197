"""Lightning modules, callbacks, and the job that runs them."""

from uq_lightning.training.classifier import ClassifierModule
from uq_lightning.training.flow import FlowModule
from uq_lightning.training.heat import HeatModule
from uq_lightning.training.loggers import WeightsAndBiases
from uq_lightning.training.refit import RefitModule
from uq_lightning.training.schedules import Cosine, StepDecay
from uq_lightning.training.validate import Validate

__all__ = [
    "ClassifierModule",
    "Cosine",
    "FlowModule",
    "HeatModule",
    "RefitModule",
    "StepDecay",
    "Validate",
    "WeightsAndBiases",
]
