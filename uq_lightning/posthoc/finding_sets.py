"""Conformal sets that bound the share of an image's findings that they miss."""

import math
from typing import Self

import numpy as np

from uq_lightning.core.settings import OpenFraction, checked, storable
from uq_lightning.posthoc.ranks import patients_needed
from uq_lightning.posthoc.step import Step, Target, once_fitted


@storable
class FindingSets(Step):
    """Sets of findings that miss at most the share `missed` of an image's findings, on average.

    That is for a random image with a finding, of a new patient who has one. A set holds the findings whose log-odds
    reach the highest threshold at which (Σ of n patients' mean shares missed + 1) / (n + 1) ≤ `missed`: the conformal
    risk control of Angelopoulos et al. (2024). One rare finding may be missed more often. A finding that is
    likelier than not is always in the set, so a very good model misses fewer than it may.

    Example:
        ```python
        labels = np.random.default_rng(0).integers(2, size=(200, 3))
        log_odds = 2 * labels - 1 + np.random.default_rng(1).normal(size=(200, 3))
        sets = uq.posthoc.FindingSets(missed=0.1).fit(log_odds, labels).apply(log_odds)
        assert 0.85 < sets[labels == 1].mean() < 0.95
        ```
    """

    split = "calibration"
    writes = "sets"

    @checked
    def __init__(self, missed: OpenFraction = 0.1, threshold: float | None = None, patients: int = 0) -> None:
        self.missed, self.threshold, self.patients = missed, threshold, patients

    def fit(self, log_odds: np.ndarray, labels: np.ndarray, groups: np.ndarray | None = None) -> Self:
        present = np.asarray(labels) == 1
        rows = present.any(1)
        members = np.unique(np.flatnonzero(rows) if groups is None else groups[rows], return_inverse=True)[1]
        images = np.bincount(members)
        # What each finding adds to its patient's loss when it is missed.
        shares = (1 / (present[rows].sum(1) * images[members])).repeat(present[rows].sum(1))
        scores = np.asarray(log_odds)[present]
        order = scores.argsort()
        lost_below = shares[order].cumsum() - shares[order]
        allowed = scores[order][lost_below + 1 <= self.missed * (len(images) + 1) + 1e-9]
        self.threshold, self.patients = min(float(allowed.max(initial=-math.inf)), 0.0), len(images)
        return self

    def apply(self, log_odds: np.ndarray) -> np.ndarray:
        """Whether each finding is in each image's set: bool `[N, K]`."""
        return np.asarray(log_odds) >= once_fitted(self, self.threshold)

    def explain(self) -> str:
        return (
            f"A set misses at most {self.missed:.0%} of an image's findings, on average over calibration splits and "
            f"over patients like the {self.patients:,} with a finding that it was fitted on. A rare finding may be "
            "missed more often, and none of this holds under a shift."
        )

    def targets(self) -> list[Target]:
        return [Target("set_missed", "set_missed_target_met", "share of findings missed", self.missed, is_least=False)]

    def warning(self) -> str | None:
        if self.threshold != -math.inf:
            return None
        needed = patients_needed(self.missed)
        return f"Every set holds every finding: missing {self.missed:.0%} takes {needed} calibration patients with one."
