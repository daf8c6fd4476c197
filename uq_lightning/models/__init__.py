"""Trained models: a network with everything that prediction needs."""

from uq_lightning.models.inference import Inference
from uq_lightning.models.model import Model

__all__ = ["Inference", "Model"]
