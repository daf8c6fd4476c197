"""Discrimination: AUROC, average precision and kappa. A bootstrap runs them too often for scikit-learn's."""

import numpy as np

from uq_lightning.core.errors import UndefinedError
from uq_lightning.metrics.arrays import Array, as_columns


def area_under_roc(scores: Array, positive: Array, weights: np.ndarray | None = None) -> float:
    """The chance that a positive image scores above a negative one, with ties counting half. All are `[N]`.

    That is the area under the ROC curve (Hanley and McNeil 1982).

    Example:
        ```python
        assert uq.metrics.area_under_roc([0.1, 0.6, 0.5, 0.9], [0, 0, 1, 1]) == 0.75
        ```
    """
    positives, negatives = _by_score(scores, positive, weights)
    return float(negatives @ (positives.cumsum() - positives / 2) / (positives.sum() * negatives.sum()))


def average_precision(scores: Array, positive: Array) -> float:
    """The area under the precision-recall curve, as a sum of steps."""
    positives, negatives = _by_score(scores, positive)
    return float(positives @ (positives.cumsum() / (positives + negatives).cumsum()) / positives.sum())


def false_positive_rate(scores: Array, positive: Array) -> float:
    """FPR@95: the share of negatives at or above the highest threshold that finds 95% of the positives."""
    positives, negatives = _by_score(scores, positive)
    return float(negatives.cumsum()[np.argmax(positives.cumsum() / positives.sum() >= 0.95)] / negatives.sum())


def _by_score(scores: Array, positive: Array, weights: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The positives and the negatives at each distinct score, from the highest down."""
    values, truth = as_columns(scores=scores, positive=positive)
    ranks = np.unique(-values, return_inverse=True)[1]
    weight = 1 if weights is None else weights
    positives, negatives = np.bincount(ranks, (truth != 0) * weight), np.bincount(ranks, (truth == 0) * weight)
    if not (positives.any() and negatives.any()):
        raise UndefinedError("it needs both positive and negative images")
    return positives, negatives


def quadratic_kappa(predicted: Array, labels: Array) -> float:
    """Cohen's (1968) kappa for grades `[N]`: 1 − (mean squared difference) / (the same for independent grades).

    Example:
        ```python
        assert round(uq.metrics.quadratic_kappa([0, 1, 1], [0, 1, 2]), 3) == 0.667
        ```
    """
    first, second = as_columns(predicted=predicted, labels=labels)
    by_chance = first.var() + second.var() + (first.mean() - second.mean()) ** 2
    if by_chance == 0:
        raise UndefinedError("every label and prediction is the same grade")
    return float(1 - np.mean((first - second) ** 2) / by_chance)
