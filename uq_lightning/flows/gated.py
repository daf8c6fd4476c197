"""Velocity fields that suit flow matching: a network predicts the mean and spread of each coordinate's origin."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from uq_lightning.flows.dynamics import zeroed

_FREQUENCIES = 8
_TIME_FEATURES = 64


class GatedDynamics(nn.Module):
    """The exact velocity towards N(0, 1) of a coordinate that began as N(μ, σ²), where `estimate` gives μ and log σ.

    That is −μ + g (z − (1 − t) μ), with the gate g = (t − (1 − t) σ²) / ((1 − t)² σ² + t²). The gate lets a narrow
    network spread out a pixel that is nearly constant. At μ = 0 and σ = 1, as a new flow has them, every point ends
    where it began. The time is one number, or one for each point.
    """

    def __init__(self) -> None:
        super().__init__()
        self.clock = nn.Sequential(nn.Linear(2 * _FREQUENCIES, _TIME_FEATURES), nn.SiLU())

    def estimate(self, z: Tensor, clock: Tensor) -> Tensor:
        """μ and log σ, joined along dimension 1."""
        raise NotImplementedError

    def forward(self, time: Tensor, z: Tensor) -> Tensor:
        time = time.to(z).reshape(-1, 1)
        # The logarithm gives the early times, when the fine detail is lost, as much of the embedding as the late ones.
        # It must be defined below 0 too, where an adaptive solver's last step may land.
        angles = (time**2 + 1e-4).log() / 2 * torch.linspace(0.25, 2, _FREQUENCIES, device=z.device, dtype=z.dtype)
        clock = self.clock(torch.cat([angles.sin(), angles.cos()], 1))
        time = time.view(-1, *[1] * (z.ndim - 1))
        left = 1 - time
        mean, log_spread = self.estimate(z / (left**2 + time**2).sqrt(), clock).to(z).chunk(2, 1)
        variance = (10 * torch.tanh(log_spread / 5)).exp()
        return (time - left * variance) / (left**2 * variance + time**2) * (z - left * mean) - mean


class ResidualDynamics(GatedDynamics):
    """Dense residual layers, for points of any shape."""

    def __init__(self, size: int, width: int, depth: int, dropout: float) -> None:
        super().__init__()
        self.first, self.last, self.dropout = nn.Linear(size, width), zeroed(nn.Linear(width, 2 * size)), dropout
        self.timings = nn.ModuleList(nn.Linear(_TIME_FEATURES, width) for _ in range(depth))
        self.layers = nn.ModuleList(nn.Linear(width, width) for _ in range(depth))

    def estimate(self, z: Tensor, clock: Tensor) -> Tensor:
        hidden = self.first(z.flatten(1))
        for timing, layer in zip(self.timings, self.layers, strict=True):
            hidden = hidden + layer(F.dropout(F.silu(hidden + timing(clock)), self.dropout, self.training))
        return self.last(F.silu(hidden)).view(len(z), -1, *z.shape[2:])


class UNetDynamics(GatedDynamics):
    """A U-Net with one level for each width, each at half the side of the one before."""

    def __init__(self, channels: int, widths: tuple[int, ...], depth: int) -> None:
        super().__init__()

        def blocks(width: int) -> nn.ModuleList:
            return nn.ModuleList(_Block(width) for _ in range(depth))

        self.first = nn.Conv2d(channels, widths[0], 3, padding=1)
        self.falling = nn.ModuleList(blocks(width) for width in widths)
        self.halving = nn.ModuleList(nn.Conv2d(a, b, 2, stride=2) for a, b in pairwise(widths))
        self.doubling = nn.ModuleList(nn.ConvTranspose2d(b, a, 2, stride=2) for a, b in pairwise(widths))
        self.rising = nn.ModuleList(blocks(width) for width in widths[:-1])
        self.last = zeroed(nn.Conv2d(widths[0], 2 * channels, 3, padding=1))

    def estimate(self, z: Tensor, clock: Tensor) -> Tensor:
        def through(blocks: nn.Module, hidden: Tensor) -> Tensor:
            for block in blocks.children():
                hidden = block(hidden, clock)
            return hidden

        hidden, skipped = through(self.falling[0], self.first(z).contiguous(memory_format=torch.channels_last)), []
        for halve, blocks in zip(self.halving, self.falling[1:], strict=True):
            skipped.append(hidden)
            hidden = through(blocks, halve(hidden))
        for double, blocks in zip(reversed(self.doubling), reversed(self.rising), strict=True):
            hidden = through(blocks, skipped.pop() + double(hidden))
        return self.last(F.silu(hidden)).contiguous()


class _Block(nn.Module):
    """Two 3 × 3 convolutions, between which the time scales and shifts each channel."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))
        self.timing = zeroed(nn.Linear(_TIME_FEATURES, 2 * width))

    def forward(self, hidden: Tensor, clock: Tensor) -> Tensor:
        scale, shift = self.timing(clock)[:, :, None, None].chunk(2, 1)
        return hidden + self.second(F.silu(torch.addcmul(shift, self.first(F.silu(hidden)), 1 + scale)))
