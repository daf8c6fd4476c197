"""Trained models: a network with everything that prediction needs, and its file."""

from uq_lightning.models.inference import Inference
from uq_lightning.models.model import Model
from uq_lightning.models.storage import load, save

__all__ = ["Inference", "Model", "load", "save"]
