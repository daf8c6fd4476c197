"""Rules that say which images a person should see."""

import math
from typing import Literal, Self

import numpy as np
import pandas as pd

from uq_lightning.core.settings import Count, Fraction, OpenFraction, checked, storable
from uq_lightning.metrics.arrays import Array, as_array, as_columns, as_groups
from uq_lightning.metrics.intervals import proportion_upper_bound
from uq_lightning.posthoc.ranks import one_per_patient
from uq_lightning.posthoc.step import Step, Target, once_fitted


class _Threshold(Step):
    """Refers an image whose uncertainty is at or above a fitted threshold."""

    split = "calibration"
    writes = "refer"
    for_each_finding = True
    threshold: float | None

    def apply(self, uncertainty: Array) -> np.ndarray:
        """Whether to refer each image: bool `[N]`."""
        return as_array(uncertainty, "uncertainty") >= once_fitted(self, self.threshold)

    def fitted(self) -> dict[str, float]:
        return {} if self.threshold is None or math.isinf(self.threshold) else {"referral_threshold": self.threshold}


@storable
class ReferByRate(_Threshold):
    """Refer the most uncertain `rate` of images, or as near to it as ties allow (Leibig et al. 2017).

    The rate is of whatever is referred. An image with several findings is referred for any one of them, and under a
    screening rule a patient for any one image, so it is then their most uncertain ones that count.

    Example:
        ```python
        rule = uq.posthoc.ReferByRate(0.2).fit(np.arange(10) / 10)
        assert rule.apply([0.7, 0.8]).tolist() == [False, True]
        ```
    """

    needs_labels = False
    one_fit_for_all_findings = True

    @checked
    def __init__(
        self,
        rate: Fraction = 0.2,
        threshold: float | None = None,
        achieved: float | None = None,
        unit: Literal["images", "patients"] = "images",
    ) -> None:
        self.rate, self.threshold, self.achieved, self.unit = rate, threshold, achieved, unit

    def fit(self, uncertainty: Array, examination: Array | None = None) -> Self:
        """Set the threshold. Given each image's `examination`, the rate is of examinations with a referred image."""
        scores, self.unit = as_array(uncertainty, "uncertainty"), "images" if examination is None else "patients"
        if examination is not None:
            scores = pd.Series(scores).groupby(as_groups(examination, len(scores))).max().to_numpy()
        values, counts = np.unique(scores, return_counts=True)
        # Halfway between neighbours, so that rounding cannot carry one of these images across.
        between = np.maximum((values[:-1] + values[1:]) / 2, np.nextafter(values[:-1], np.inf))
        thresholds = np.r_[-np.inf, between, np.inf]
        rates = 1 - np.r_[0, counts.cumsum()] / counts.sum()
        nearest = np.abs(rates - self.rate).argmin()
        self.threshold, self.achieved = float(thresholds[nearest]), float(rates[nearest])
        return self

    def explain(self) -> str:
        return (
            f"An image is referred when its uncertainty is {self.threshold:.3g} or more. That referred "
            f"{self.achieved:.0%} of the calibration split's {self.unit}, where {self.rate:.0%} was asked for."
        )

    def warning(self) -> str | None:
        if self.achieved is not None and abs(self.achieved - self.rate) > 0.05:
            return f"Too few calibration {self.unit} differ in uncertainty to meet the referral rate. {self.explain()}"
        return None


@storable
class ReferByErrorBound(_Threshold):
    """Refer the fewest images such that the error among the rest is at most `error`, with probability `confidence`.

    Up to `candidates` thresholds are tried, at ranks that depend only on the number of examples. Each gets a
    Clopper-Pearson bound at an equal share of 1 − confidence. If none passes, every image is referred. This is the
    selection with guaranteed risk of Geifman and El-Yaniv (2017), on a fixed grid.

    Example:
        ```python
        uncertainty = np.arange(400) / 400
        rule = uq.posthoc.ReferByErrorBound(error=0.05).fit(uncertainty, errors=uncertainty > 0.8)
        assert rule.apply([0.5, 0.9]).tolist() == [False, True]
        ```
    """

    @checked
    def __init__(
        self,
        error: OpenFraction = 0.05,
        confidence: OpenFraction = 0.95,
        candidates: Count = 10,
        threshold: float | None = None,
        examples: int = 0,
        best_bound: float = 1.0,
    ) -> None:
        self.error, self.confidence, self.candidates = error, confidence, candidates
        self.threshold, self.examples, self.best_bound = threshold, examples, best_bound

    @property
    def supported(self) -> bool:
        return self.best_bound <= self.error

    def fit(self, uncertainty: Array, errors: Array, groups: Array | None = None) -> Self:
        """Set the threshold on one random image of each patient, since the bound needs independent examples."""
        scores, wrong = as_columns(uncertainty=uncertainty, errors=errors)
        chosen = one_per_patient(as_groups(groups, len(scores)))
        order = chosen[scores[chosen].argsort()]
        scores, mistakes = scores[order], np.r_[0, (wrong[order] != 0).cumsum()]

        # Fewer kept images than this could not pass even without a mistake, so no confidence is spent on them.
        fewest = min(self._needed, len(scores))
        ranks = np.unique(np.linspace(len(scores), fewest, self.candidates).round().astype(int))
        thresholds = np.r_[scores, np.inf][ranks]
        kept = np.searchsorted(scores, thresholds, side="left")
        bounds = proportion_upper_bound(mistakes[kept], kept, (1 - self.confidence) / len(ranks))
        self.examples, self.best_bound = len(scores), float(bounds.min())
        self.threshold = float(thresholds[bounds <= self.error].max(initial=-np.inf))
        return self

    @property
    def _needed(self) -> int:
        return math.ceil(math.log((1 - self.confidence) / self.candidates) / math.log1p(-self.error))

    def explain(self) -> str:
        if not self.supported:
            return (
                f"The data cannot support an error of at most {self.error:.1%} with {self.confidence:.0%} confidence, "
                f"so every image is referred. The best bound on {self.examples} independent calibration images was "
                f"{self.best_bound:.1%}; the one asked for takes about {self._needed} of them even without a mistake."
            )
        return (
            f"An image is referred when its uncertainty is {self.threshold:.3g} or more. With {self.confidence:.0%} "
            f"confidence, the error among the rest is at most {self.error:.1%}, for independent images like "
            f"the {self.examples} of the calibration split."
        )

    def targets(self) -> list[Target]:
        return [Target("error_kept", "error_target_met", "error among the images kept", self.error, is_least=False)]

    def warning(self) -> str | None:
        return None if self.supported else self.explain()
