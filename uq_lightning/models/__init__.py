"""Trained models: a network with everything that prediction needs, and its file."""

from uq_lightning.models.base import Model, Provenance
from uq_lightning.models.classifier import Classifier
from uq_lightning.models.flow import Flow
from uq_lightning.models.inference import Inference
from uq_lightning.models.multilabel import MultilabelClassifier
from uq_lightning.models.regressor import Regressor
from uq_lightning.models.storage import load, save

__all__ = [
    "Classifier",
    "Flow",
    "Inference",
    "Model",
    "MultilabelClassifier",
    "Provenance",
    "Regressor",
    "load",
    "save",
]
