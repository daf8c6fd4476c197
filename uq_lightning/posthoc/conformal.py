"""Conformal prediction sets (Sadinle et al. 2019; Romano et al. 2020; Angelopoulos et al. 2021)."""

import math
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field
from torch import Tensor

from uq_lightning.core.errors import InputError
from uq_lightning.core.probabilities import log_probabilities
from uq_lightning.core.settings import NonNegative, OpenFraction, checked, storable
from uq_lightning.metrics.arrays import Array, as_array, as_groups, as_labels, as_logits, to_device_of
from uq_lightning.posthoc.ranks import conformal_quantile, nonconformity, one_per_patient, patients_needed
from uq_lightning.posthoc.step import Step, Target


@storable
class ConformalSets(Step):
    """Sets of classes that hold the label with probability at least `coverage`, for a random image of a new patient.

    A class is in the set when its score is at most the ⌈(n + 1) coverage⌉-th smallest of n patients' labels' scores.
    The patient must be like those fitted on.

    Args:
        score: `threshold` is −log p, and gives the smallest sets; some may be empty (Sadinle et al. 2019). `aps` is
            the probability of the likelier classes, without the random term of Romano et al. (2020). `raps` adds
            `penalty` for each rank past `free` (Angelopoulos et al. 2021).
        per_class: Meet the coverage for each label, and not only on average over them.

    Example:
        ```python
        log_probs = torch.tensor([[0.6, 0.3, 0.1]]).log().repeat(20, 1)
        step = uq.posthoc.ConformalSets(coverage=0.9).fit(log_probs, torch.arange(20) % 2)
        assert step.apply(log_probs)[0].tolist() == [True, True, False]
        ```
    """

    split = "calibration"
    writes = "sets"

    @checked
    def __init__(
        self,
        coverage: OpenFraction = 0.9,
        score: Literal["threshold", "aps", "raps"] = "threshold",
        per_class: bool = False,
        penalty: NonNegative = 0.01,
        free: Annotated[int, Field(ge=0)] = 1,
        thresholds: tuple[float, ...] = (),
    ) -> None:
        self.coverage, self.score, self.per_class = coverage, score, per_class
        self.penalty, self.free, self.thresholds = penalty, free, thresholds

    def fit(self, log_probs: Array, labels: Array, groups: Array | None = None) -> Self:
        """Fit on `[N, C]`. One random image of each patient counts, or with `per_class` one of each label."""
        scores = self._scores(log_probs)
        truth = as_labels(labels, scores)
        own, members = as_array(scores[np.arange(len(truth)), truth], "labels"), as_groups(groups, len(truth))

        def threshold(among: np.ndarray) -> float:
            return conformal_quantile(own[among][one_per_patient(members[among])], self.coverage)

        classes = range(scores.shape[1])
        if self.per_class:
            self.thresholds = tuple(threshold(truth == label) for label in classes)
        else:
            self.thresholds = (threshold(truth >= 0),) * len(classes)
        return self

    def apply(self, log_probs: Array) -> Tensor:
        """Whether each class is in each image's set: bool `[N, C]`."""
        scores = self._scores(log_probs)
        if len(self.thresholds) != scores.shape[1]:
            raise InputError(
                f"ConformalSets must be fitted, on {scores.shape[1]} classes, before it is applied to them."
            )
        return to_device_of(scores <= np.array(self.thresholds), log_probs)

    def _scores(self, log_probs: Array) -> np.ndarray:
        return nonconformity(log_probabilities(as_logits(log_probs)), self.score, self.penalty, self.free)

    def explain(self) -> str:
        whose = " for each class" if self.per_class else ""
        return (
            f"Prediction sets ({self.score}) hold the label with probability at least {self.coverage:.1%}"
            f"{whose}, on average over calibration splits, for independent images like those of the "
            "calibration split. That does not hold under a shift."
        )

    def fitted(self) -> dict[str, float]:
        return {"set_coverage": self.coverage}

    def targets(self) -> list[Target]:
        return [Target("set_coverage", "set_coverage_target_met", "coverage of the sets", self.coverage)]

    def warning(self) -> str | None:
        if not (count := self.thresholds.count(math.inf)):
            return None
        needed = patients_needed(1 - self.coverage)
        which = "every class" if count == len(self.thresholds) else f"{count} of the classes"
        return (
            f"Every prediction set holds {which}: a coverage of {self.coverage:.1%} takes {needed} calibration "
            f"patients{' of each class' if self.per_class else ''}."
        )
