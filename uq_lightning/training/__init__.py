"""Lightning modules for any Trainer, and the Trainer that the commands build."""

from uq_lightning.models.refit import Refit
from uq_lightning.training.classifier import ClassifierModule
from uq_lightning.training.flow import FlowModule
from uq_lightning.training.flow_matching import FlowMatchingModule
from uq_lightning.training.heat import HeatModule
from uq_lightning.training.loggers import WeightsAndBiases
from uq_lightning.training.schedules import Cosine, StepDecay

__all__ = [
    "ClassifierModule",
    "Cosine",
    "FlowMatchingModule",
    "FlowModule",
    "HeatModule",
    "Refit",
    "StepDecay",
    "WeightsAndBiases",
]
