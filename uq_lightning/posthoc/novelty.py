"""Flagging images that are unlike a flow's training data."""

import math
from typing import Self

import numpy as np

from uq_lightning.core.settings import OpenFraction, checked, storable
from uq_lightning.metrics.arrays import Array, as_array, as_groups
from uq_lightning.posthoc.ranks import conformal_quantile, one_per_patient, patients_needed
from uq_lightning.posthoc.step import Step, once_fitted


@storable
class Novelty(Step):
    """Novelty is |bits/dim − its usual mean|: a flow finds some strange images too likely (Nalisnick et al. 2019).

    Example:
        ```python
        step = uq.posthoc.Novelty().fit([2.0, 4.0])
        assert step.apply([1.0, 3.0, 5.0]).tolist() == [2, 0, 2]
        ```
    """

    split = "val"
    writes = "novelty"
    needs_labels = False

    @checked
    def __init__(self, centre: float | None = None) -> None:
        self.centre = centre

    def fit(self, bits_per_dim: Array) -> Self:
        self.centre = float(as_array(bits_per_dim, "bits_per_dim").mean())
        return self

    def apply(self, bits_per_dim: Array) -> np.ndarray:
        return np.abs(as_array(bits_per_dim, "bits_per_dim") - once_fitted(self, self.centre))

    def explain(self) -> str:
        return f"Novelty is an image's distance from {self.centre:.3f} bits/dim, the validation split's mean."


@storable
class FlagByFalseAlarms(Step):
    """Flag novelty above the ⌈(n + 1)(1 − rate)⌉-th smallest of n familiar patients (Bates et al. 2023).

    A random image of a new familiar patient is then flagged with probability at most `rate`. With too few patients
    for that, the threshold is their highest novelty, and the probability is 1 / (n + 1).

    Example:
        ```python
        rule = uq.posthoc.FlagByFalseAlarms(0.05).fit(np.arange(80.0), groups=np.arange(80) // 4)
        assert rule.apply([70.0, 80.0]).tolist() == [False, True]
        ```
    """

    split = "calibration"
    writes = "refer"
    needs_labels = False

    @checked
    def __init__(self, rate: OpenFraction = 0.05, threshold: float | None = None, patients: int | None = None) -> None:
        self.rate, self.threshold, self.patients = rate, threshold, patients

    def fit(self, novelty: Array, groups: Array | None = None) -> Self:
        """Set the threshold on one random image of each patient, since the bound needs independent examples."""
        scores = as_array(novelty, "novelty")
        scores = scores[one_per_patient(as_groups(groups, len(scores)))]
        self.threshold = min(conformal_quantile(scores, 1 - self.rate), float(scores.max()))
        self.patients = len(scores)
        return self

    def apply(self, novelty: Array) -> np.ndarray:
        return as_array(novelty, "novelty") > once_fitted(self, self.threshold)

    def explain(self) -> str:
        return self.warning() or (
            f"An image is flagged when its novelty is above {self.threshold:.3g}, fitted on the calibration split for "
            f"a false-alarm rate of {self.rate:.1%}, for independent images like those."
        )

    def fitted(self) -> dict[str, float]:
        return {} if self.threshold is None or math.isinf(self.threshold) else {"novelty_threshold": self.threshold}

    def warning(self) -> str | None:
        needed = patients_needed(self.rate)
        if self.threshold == math.inf:  # as a model file may hold it
            outcome = "No image is ever flagged"
        elif self.patients and self.patients < needed:
            outcome = f"Expect false alarms for {1 / (self.patients + 1):.0%} of familiar patients"
        else:
            return None
        return (
            f"{outcome}: a rate of {self.rate:.1%} needs {needed} calibration patients, or as many images where no "
            "patients are named."
        )
