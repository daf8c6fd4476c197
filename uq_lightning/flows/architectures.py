"""Recipes for flows."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from uq_lightning.core.errors import InputError
from uq_lightning.core.settings import Count, Fraction, settings, storable
from uq_lightning.flows.continuous import ContinuousFlow
from uq_lightning.flows.dynamics import ConvolutionalDynamics, DenseDynamics
from uq_lightning.flows.gated import ResidualDynamics, UNetDynamics
from uq_lightning.flows.stack import Stack


class FlowArchitecture(ABC):
    @abstractmethod
    def build(self, shape: tuple[int, ...]) -> Stack: ...


@storable
@settings
class MLP(FlowArchitecture):
    """For vectors, 2-D densities and very small images.

    Example:
        ```python
        flow = uq.flows.MLP(hidden=(16,)).build(shape=(2,))
        latent = flow(torch.randn(4, 2), uq.flows.Solver()).end
        ```
    """

    hidden: tuple[Count, ...] = (64, 64, 64)
    blocks: Count = 1

    def build(self, shape: tuple[int, ...]) -> Stack:
        return Stack(
            shape, [], [ContinuousFlow(DenseDynamics(math.prod(shape), self.hidden)) for _ in range(self.blocks)]
        )


@storable
@settings
class Multiscale(FlowArchitecture):
    """The image stack of Finlay et al. (2020): a scale while the side is even and at least 8, then the last blocks.

    Example:
        ```python
        flow = uq.flows.Multiscale(hidden=(4,), blocks=1).build(shape=(3, 8, 8))
        assert flow(torch.randn(2, 3, 8, 8), uq.flows.Solver("rk4")).end.shape == (2, 3 * 8 * 8)
        ```
    """

    hidden: tuple[Count, ...] = (64, 64, 64)
    blocks: Count = 2

    def build(self, shape: tuple[int, ...]) -> Stack:
        if len(shape) != 3 or not _halves(shape[1:]):
            raise InputError(
                f"The multiscale flow cannot halve data of shape {list(shape)}. Sides must be even and at least 8, "
                "such as 8, 28, 32 or 64: set preprocessing.size to one, or use network=flow_mlp."
            )

        def blocks(channels: int) -> list[ContinuousFlow]:
            return [ContinuousFlow(ConvolutionalDynamics(channels, self.hidden)) for _ in range(self.blocks)]

        channels, *sides = shape
        scales = []
        while _halves(sides):
            scales.append((blocks(channels), blocks(4 * channels)))
            channels, sides = 2 * channels, [side // 2 for side in sides]
        return Stack(shape, scales, blocks(channels))


@storable
@settings
class ResidualMLP(FlowArchitecture):
    """One gated field of `depth` residual layers on standardised points, for vectors and very small images.

    `dropout` acts in flow matching, and never inside an ODE solve.

    Example:
        ```python
        flow = uq.flows.ResidualMLP(width=32).build((1, 8, 8))
        ```
    """

    width: Count = 256
    depth: Count = 3
    dropout: Fraction = 0.1

    def build(self, shape: tuple[int, ...]) -> Stack:
        field = ResidualDynamics(math.prod(shape), self.width, self.depth, self.dropout)
        return Stack(shape, [], [ContinuousFlow(field)], standardise=True)


@storable
@settings
class UNet(FlowArchitecture):
    """One gated field on standardised images: `depth` residual blocks at each width, on the way down and up.

    Example:
        ```python
        flow = uq.flows.UNet(widths=(8, 16)).build((1, 8, 8))
        ```
    """

    widths: Annotated[tuple[Count, ...], Field(min_length=1)] = (16, 48, 96)
    depth: Count = 1

    def build(self, shape: tuple[int, ...]) -> Stack:
        multiple = 2 ** (len(self.widths) - 1)
        if len(shape) != 3 or any(side % multiple for side in shape[1:]):
            raise InputError(
                f"A U-Net of {len(self.widths)} widths needs images whose sides are multiples of {multiple}, and these "
                f"are {list(shape)}. Change preprocessing.size or network.widths, or use network=flow_residual."
            )
        return Stack(shape, [], [ContinuousFlow(UNetDynamics(shape[0], self.widths, self.depth))], standardise=True)


def _halves(sides: Sequence[int]) -> bool:
    return all(side % 2 == 0 and side >= 8 for side in sides)
