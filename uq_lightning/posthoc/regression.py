"""Calibrating a regressor's variance, and intervals that scale with it."""

import math
from typing import Self

import numpy as np
import torch
from torch import Tensor

from uq_lightning.core.settings import NonNegative, OpenFraction, Positive, checked, storable
from uq_lightning.metrics.arrays import Array, as_array, as_columns, as_groups
from uq_lightning.posthoc.ranks import conformal_quantile, one_per_patient, patients_needed
from uq_lightning.posthoc.step import Step, Target, once_fitted


@storable
class VarianceScaling(Step):
    """Multiplies every variance by the likeliest factor, the mean of residual² / variance (Levi et al. 2022).

    For a network that gives no variance of its own, it fits one that is `added` for all images.

    Example:
        ```python
        assert uq.posthoc.VarianceScaling().fit(residuals=[2.0, -2.0], variance=[1.0, 1.0]).factor == 4
        ```
    """

    split = "val"
    group = "calibration"
    maps = ("noise", "spread")

    @checked
    def __init__(self, factor: Positive = 1.0, added: NonNegative = 0.0) -> None:
        self.factor, self.added = factor, added

    def fit(self, residuals: Array, variance: Array, noise: Array | None = None) -> Self:
        """Fit on held-out residuals. `noise` is the network's own part of `variance`, where draws add to that."""
        errors, variances = as_columns(residuals=residuals, variance=variance)
        self.factor, self.added = 1.0, 0.0
        if (variances if noise is None else as_array(noise, "noise")).any():
            self.factor = float(np.mean(errors**2 / variances)) or 1.0
        else:  # draws that spread too widely still leave a tenth of the error to it
            self.added = float(max(np.mean(errors**2 - variances), np.mean(errors**2) / 10))
        return self

    def apply(self, variance: Array) -> np.ndarray:
        return self.factor * as_array(variance, "variance") + self.added

    def mapped(self, column: str, values: np.ndarray) -> np.ndarray:
        return self.apply(values) if column == "noise" else self.factor * values

    def calibrated(self, log_probs: Tensor) -> Tensor:
        mean, log_variance = log_probs.unbind(1)
        added = log_variance.new_tensor(self.added).log()
        return torch.stack([mean, torch.logaddexp(log_variance + math.log(self.factor), added)], 1)

    def explain(self) -> str:
        if self.added:
            return f"The network gives no variance, so one of {self.added:.3g} was fitted on the validation split."
        return f"Variances are multiplied by {self.factor:.3g}, which was fitted on the validation split."

    def fitted(self) -> dict[str, float]:
        return {"added_variance": self.added} if self.added else {"variance_factor": self.factor}


@storable
class ConformalIntervals(Step):
    """Prediction ± q standard deviations, which holds the label with probability at least `coverage`.

    That is for a random image of a new patient. q is the ⌈(n + 1) coverage⌉-th smallest of n patients' residuals, in
    standard deviations (Papadopoulos et al. 2008).

    Example:
        ```python
        step = uq.posthoc.ConformalIntervals(coverage=0.9).fit(residuals=np.arange(1, 20), uncertainty=np.ones(19))
        assert step.apply(prediction=[100], uncertainty=[0.5]).round(3).tolist() == [[91, 109]]
        ```
    """

    split = "calibration"
    writes = "intervals"

    @checked
    def __init__(self, coverage: OpenFraction = 0.9, reach: float | None = None) -> None:
        self.coverage, self.reach = coverage, reach

    def fit(self, residuals: Array, uncertainty: Array, groups: Array | None = None) -> Self:
        errors, deviations = as_columns(residuals=residuals, uncertainty=uncertainty)
        members = as_groups(groups, len(errors))
        reach = conformal_quantile(np.abs(errors / widths_of(deviations))[one_per_patient(members)], self.coverage)
        self.reach = reach * (1 + 1e-9)  # or rounding could leave out every label that ties with it
        return self

    def apply(self, prediction: Array, uncertainty: Array) -> np.ndarray:
        """The lower and upper ends `[N, 2]` of each image's interval."""
        centres, deviations = as_columns(prediction=prediction, uncertainty=uncertainty)
        return centres[:, None] + once_fitted(self, self.reach) * widths_of(deviations)[:, None] * [-1, 1]

    def explain(self) -> str:
        return (
            f"An interval reaches {self.reach:.3g} standard deviations each way. It holds the label with probability "
            f"at least {self.coverage:.1%}, on average over calibration splits, for independent images like "
            "those of the calibration split. That does not hold under a shift, nor for each value of the label."
        )

    def fitted(self) -> dict[str, float]:
        return {"interval_coverage": self.coverage}

    def targets(self) -> list[Target]:
        return [Target("interval_coverage", "interval_target_met", "coverage of the intervals", self.coverage)]

    def warning(self) -> str | None:
        if self.reach != math.inf:
            return None
        needed = patients_needed(1 - self.coverage)
        return f"Every interval is infinite: a coverage of {self.coverage:.1%} takes {needed} calibration patients."


def widths_of(deviations: np.ndarray) -> np.ndarray:
    """The scale of each conformal interval: its standard deviation, or 1 for a network that gives none."""
    return np.where(deviations > 0, deviations, 1.0)
