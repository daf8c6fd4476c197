"""Blocks composed into a map from data to a standard normal."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from uq_lightning.flows.continuous import ContinuousFlow, Probe, Transport, rademacher
from uq_lightning.flows.solver import Meter, Solver
from uq_lightning.flows.standardisation import Standardisation

Blocks = Sequence[ContinuousFlow]


class Stack(nn.Module):
    """Each of `scales` is blocks, a squeeze, more blocks, and half of the channels set aside. `last` follows them."""

    def __init__(
        self,
        shape: tuple[int, ...],
        scales: Sequence[tuple[Blocks, Blocks]],
        last: Blocks,
        *,
        standardise: bool = False,
    ) -> None:
        super().__init__()
        self.shape = shape
        self.scales: Any = nn.ModuleList(nn.ModuleList(map(nn.ModuleList, scale)) for scale in scales)
        self.last: Any = nn.ModuleList(last)
        self.standardisation = Standardisation(shape) if standardise else None

    def standardised(self, points: Tensor) -> tuple[Tensor, Tensor | float]:
        """The points as the first block gets them, and the logarithm of that step's determinant."""
        return self.standardisation(points) if self.standardisation else (points, 0.0)

    def forward(
        self, points: Tensor, solver: Solver, probe: Probe = rademacher, meter: Meter | None = None
    ) -> Transport:
        """The latent `[B, D]`, and the sums of the blocks' integrals."""
        latents, steps = [], []
        points, scaling = self.standardised(points)

        def through(blocks: Blocks, z: Tensor) -> Tensor:
            for block in blocks:
                steps.append(block(z, solver, probe, meter))
                z = steps[-1].end
            return z

        for before, after in self.scales:
            points, aside = through(after, F.pixel_unshuffle(through(before, points), 2)).chunk(2, 1)
            latents.append(aside.flatten(1))
        latent = torch.cat([*latents, through(self.last, points).flatten(1)], 1)
        volume, *penalties = (torch.stack(parts).sum(0) for parts in list(zip(*steps, strict=True))[1:])
        return Transport(latent, volume + scaling, *penalties)

    def inverse(self, latent: Tensor, solver: Solver) -> Tensor:
        """The points whose latent this is."""

        def back(blocks: Blocks, z: Tensor) -> Tensor:
            for block in reversed(blocks):
                z = block.move(z, solver)[-1]
            return z

        depth = len(self.scales)
        shape = (self.shape[0] << depth, *(side >> depth for side in self.shape[1:]))
        *asides, points = latent.split([latent.shape[1] >> level for level in (*range(1, depth + 1), depth)], 1)
        points = back(self.last, points.reshape(-1, *shape))
        for (before, after), aside in zip(reversed(self.scales), reversed(asides), strict=True):
            points = back(before, F.pixel_shuffle(back(after, torch.cat([points, aside.reshape(points.shape)], 1)), 2))
        return self.standardisation.inverse(points) if self.standardisation else points


def log_density(moved: Transport) -> Tensor:
    """Of the points that a stack moved, in nats."""
    return moved.log_determinant - (moved.end.square() + math.log(2 * math.pi)).sum(1) / 2
