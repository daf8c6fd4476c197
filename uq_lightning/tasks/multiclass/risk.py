"""The patient's probability of disease as a risk: its calibration, and the net benefit of acting on it."""

from collections.abc import Callable
from functools import partial

import numpy as np

from uq_lightning.core.errors import UndefinedError
from uq_lightning.evaluations.context import EvaluationContext
from uq_lightning.evaluations.curves import DIAGONAL, reliability_points
from uq_lightning.evaluations.section import Lines, Metric, ReportSection, Series
from uq_lightning.metrics.intervals import are_enough
from uq_lightning.metrics.risk import Estimate, calibration_intercept, calibration_slope, net_benefit
from uq_lightning.patients.decisions import log_odds_of, recalibrated

THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.5)
_IN_A_BIN = 20  # patients at least, for a point of the calibration plot
_MEANINGS = (
    "The patient's probability is calibrated when its intercept is 0 and its slope 1. A negative intercept means that "
    "it is too high on the whole, and a slope below 1 that it is too extreme. Net benefit counts the true positives "
    "for each patient, less the false ones at the odds of the risk at which a referral is just worth its cost."
)


def add_risk(context: EvaluationContext, section: ReportSection, prevalence: float | None) -> None:
    """Add the calibration and net benefit of the risk. The context has a row for each patient, or each visit."""
    table = context.predictions.screening
    has_risk = table["patient_p_positive"].notna().to_numpy()
    context, table = context.select(has_risk), table[has_risk]
    risks, called = table["patient_p_positive"].to_numpy(float), table["patient_positive"].to_numpy(bool)
    ill, groups = table["patient_has_disease"].to_numpy(bool), context.images.groups
    statistics = {"calibration_intercept": calibration_intercept, "calibration_slope": calibration_slope}
    for key, statistic in statistics.items():
        metric = _metric(partial(statistic, risks, ill, groups), with_interval=bool(context.resamples))
        section.add(f"patient/{key}", metric, context.title(key), table="The patient's probability")
    if ill.all() or not ill.any():
        return
    section.notes.append(_MEANINGS)
    section.charts["patient_calibration"] = _calibration_plot(risks, ill, groups)
    benefits: dict[str, tuple[str, float | None]] = {"": ("Net benefit", None)}
    if prevalence:
        benefits["_at_prevalence"] = f"At a prevalence of {100 * prevalence:g}%", prevalence
    for suffix, (column, share) in benefits.items():
        moved = _at_prevalence(risks, ill, share)
        for threshold in THRESHOLDS:
            benefit = partial(net_benefit, threshold=threshold, prevalence=share)
            metric = context.estimate(benefit, moved >= threshold, ill, interval=are_enough(groups[ill]))
            key = f"patient/net_benefit{suffix}@{threshold}"
            section.add(key, metric, f"{threshold:.0%}", column, "Refer from a risk of")
        section.charts[f"decision_curve{suffix}"] = _decision_curve(moved, called, ill, share)


def _metric(estimate: Callable[[], Estimate], *, with_interval: bool) -> Metric:
    try:
        value, interval = estimate()
    except UndefinedError as error:
        return Metric(None, reason=str(error))
    return Metric(value, interval if with_interval else None, format=".2f")


def _at_prevalence(risks: np.ndarray, ill: np.ndarray, prevalence: float | None) -> np.ndarray:
    """The risks moved to another prevalence, at which Bayes' rule multiplies all their odds by one factor."""
    if prevalence is None:
        return risks
    return recalibrated(risks, (float(np.diff(log_odds_of(np.array([ill.mean(), prevalence])))[0]), 1.0))


def _calibration_plot(risks: np.ndarray, ill: np.ndarray, groups: np.ndarray) -> Lines:
    bins = int(np.clip(len(risks) // _IN_A_BIN, 2, 10))
    return Lines(
        "Calibration of the patient's probability",
        "Groups of equal size. Below the diagonal, disease is rarer than said. Bars are 95% intervals.",
        "Probability of disease",
        "Share with the disease",
        [DIAGONAL, reliability_points(risks, ill, groups, bins, "mass")],
    )


def _decision_curve(risks: np.ndarray, called: np.ndarray, ill: np.ndarray, prevalence: float | None) -> Lines:
    share = float(ill.mean()) if prevalence is None else prevalence
    thresholds = np.linspace(0, min(0.8, 10 * share), 81)[1:]

    def series(label: str, positive: Callable[[float], np.ndarray], style: str) -> Series:
        benefits = np.array([net_benefit(positive(each), ill, each, share) for each in thresholds])
        shown = np.where(benefits > -share / 5, benefits, np.nan)  # or referring everyone would flatten the rest
        return Series(label, 100 * thresholds, shown, style)  # type: ignore[arg-type]

    where = "" if prevalence is None else f" at a prevalence of {100 * prevalence:g}%"
    return Lines(
        f"Decision curve{where}",
        "Higher is better. A model is of use where it lies above referring everyone and no one."
        + (" The probabilities are moved to that prevalence by Bayes' rule." if where else ""),
        "Risk at which a referral is worth its cost (%)",
        "Net benefit",
        [
            series("Refer by the probability", lambda threshold: risks >= threshold, "solid"),
            series("The rule in use", lambda _: called, "dashed"),
            series("Refer everyone", lambda _: np.ones(len(ill)), "solid"),
            Series("Refer no one", 100 * thresholds[[0, -1]], (0, 0), "guide"),
        ],
    )
