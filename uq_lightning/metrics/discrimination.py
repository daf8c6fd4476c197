"""How well classes are told apart. These run thousands of times in a bootstrap, hence not through scikit-learn."""

import numpy as np

from uq_lightning.errors import UndefinedError
from uq_lightning.metrics.arrays import Array, as_columns


def area_under_roc(scores: Array, positive: Array, weights: np.ndarray | None = None) -> float:
    """The chance that a positive image scores above a negative one, with ties counting half. All are `[N]`."""
    values, truth = as_columns(scores=scores, positive=positive)
    ranks = np.unique(values, return_inverse=True)[1]
    weight = 1 if weights is None else weights
    positives, negatives = np.bincount(ranks, (truth != 0) * weight), np.bincount(ranks, (truth == 0) * weight)
    if not (positives.any() and negatives.any()):
        raise UndefinedError("it needs both positive and negative images")
    return float(positives @ (negatives.cumsum() - negatives / 2) / (positives.sum() * negatives.sum()))


def quadratic_kappa(predicted: Array, labels: Array) -> float:
    """Cohen's kappa for grades `[N]`: 1 − (mean squared difference) / (the same for independent grades)."""
    first, second = as_columns(predicted=predicted, labels=labels)
    by_chance = first.var() + second.var() + (first.mean() - second.mean()) ** 2
    if by_chance == 0:
        raise UndefinedError("every label and prediction is the same grade")
    return float(1 - np.mean((first - second) ** 2) / by_chance)
