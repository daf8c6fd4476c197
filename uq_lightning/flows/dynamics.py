"""Velocity fields f(t, z). Each layer takes the time too, and the last starts at zero: a new flow is the identity."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class DenseDynamics(nn.Module):
    """For points of any shape, which it flattens."""

    def __init__(self, size: int, hidden: tuple[int, ...]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(a + 1, b) for a, b in pairwise((size, *hidden, size)))
        # With PyTorch's smaller weights the field is nearly linear, and training can stall at the best Gaussian.
        for layer in self.layers[:-1]:
            nn.init.kaiming_normal_(layer.get_parameter("weight"))
        zeroed(self.layers[-1])

    def forward(self, time: Tensor, z: Tensor) -> Tensor:
        return _run(self.layers, time, z.flatten(1)).view(z.shape)


class ConvolutionalDynamics(nn.Module):
    """3 × 3 convolutions, with the time as a channel."""

    def __init__(self, channels: int, hidden: tuple[int, ...]) -> None:
        super().__init__()
        sizes = pairwise((channels, *hidden, channels))
        self.layers = nn.ModuleList(nn.Conv2d(a + 1, b, 3, padding=1) for a, b in sizes)
        zeroed(self.layers[-1])

    def forward(self, time: Tensor, z: Tensor) -> Tensor:
        return _run(self.layers, time, z)


def zeroed(layer: nn.Module) -> nn.Module:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def _run(layers: nn.ModuleList, time: Tensor, features: Tensor) -> Tensor:
    for depth, layer in enumerate(layers):
        features = F.softplus(features) if depth else features
        times = time.to(features).reshape(-1, *[1] * (features.ndim - 1))  # one, or one for each point
        features = layer(torch.cat([features, times.expand_as(features[:, :1])], 1))
    return features
