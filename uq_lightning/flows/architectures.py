"""Recipes for flows."""

import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Annotated

from pydantic import Field
from torch import nn

from uq_lightning.core.errors import InputError
from uq_lightning.core.imports import Recipe
from uq_lightning.core.settings import Count, Fraction, settings, storable
from uq_lightning.flows.continuous import ContinuousFlow
from uq_lightning.flows.dynamics import ConvolutionalDynamics, DenseDynamics
from uq_lightning.flows.gated import ResidualDynamics, UNetDynamics
from uq_lightning.flows.stack import Stack
from uq_lightning.flows.standardisation import Standardisation


class FlowArchitecture(ABC):
    def build(self, shape: tuple[int, ...]) -> Stack:
        """A new flow for points or images of this shape."""
        stack = self._create(tuple(shape))
        stack.architecture = self
        return stack

    @abstractmethod
    def _create(self, shape: tuple[int, ...]) -> Stack: ...


@storable
@settings
class MLP(FlowArchitecture):
    """FFJORD's field on standardised coordinates, for vectors, 2-D densities and very small images.

    Example:
        ```python
        flow = uq.flows.MLP(hidden=(16,)).build(shape=(2,))
        latent = flow(torch.randn(4, 2), uq.flows.Solver()).end
        ```
    """

    hidden: tuple[Count, ...] = (64, 64, 64)
    blocks: Count = 1

    def _create(self, shape: tuple[int, ...]) -> Stack:
        blocks = [ContinuousFlow(DenseDynamics(math.prod(shape), self.hidden)) for _ in range(self.blocks)]
        return Stack(shape, [], blocks, Standardisation(shape))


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

    def _create(self, shape: tuple[int, ...]) -> Stack:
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

    def _create(self, shape: tuple[int, ...]) -> Stack:
        field = ResidualDynamics(math.prod(shape), self.width, self.depth, self.dropout)
        return Stack(shape, [], [ContinuousFlow(field)], Standardisation(shape, by_channel=True))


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

    def _create(self, shape: tuple[int, ...]) -> Stack:
        multiple = 2 ** (len(self.widths) - 1)
        if len(shape) != 3 or any(side % multiple for side in shape[1:]):
            raise InputError(
                f"A U-Net of {len(self.widths)} widths needs images whose sides are multiples of {multiple}, and these "
                f"are {list(shape)}. Change preprocessing.size or network.widths, or use network=flow_residual."
            )
        field = UNetDynamics(shape[0], self.widths, self.depth)
        return Stack(shape, [], [ContinuousFlow(field)], Standardisation(shape, by_channel=True))


@storable
@settings
class OwnField(FlowArchitecture):
    """A user's velocity field f(t, z). A model file holds its `recipe` from a config, or else its weights alone."""

    recipe: Recipe | None = None

    def _create(self, shape: tuple[int, ...]) -> Stack:
        if self.recipe is None:
            raise InputError(
                "It holds the weights of your own field, and not its code. Open it with uq.load(FILE, network=FIELD)."
            )
        return self.around(self.recipe.build(nn.Module), shape)

    def around(self, field: nn.Module, shape: tuple[int, ...] = ()) -> Stack:
        """The flow of a field or of a `ContinuousFlow`. Without a `shape`, it takes that of its first batch."""
        if not isinstance(field, ContinuousFlow) and len(inspect.signature(field.forward).parameters) < 2:
            raise InputError(f"A flow's network is a velocity field, and {type(field).__name__} does not take (t, z).")
        stack = Stack((), [], [field if isinstance(field, ContinuousFlow) else ContinuousFlow(field)])
        stack.architecture, stack.keeps_units = self, isinstance(field, ContinuousFlow)
        stack.take_shape(shape)
        return stack


def _halves(sides: Sequence[int]) -> bool:
    return all(side % 2 == 0 and side >= 8 for side in sides)
