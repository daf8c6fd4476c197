"""Factors on the learning rate. They are stated in fractions of training, so a short run keeps their shape."""

import math
from collections.abc import Callable

from uq_lightning.core.settings import Fraction, OpenFraction, settings, storable

Schedule = Callable[[int, int], float]


@storable
@settings
class Cosine:
    """A linear rise over the first `warmup` of training, then half a cosine down to `final`.

    Example:
        ```python
        assert uq.training.Cosine(warmup=0.1)(step=9, steps=100) == 1
        ```
    """

    warmup: Fraction = 0.05
    final: Fraction = 0.0

    def __call__(self, step: int, steps: int) -> float:
        rise = self.warmup * steps
        if step + 1 <= rise:
            return (step + 1) / rise
        fall = max(step - rise, 0) / max(steps - rise, 1)
        return self.final + (1 - self.final) * (1 + math.cos(math.pi * fall)) / 2


@storable
@settings
class StepDecay:
    """Times `factor` after each `every` of training. The defaults are Ayhan and Berens' 0.96 every 25k of 1M steps.

    Example:
        ```python
        assert uq.training.StepDecay(factor=0.5, every=0.25)(step=50, steps=100) == 0.25
        ```
    """

    factor: Fraction = 0.96
    every: OpenFraction = 0.025

    def __call__(self, step: int, steps: int) -> float:
        return self.factor ** math.floor(step / (self.every * steps) + 1e-9)
