"""A threshold for a chosen sensitivity or specificity."""

import bisect
import math
from typing import Literal, Self

import numpy as np
from scipy.special import bdtr, expit

from uq_lightning.core.settings import OpenFraction, checked, storable
from uq_lightning.metrics.arrays import Array, as_array, as_columns, as_groups
from uq_lightning.patients.decisions import log_odds_of
from uq_lightning.posthoc.ranks import one_per_patient, patients_needed
from uq_lightning.posthoc.step import once_fitted


@storable
class OperatingPoint:
    """A threshold at the k-th lowest score of n diseased patients. The share missed is Beta(k, n − k + 1).

    For a sensitivity s on average, k = ⌊(n + 1)(1 − s)⌋. With a `confidence`, k is the largest for which
    P(Binomial(n, 1 − s) < k) ≤ 1 − confidence (Tong et al. 2018). A specificity is the same from the other end, on the
    healthy. Where there are too few for any k, everyone is positive, or for a specificity no one is.

    Example:
        ```python
        scores, diseased = np.linspace(0, 1, 40), np.arange(40) > 20
        point = uq.posthoc.OperatingPoint("sensitivity", level=0.9).fit(scores, diseased)
        assert point.apply(scores)[diseased].sum() == 18
        ```
    """

    @checked
    def __init__(
        self,
        figure: Literal["sensitivity", "specificity"] = "sensitivity",
        level: OpenFraction = 0.9,
        confidence: OpenFraction | None = None,
        threshold: float | None = None,
        examples: int = 0,
    ) -> None:
        self.figure, self.level, self.confidence = figure, level, confidence
        self.threshold, self.examples = threshold, examples

    def fit(self, scores: Array, diseased: Array, groups: Array | None = None, *, interpolate: bool = False) -> Self:
        """Set the threshold on one random image of each patient, since the guarantee needs independent examples.

        Args:
            interpolate: For probabilities, and a level on average: go the part of the way to the next score, in
                log-odds, that k was rounded down by. The level is then a close estimate, and no guarantee.
        """
        values, truth = as_columns(scores=scores, diseased=diseased)
        members = as_groups(groups, len(values))
        among = (truth != 0) == (self.figure == "sensitivity")
        ordered = np.sort(values[among][one_per_patient(members[among])])
        self.examples, rank = len(ordered), self._rank(len(ordered))
        inwards = ordered if self.figure == "sensitivity" else ordered[::-1]
        score = inwards[rank - 1] if rank else math.nan
        if interpolate and self.confidence is None and 0 < rank < len(ordered):
            part, ends = (len(ordered) + 1) * (1 - self.level) - rank, inwards[rank - 1 : rank + 1]
            score = np.clip(expit(log_odds_of(ends) @ [1 - part, part]), ends.min(), ends.max())
        if self.figure == "sensitivity":
            self.threshold = float(score) if rank else -math.inf
        else:
            self.threshold = float(np.nextafter(score, math.inf)) if rank else math.inf
        return self

    def _rank(self, count: int) -> int:
        if self.confidence is None:
            return math.floor((count + 1) * (1 - self.level) + 1e-9)
        return int((bdtr(np.arange(count), count, 1 - self.level) <= 1 - self.confidence).sum())

    def apply(self, scores: Array) -> np.ndarray:
        """Whether each score is positive: bool `[N]`."""
        return as_array(scores, "scores") >= once_fitted(self, self.threshold)

    @property
    def is_supported(self) -> bool:
        return self.threshold is not None and math.isfinite(self.threshold)

    @property
    def needed(self) -> int:
        """The fewest diseased patients, or for a specificity healthy ones, that give a threshold."""
        if self.confidence is None:
            return patients_needed(1 - self.level)
        return math.ceil(math.log1p(-self.confidence) / math.log(self.level) - 1e-9)

    @property
    def advised(self) -> int:
        """The fewest such patients with whom the threshold does not rest on the most extreme score alone."""
        counts = range(self.needed, 3 * self.needed + 3)
        return counts[bisect.bisect_left(counts, 2, key=self._rank)]

    @property
    def aim(self) -> str:
        manner = "on average" if self.confidence is None else f"with {100 * self.confidence:g}% confidence"
        return f"a {self.figure} of at least {100 * self.level:g}% {manner}"
