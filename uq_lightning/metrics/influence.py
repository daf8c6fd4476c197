"""Metrics with their influence functions (Hampel 1974), from which confidence intervals follow without resampling."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from uq_lightning.core.errors import UndefinedError
from uq_lightning.metrics.arrays import as_columns
from uq_lightning.metrics.discrimination import area_under_roc, average_precision, quadratic_kappa
from uq_lightning.metrics.patients import effective_patients, patient_codes
from uq_lightning.metrics.referral import selective_risks


@dataclass(frozen=True)
class Linearised:
    """A metric's value with its influence function: to first order, how it depends on each image.

    Attributes:
        influence: `[N]`, the derivative of the metric in the logarithm of each image's weight.
        shares: `[K, N]`, each image's share of each sample that the metric rests on. An AUC has two: the classes.
        surprise: A floor on the variance, for rare outcomes that a sample may lack by chance: the sum of their
            squared effects. Divided by the squared number of patients, it is the variance that they would add.
    """

    value: float
    influence: np.ndarray
    shares: np.ndarray
    surprise: float = 0.0

    @classmethod
    def mean(cls, metrics: Sequence[Self]) -> Self:
        """The mean of one metric over several models, on the same images."""
        value, influence = np.mean([each.value for each in metrics]), np.mean([each.influence for each in metrics], 0)
        return cls(float(value), influence, metrics[0].shares, metrics[0].surprise)

    def __sub__(self, other: Self) -> Self:
        return replace(self, value=self.value - other.value, influence=self.influence - other.influence)

    def variances(self, groups: np.ndarray) -> np.ndarray:
        """Each patient's part in the variance over samples of patients.

        Patients lie nearer their own mean than the true one, which is allowed for as by Bell and McCaffrey (2002).
        """
        members = patient_codes(groups)
        leverage = np.max([(each > 0) * np.bincount(members, each)[members] for each in self.shares], 0)
        return np.bincount(members, self.influence / np.sqrt((1 - leverage).clip(min=1e-9))) ** 2

    def patients(self, groups: np.ndarray) -> float:
        """The effective sample size, in patients, of the smallest sample."""
        return min(effective_patients(groups, each) for each in self.shares)


def mean_over_findings(metrics: Sequence[Linearised]) -> Linearised:
    """The macro average of a metric over findings. Its effective sample size is the rarest finding's."""
    # A surprise weighs less among the many images of a common finding than among the rarest one's.
    sizes = np.array([each.patients(np.arange(len(each.influence))) for each in metrics])
    surprise = metrics[0].surprise * np.square(sizes.min() / sizes / len(metrics)).sum()
    shares = np.concatenate([each.shares for each in metrics])
    return replace(Linearised.mean(metrics), shares=shares, surprise=float(surprise))


def of_mean(values: np.ndarray) -> Linearised:
    """The mean of a value `[N]` for each image, such as its loss, with its influence function."""
    if not np.isfinite(values).all():
        raise UndefinedError("it is not finite")
    shares = np.full(len(values), 1 / len(values))
    return Linearised(float(values.mean()), shares * (values - values.mean()), shares[None])


def of_proportion(hits: np.ndarray, among: np.ndarray | None = None) -> Linearised:
    """The share of hits, among all images or those under a mask, with its influence function.

    Its surprise is two patients, one with each outcome (Bonett and Price 2012).
    """
    among = np.ones(len(hits), bool) if among is None else among
    if not among.any():
        raise UndefinedError("there are no such images")
    shares, value = among / among.sum(), float(hits[among].mean())
    return Linearised(value, shares * (hits - value), shares[None], surprise=2.0)


def of_auc(scores: np.ndarray, positive: np.ndarray, weights: np.ndarray | None = None) -> Linearised:
    """AUROC. An image's influence is the share of the other class that it outranks (DeLong et al. 1988).

    Its surprise is a patient who scores like the other class, and so is ranked wrongly against a uniform share of it.
    """
    value = area_under_roc(scores, positive, weights)
    values, truth = as_columns(scores=scores, positive=positive)
    ranks = patient_codes(values)
    shares = np.stack([truth != 0, truth == 0]) * (1.0 if weights is None else weights)
    shares = shares / shares.sum(1, keepdims=True)
    masses = np.stack([np.bincount(ranks, each) for each in shares])
    positives_below, negatives_below = (masses.cumsum(1) - masses / 2)[:, ranks]
    influence = shares[0] * (negatives_below - value) + shares[1] * (1 - positives_below - value)
    return Linearised(value, influence, shares, surprise=1 / 3)


def of_average_precision(scores: np.ndarray, positive: np.ndarray) -> Linearised:
    """Average precision. A positive adds its own precision, and any image moves that of the positives below it.

    Its surprise is a patient with the finding who is ranked last, and so loses the whole of their share.
    """
    value = average_precision(scores, positive)
    values, truth = as_columns(scores=scores, positive=positive)
    ranks, present = patient_codes(-values), truth != 0
    positives, called = np.bincount(ranks, present), np.bincount(ranks).cumsum()
    precision = positives.cumsum() / called

    def from_image_down(each: np.ndarray) -> np.ndarray:
        return (positives * each / called)[::-1].cumsum()[::-1][ranks]

    moves = np.where(present, precision[ranks] - value + from_image_down(1 - precision), -from_image_down(precision))
    shares = np.stack([present / present.sum(), ~present / (~present).sum()])
    return Linearised(value, moves / present.sum(), shares, surprise=1.0)


# The metrics of how scores rank two classes.
OF_A_RANKING: dict[Callable[..., float], Callable[..., Linearised]] = {
    area_under_roc: of_auc,
    average_precision: of_average_precision,
}


def of_kappa(predicted: np.ndarray, labels: np.ndarray) -> Linearised:
    """Quadratic kappa of grades `[N]`, with its influence function."""
    value = quadratic_kappa(predicted, labels)
    first, second = as_columns(predicted=predicted, labels=labels)
    # Each image's squared difference from a random image's other grade. By chance it is in two pairs, not one.
    by_chance = (first - second.mean()) ** 2 + second.var() + (second - first.mean()) ** 2 + first.var()
    expected, shares = by_chance.mean() / 2, np.full(len(first), 1 / len(first))
    influence = shares * ((1 - value) * (by_chance - expected) - (first - second) ** 2) / expected
    return Linearised(value, influence, shares[None])


def of_risk_coverage(uncertainty: np.ndarray, errors: np.ndarray) -> Linearised:
    """The risk-coverage area. An image adds a point to the curve, and moves all the points after it.

    Its surprise is one patient's confident mistake.
    """
    scores, wrong = as_columns(uncertainty=uncertainty, errors=errors)
    _, tie, sizes = np.unique(scores, return_inverse=True, return_counts=True)
    kept, tie_at = np.arange(1, len(scores) + 1), np.arange(len(sizes)).repeat(sizes)
    risks = selective_risks(scores, wrong)

    def at_image(values: np.ndarray) -> np.ndarray:
        return (np.bincount(tie_at, values) / sizes)[tie]

    def from_image_on(values: np.ndarray) -> np.ndarray:
        return at_image(values[::-1].cumsum()[::-1])

    moves = at_image(risks) - risks.mean() + wrong * from_image_on(1 / kept) - from_image_on(risks / kept)
    shares = np.full(len(scores), 1 / len(scores))
    return Linearised(float(risks.mean()), shares * moves, shares[None], surprise=1.0)
