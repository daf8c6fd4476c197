"""Blocks composed into a map from data to a standard normal."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from uq_lightning.core.runtime import device_of
from uq_lightning.flows.continuous import ContinuousFlow, Probe, Transport, rademacher
from uq_lightning.flows.solver import Meter, Solver
from uq_lightning.flows.standardisation import Standardisation

Blocks = Sequence[ContinuousFlow]


class Stack(nn.Module):
    """Each of `scales` is blocks, a squeeze, more blocks, and half of the channels set aside. `last` follows them.

    Attributes:
        architecture: The recipe that built it, by which a model file builds it again.
        keeps_units: Whether its blocks get the points as they are, since the user may call them without it.
    """

    architecture: Any = None
    keeps_units = False

    def __init__(
        self,
        shape: tuple[int, ...],
        scales: Sequence[tuple[Blocks, Blocks]],
        last: Blocks,
        standardisation: Standardisation | None = None,
    ) -> None:
        super().__init__()
        self.shape = shape
        self.scales: Any = nn.ModuleList(nn.ModuleList(map(nn.ModuleList, scale)) for scale in scales)
        self.last: Any = nn.ModuleList(last)
        self.standardisation = standardisation

    def take_shape(self, shape: tuple[int, ...]) -> None:
        """For a user's field, which has none of its own. Points are standardised; pixels have their scale already."""
        if shape and not self.shape:
            self.shape = shape
            if len(shape) != 3:
                self.standardisation = Standardisation(shape).to(device_of(self))
                self.standardisation.is_fitted.fill_(self.keeps_units)

    def standardised(self, points: Tensor) -> tuple[Tensor, Tensor | float]:
        """The points as the first block gets them, and the logarithm of that step's determinant."""
        weight = next(self.parameters(), points)
        if not self.standardisation:
            return points.to(weight), 0.0
        points, scaling = self.standardisation(points.to(weight.device))
        return points.to(weight), scaling.to(weight)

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

    def paths(self, points: Tensor, solver: Solver, frames: int) -> Tensor:
        """`[T, B, …]`: the points, and `frames` more places in each block, all in the layout of the data.

        The standardisation is spread over the way, so that the first frame is the data and the last is its latent.
        """
        times = torch.linspace(0, 1, frames + 1).tolist()

        def through(blocks: Blocks, path: Tensor) -> Tensor:
            for block in blocks:
                path = torch.cat([path, block.move(path[-1], solver, times)[1:]])
            return path

        def from_scale(depth: int, path: Tensor) -> Tensor:
            if depth == len(self.scales):
                return through(self.last, path)
            before, after = self.scales[depth]
            kept, aside = through(after, F.pixel_unshuffle(through(before, path), 2)).chunk(2, 2)
            kept = from_scale(depth + 1, kept)
            aside = torch.cat([aside, aside[-1].expand(len(kept) - len(aside), *aside.shape[1:])])
            return F.pixel_shuffle(torch.cat([kept, aside], 2), 2)

        path = from_scale(0, self.standardised(points)[0][None])
        if not self.standardisation:
            return path
        shares = torch.linspace(1, 0, len(path), device=path.device).view(-1, *[1] * points.ndim)
        return self.standardisation.inverse(path, shares)


def log_density(moved: Transport) -> Tensor:
    """Of the points that a stack moved, in nats."""
    return moved.log_determinant - (moved.end.square() + math.log(2 * math.pi)).sum(1) / 2
