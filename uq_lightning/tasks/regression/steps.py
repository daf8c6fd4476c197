"""Calibration and conformal intervals for several targets."""

from typing import Self

import numpy as np
from torch import Tensor

from uq_lightning.core.settings import checked, storable
from uq_lightning.posthoc.regression import ConformalIntervals, VarianceScaling, widths_of
from uq_lightning.posthoc.step import once_fitted


@storable
class EachVarianceScaling(VarianceScaling):
    """`calibration=variance` for several targets: each has a `VarianceScaling` of its own."""

    @checked
    def __init__(self, each: tuple[VarianceScaling, ...] = ()) -> None:
        self.each = each

    def fit(self, residuals: np.ndarray, variance: np.ndarray, noise: np.ndarray) -> Self:  # type: ignore[override]
        self.each = tuple(VarianceScaling().fit(*own) for own in zip(residuals.T, variance.T, noise.T, strict=True))
        return self

    def mapped(self, column: str, values: np.ndarray) -> np.ndarray:
        return np.stack([step.mapped(column, own) for step, own in zip(self.each, values.T, strict=True)], 1)

    def calibrated(self, log_probs: Tensor) -> Tensor:
        pairs, scaled = log_probs.unflatten(1, (2, -1)), log_probs.new_empty(len(log_probs), 2, len(self.each))
        for number, step in enumerate(self.each):
            scaled[..., number] = step.calibrated(pairs[..., number])
        return scaled.flatten(1)

    def explain(self) -> str:
        return "Each target's variances are scaled to its residuals on the validation split."

    def fitted(self) -> dict[str, float]:
        return {
            f"{key}_{number}": value for number, step in enumerate(self.each) for key, value in step.fitted().items()
        }


@storable
class JointIntervals(ConformalIntervals):
    """`sets=intervals` for several targets: conformal intervals that all hold at once, with probability `coverage`.

    An image's score is its largest residual in standard deviations (Diquigiovanni et al. 2022).
    """

    def fit(self, residuals: np.ndarray, variance: np.ndarray, groups: np.ndarray) -> Self:  # type: ignore[override]
        largest = np.abs(residuals / widths_of(np.sqrt(variance))).max(1)
        return super().fit(largest, np.ones(len(largest)), groups)

    def apply(self, prediction: np.ndarray, variance: np.ndarray) -> np.ndarray:  # type: ignore[override]
        """The lower and upper ends `[N, targets, 2]`."""
        reach = once_fitted(self, self.reach) * widths_of(np.sqrt(variance))
        return np.stack([prediction - reach, prediction + reach], 2)

    def explain(self) -> str:
        return super().explain().replace("It holds the label", "An image's intervals all hold their labels at once")
