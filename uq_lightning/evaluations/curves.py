"""Curves that several Evaluations draw."""

from collections.abc import Callable

import numpy as np

from uq_lightning.core.errors import UndefinedError
from uq_lightning.core.record import Record
from uq_lightning.evaluations.section import Lines, Series
from uq_lightning.metrics.calibration import Binning, bin_of
from uq_lightning.metrics.intervals import proportion_interval

DIAGONAL = Series("", (0, 1), (0, 1), "guide")

SCORE_NAMES = {
    "iqr": "IQR",
    "mutual_information": "mutual information",
    "entropy": "entropy",
    "margin": "margin",
    "doubt": "1 − confidence",
    "distance": "distance of features",
    "deviation": "standard deviation",
    "spread": "variance between draws",
    "novelty": "novelty",
    "bits_per_dim": "bits/dim",
}


def method_name(predictions: Record) -> str:
    return f"{predictions.scores['draws'].mean():.0f} draws" if predictions.sampled else "One pass"


def share_at_most(values: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """The empirical distribution function of `values`, at each of `limits`."""
    return np.searchsorted(np.sort(values), limits, side="right") / len(values)


def roc_series(label: str, scores: np.ndarray, positive: np.ndarray, colour: int, dashed: bool) -> list[Series]:
    """A ROC curve, or nothing where it is undefined."""
    from sklearn.metrics import roc_curve

    if positive.all() or not positive.any():
        return []
    false, true, _ = roc_curve(positive, scores)
    return [Series(label, false, true, "dashed" if dashed else "solid", colour)]


def referral_series(label: str, metric: Callable[[float], float], *, dashed: bool = False) -> Series:
    """A metric on the images kept, against the percentage referred. Past 80%, too few are left to say much."""

    def defined(referred: float) -> float:
        try:
            return metric(referred)
        except UndefinedError:
            return np.nan

    fractions = np.linspace(0, 0.8, 41)
    return Series(label, 100 * fractions, list(map(defined, fractions)), "dashed" if dashed else "solid")


def random_referral(value: float) -> Series:
    """The baseline of a referral chart: referring at random leaves a metric at its overall `value`."""
    return Series("Random referral", (0, 80), (value, value), "guide")


def referral_chart(
    metric: str,
    curves: list[Series],
    overall: float,
    caption: str = "The error on the images kept, as the most uncertain are referred. Lower is better.",
    title: str = "Referral curve",
) -> Lines:
    """Referral `curves` beside random referral, which on average leaves the metric at its `overall` value."""
    return Lines(title, caption, "Images referred (%)", metric, [*curves, random_referral(overall)])


def uncertainty_chart(uncertainty: np.ndarray, errors: np.ndarray, score: str, subject: str = "predictions") -> Lines:
    """The histograms of a `score` among the right and among the wrong predictions."""
    edges, curves = np.linspace(min(uncertainty.min(), 0), max(uncertainty.max(), 1e-6), 21), []
    for name, chosen in (("Right", ~errors), ("Wrong", errors)):
        if chosen.any():
            density = np.histogram(uncertainty[chosen], edges, density=True)[0]
            curves.append(Series(name, edges, [*density, density[-1]], "steps"))
    caption = f"Referral works to the extent that the {errors.sum():,} wrong ones lie further right."
    return Lines(f"Uncertainty of {subject}", caption, f"Uncertainty ({score})", "Density", curves, "panels")


def reliability_points(probs: np.ndarray, hits: np.ndarray, groups: np.ndarray, bins: int, binning: Binning) -> Series:
    """For each bin, the share of hits against the mean probability, with its 95% interval by patient."""
    members = bin_of(probs, bins, binning)
    masks = [members == each for each in np.unique(members)]
    low, high = np.array([proportion_interval(hits[among], groups[among]) for among in masks]).T
    x, y = [probs[among].mean() for among in masks], [hits[among].mean() for among in masks]
    return Series("", x, y, "points", band=(low, high))
