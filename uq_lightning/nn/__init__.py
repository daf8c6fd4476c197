"""Layers and networks."""

from uq_lightning.nn.architectures import Architecture, Network, PaperResNet50, SmallConvNet, Timm, Torchvision
from uq_lightning.nn.backbone import Backbone
from uq_lightning.nn.batch_renorm import (
    BatchRenorm1d,
    BatchRenorm2d,
    convert_batch_renorm,
    renorm_limits,
    set_renorm_limits,
)
from uq_lightning.nn.dense import SegmentationModel
from uq_lightning.nn.features import features
from uq_lightning.nn.lipschitz import LipschitzConvNet, LipschitzDense
from uq_lightning.nn.own import Normalised
from uq_lightning.nn.snapshots import WeightSnapshots
from uq_lightning.nn.stochastic import Dropout, GaussianWeights, prior_penalty

__all__ = [
    "Architecture",
    "Backbone",
    "BatchRenorm1d",
    "BatchRenorm2d",
    "Dropout",
    "GaussianWeights",
    "LipschitzConvNet",
    "LipschitzDense",
    "Network",
    "Normalised",
    "PaperResNet50",
    "SegmentationModel",
    "SmallConvNet",
    "Timm",
    "Torchvision",
    "WeightSnapshots",
    "convert_batch_renorm",
    "features",
    "prior_penalty",
    "renorm_limits",
    "set_renorm_limits",
]
