"""Uniform dequantisation: from an image's grey levels to the real numbers on which a flow works, and back."""

import math
from typing import Annotated

from pydantic import Field
from torch import Tensor

from uq_lightning.core.settings import settings, storable


@storable
@settings
class Dequantisation:
    """logit(α + (1 − 2α) (k + u) / levels), for a pixel's level k and uniform noise u.

    32 `levels` keep the top 5 bits of an 8-bit image.

    Example:
        ```python
        pixels, images = uq.flows.Dequantisation(levels=256), torch.randint(256, (4, 3, 8, 8)) / 255
        points, volume = pixels(images, torch.full_like(images, 0.5))
        assert pixels.inverse(points).equal(images)
        ```
    """

    levels: Annotated[int, Field(ge=2, le=256)] = 256
    alpha: Annotated[float, Field(gt=0, lt=0.5)] = 0.05

    def quantise(self, images: Tensor) -> Tensor:
        """Each pixel's level, from 0 to `levels` − 1."""
        return (images * self.levels).floor().clamp(0, self.levels - 1)

    def __call__(self, images: Tensor, uniforms: Tensor) -> tuple[Tensor, Tensor]:
        """The points, and what to add `[B]` to their log-density to bound the discrete image's log-probability."""
        # In double precision: with α = 1e-6, single precision cannot tell the brightest values from 1.
        squeezed = self.alpha + (1 - 2 * self.alpha) * (self.quantise(images).double() + uniforms) / self.levels
        slopes = math.log((1 - 2 * self.alpha) / self.levels) - squeezed.log() - (-squeezed).log1p()
        return squeezed.logit().to(images.dtype), slopes.flatten(1).sum(1).to(images.dtype)

    def inverse(self, points: Tensor) -> Tensor:
        """Images in [0, 1], on the grey levels."""
        return self.quantise((points.sigmoid() - self.alpha) / (1 - 2 * self.alpha)) / (self.levels - 1)
