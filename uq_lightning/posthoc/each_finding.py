"""A classifier's step for each finding by itself, and sets that bound the share of findings missed."""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from uq_lightning.core.errors import InputError
from uq_lightning.core.settings import OpenFraction, checked, storable
from uq_lightning.data.classes import Classes
from uq_lightning.detections import Detections
from uq_lightning.posthoc.screening import ScreeningRule
from uq_lightning.posthoc.step import Step
from uq_lightning.predictions import Predictions

PRESENCE = Classes(("absent", "present"))


@storable
class EachFinding(Step[Detections]):
    """One copy of `step` for each finding, fitted on the images whose label for it is not masked."""

    kind = "multilabel"

    def __init__(self, step: Step[Predictions], copies: dict[str, Step[Predictions]] | None = None) -> None:
        if isinstance(step, ScreeningRule) and (step.onset is not None or step.positive):
            raise InputError("Each finding is its own disease, so leave out screening.onset and screening.positive.")
        self.step, self.copies = step, copies or {}
        self.split, self.needs_labels = step.split, step.needs_labels  # type: ignore[misc]

    def precede(self, steps: Sequence[Step[Any]]) -> None:
        self.step.precede(steps)

    def learn(self, predictions: Detections, *altered: Detections) -> None:
        if self.step.one_fit_for_all_findings:
            shared: Step[Any] = copy.copy(self.step)
            shared.learn(predictions)
            self.copies = dict.fromkeys(predictions.names, shared)
            return
        self.copies = {name: copy.deepcopy(self.step) for name in predictions.names}
        for number, (name, step) in enumerate(self.copies.items()):
            record = predictions.finding(number)
            if isinstance(step, ScreeningRule):
                step.for_classes(PRESENCE).disease = name
            step.learn(record.select(record.known_labels >= 0) if step.needs_labels else record)

    def revise(self, predictions: Detections) -> Detections:
        # A masked label counts as absent in a table's `has_disease`. No figure or file takes that from it.
        labels = None if predictions.labels is None else predictions.labels.clip(min=0)
        plain = replace(predictions, labels=labels)
        each = [step.revise(plain.finding(number)) for number, step in enumerate(self.copies.values())]
        warnings = tuple(dict.fromkeys((*predictions.warnings, *(text for record in each for text in record.warnings))))
        if self.step.writes == "log_probs":
            log_odds = np.column_stack([np.diff(record.log_probs)[:, 0] for record in each])
            one_pass = np.column_stack([np.diff(record.one_pass)[:, 0] for record in each])
            return replace(predictions, log_odds=log_odds, one_pass=one_pass)
        if self.step.writes == "refer":
            doubted = np.column_stack([np.asarray(record.refer) for record in each])
            return replace(predictions, doubted=doubted, refer=doubted.sum(1) > 0)
        tables = {name: pd.DataFrame(record.screening) for name, record in zip(self.copies, each, strict=True)}
        return replace(predictions, screening=tables, warnings=warnings)

    def calibrated(self, log_probs: Tensor) -> Tensor:
        pairs = torch.stack([torch.zeros_like(log_probs), log_probs], 2).log_softmax(2).unbind(1)
        return torch.cat(
            [step.calibrated(pair).diff() for step, pair in zip(self.copies.values(), pairs, strict=True)], 1
        )

    def explain(self) -> str:
        return self._by_finding({name: step.explain() for name, step in self.copies.items()})

    def fitted(self) -> dict[str, float]:
        return {f"{name}/{key}": value for name, step in self.copies.items() for key, value in step.fitted().items()}

    def warning(self) -> str | None:
        return self._by_finding({name: step.warning() or "" for name, step in self.copies.items()}) or None

    @staticmethod
    def _by_finding(texts: dict[str, str]) -> str:
        if len(set(texts.values())) == 1 < len(texts):
            return next(iter(texts.values()))
        return " ".join(f"{name}: {text}" for name, text in texts.items() if text)


@storable
class FindingSets(Step[Detections]):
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
    kind = "multilabel"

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
        if self.threshold is None:
            raise InputError("FindingSets must be fitted before it is applied.")
        return np.asarray(log_odds) >= self.threshold

    def explain(self) -> str:
        return (
            f"A set misses at most {self.missed:.0%} of an image's findings, on average over calibration splits and "
            f"over patients like the {self.patients:,} with a finding that it was fitted on. A rare finding may be "
            "missed more often, and none of this holds under a shift."
        )

    def warning(self) -> str | None:
        if self.threshold != -math.inf:
            return None
        needed = math.ceil(1 / self.missed - 1 - 1e-9)
        return f"Every set holds every finding: missing {self.missed:.0%} takes {needed} calibration patients with one."
