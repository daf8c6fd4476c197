"""Layers and networks."""

from uq_lightning.nn.architectures import Architecture, Network, PaperResNet50, SmallConvNet, Timm, Torchvision
from uq_lightning.nn.batch_renorm import (
    BatchRenorm1d,
    BatchRenorm2d,
    convert_batch_renorm,
    renorm_limits,
    set_renorm_limits,
)

__all__ = [
    "Architecture",
    "BatchRenorm1d",
    "BatchRenorm2d",
    "Network",
    "PaperResNet50",
    "SmallConvNet",
    "Timm",
    "Torchvision",
    "convert_batch_renorm",
    "renorm_limits",
    "set_renorm_limits",
]
