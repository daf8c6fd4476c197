"""The ResNet50 of Ayhan and Berens (2018), table 1."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def convolution(inputs: int, outputs: int, kernel: int, stride: int = 1) -> list[nn.Module]:
    """A padded convolution and its normalisation."""
    return [nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs)]


class Bottleneck(nn.Module):
    """A post-activation block whose shortcut has no weights: it max-pools, and pads the channels with zeros."""

    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.residual = nn.Sequential(
            *convolution(inputs, width, 1, stride),
            nn.ReLU(inplace=True),
            *convolution(width, width, 3),
            nn.ReLU(inplace=True),
            *convolution(width, 4 * width, 1),
        )
        self.pool = nn.MaxPool2d(2, ceil_mode=True) if stride == 2 else nn.Identity()
        self.padding = (4 * width - inputs) // 2

    def forward(self, features: Tensor) -> Tensor:
        shortcut = self.pool(features)
        if self.padding:
            shortcut = F.pad(shortcut, (0, 0, 0, 0, self.padding, self.padding))
        return F.relu(self.residual(features) + shortcut)


class ResNet50(nn.Module):
    """Images `[B, channels, H, W]` to logits `[B, classes]`, with a norm layer after every weight layer.

    The stem has `width` channels, and every other layer grows in proportion.
    """

    def __init__(self, classes: int, channels: int = 3, width: int = 64, zero_init_residual: bool = False) -> None:
        super().__init__()
        self.stem = nn.Sequential(*convolution(channels, width, 5, stride=2), nn.PReLU(width), nn.MaxPool2d(3, 2, 1))
        self.blocks = nn.Sequential()
        inputs, hidden = width, 16 * width
        for factor, count, stride in ((1, 3, 1), (2, 4, 2), (4, 6, 2), (8, 3, 2)):
            for block in range(count):
                self.blocks.append(Bottleneck(inputs, factor * width, stride if block == 0 else 1))
                inputs = 4 * factor * width
        self.head = nn.Sequential(
            nn.Linear(2 * inputs, hidden, bias=False),
            nn.BatchNorm1d(hidden),
            nn.PReLU(hidden),
            nn.Linear(hidden, classes, bias=False),
            nn.BatchNorm1d(classes),
        )
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
            elif isinstance(layer, Bottleneck) and zero_init_residual:
                nn.init.zeros_(cast(Tensor, layer.residual[-1].weight))

    def forward(self, images: Tensor) -> Tensor:
        features = self.blocks(self.stem(images))
        return self.head(torch.cat([features.amax((2, 3)), features.mean((2, 3))], dim=1))
