"""The metrics of a regressor, in the labels' own units."""

from functools import partial

import numpy as np
from scipy.special import ndtri

from uq_lightning.core.errors import UndefinedError
from uq_lightning.data.image_set import sampled
from uq_lightning.evaluations.context import EvaluationContext, mean
from uq_lightning.evaluations.curves import DIAGONAL, referral_chart, referral_series
from uq_lightning.evaluations.section import Headline, Lines, Metric, ReportSection, Series
from uq_lightning.metrics.influence import of_mean
from uq_lightning.metrics.intervals import difference_interval
from uq_lightning.metrics.patients import counts_differ, patient_weights
from uq_lightning.metrics.referral import area_under_risk_coverage, retained_error

_FORMAT = ".4g"
_MOST_DOTS = 1000


def gaussian_log_losses(residuals: np.ndarray, variance: np.ndarray) -> np.ndarray:
    return (residuals**2 / variance + np.log(2 * np.pi * variance)) / 2


def _root_mean(squares: np.ndarray) -> float:
    return mean(squares) ** 0.5


def _about_the_median(labels: np.ndarray) -> float:
    return mean(np.abs(labels - np.median(labels)))


def _gain(context: EvaluationContext, constant: np.ndarray, model: np.ndarray) -> Metric:
    """How much lower the model's mean loss is than a constant's on the same images, with its interval by patient."""
    if not np.isfinite(model).all():
        return Metric(None, reason="it is not finite")
    gain = of_mean(constant - model)
    return Metric(
        gain.value, difference_interval(gain, context.images.groups) if context.resamples else None, format=_FORMAT
    )


def _is_shown(gain: Metric) -> bool:
    return gain.interval is not None and gain.interval[0] > 0


def _against_a_constant(context: EvaluationContext, found: ReportSection) -> None:
    """No constant does better on these labels than their own median, so a model that is constant can never pass.

    One from the training labels would be beaten by any luckier constant. One that leaves each patient out moves away
    from that patient's label, and so flatters the model.
    """
    labels, residuals = context.predictions.known_labels, context.predictions.residuals
    gain = _gain(context, np.abs(labels - np.median(labels)), np.abs(residuals))
    found.add("mae_gain", gain, "How much lower the model's error is than the median's")
    if _is_shown(gain) or (not context.resamples and (gain.value or 0) > 0):
        return
    verdict = "is no better than" if (gain.value or 0) <= 0 else "is not shown to be better than"
    warning = (
        f"The model {verdict} a constant: its mean absolute error is {found.cells['mae'].metric}, and always answering "
        f"{np.median(labels):{_FORMAT}} scores {found.cells['mae_constant'].metric}. The gain is {gain.in_full}."
    )
    if _is_shown(_gain(context, (labels - labels.mean()) ** 2, residuals**2)):
        warning += " By the squared error, which weighs large misses more, it does beat every constant."
    found.warnings.append(warning)


def accuracy(context: EvaluationContext, _: object) -> ReportSection:
    record, found, estimate = context.predictions, ReportSection("Accuracy"), partial(context.estimate, format=_FORMAT)
    labels, residuals = record.known_labels, record.residuals
    error = found.add("mae", estimate(mean, np.abs(residuals)), context.title("mae"))
    found.add("rmse", estimate(_root_mean, residuals**2), context.title("rmse"))
    found.add("bias", estimate(mean, -residuals), "Mean of prediction less label")
    if record.sampled:
        found.add("mae_one_pass", estimate(mean, np.abs(labels - record.one_pass)), "Mean absolute error of one pass")
    constant = found.add("mae_constant", estimate(_about_the_median, labels), "That of these labels' own median")
    found.headlines.append(
        Headline(context.title("mae"), error, f"Always answering the median would score {constant}.")
    )
    _against_a_constant(context, found)
    found.main.append("rmse")
    rows, ends = sampled(len(labels), _MOST_DOTS), (labels.min(), labels.max())
    series = [Series("", ends, ends, "guide"), Series("", labels[rows], record.prediction[rows], "dots", 0)]
    found.charts["predictions"] = Lines("Predictions against labels", "", "Label", "Prediction", series)
    return found


def calibration(context: EvaluationContext, _: object) -> ReportSection:
    record, found = context.predictions, ReportSection("Calibration")
    if not record.noise.any():
        raise UndefinedError("the network gives no variance. uq.calibrate with VarianceScaling fits one")
    sizes, levels = np.abs(record.residuals) / record.uncertainty, np.linspace(0.05, 0.95, 19)
    covered = np.searchsorted(np.sort(sizes), ndtri((1 + levels) / 2), side="right") / len(sizes)
    loss = found.add("nll", context.estimate(mean, record.log_losses), "Gaussian negative log-likelihood (nats)")
    found.add("ece", Metric(float(np.abs(covered - levels).mean())), "Mean gap between claimed and true coverage")
    ratio = found.add(
        "z_rms", context.estimate(_root_mean, sizes**2), "Residuals in standard deviations, root mean square"
    )
    found.add("noise_variance", context.estimate(mean, record.noise, format=_FORMAT), "Aleatoric variance")
    found.add("draws_variance", context.estimate(mean, record.spread, format=_FORMAT), "Epistemic variance")
    detail = f"Lower is better. The residuals are {ratio} times as large as the model says."
    found.headlines.append(Headline(context.title("nll"), loss, detail))
    found.charts["reliability"] = Lines(
        "Calibration",
        "Of the Gaussian's central intervals. Points below the diagonal are overconfident.",
        "Claimed coverage",
        "Labels covered",
        [DIAGONAL, Series("", levels, covered, "points", 0)],
    )
    return found


def referral(context: EvaluationContext, _: object) -> ReportSection:
    record, found, estimate = context.predictions, ReportSection("Referral"), partial(context.estimate, format=_FORMAT)
    columns = record.uncertainty, np.abs(record.residuals)
    if record.refer is not None:
        referred = found.add("referred", context.proportion(record.refer), context.title("referred"))
        accepted = estimate(lambda errors, refer: mean(errors[~refer]), columns[1], record.refer)
        overall = format(columns[1].mean(), _FORMAT)
        found.add("mae_kept", accepted, "Mean absolute error among the images kept")
        detail = f"The mean absolute error is {overall} among all, and {accepted.in_full} among those kept."
        found.headlines.append(Headline("Referred", referred, detail))
    found.add("aurc", estimate(area_under_risk_coverage, *columns), "Risk-coverage area, of the absolute error")
    found.add(
        "mae@0.5", estimate(partial(retained_error, referred=0.5), *columns), "Mean absolute error of the surer half"
    )
    curve = referral_series("By standard deviation", partial(retained_error, *columns))
    found.charts["referral"] = referral_chart("Mean absolute error", [curve], columns[1].mean())
    return found


def intervals(context: EvaluationContext, _: object) -> ReportSection:
    record, found = context.predictions, ReportSection("Prediction intervals")
    if record.intervals is None:
        return found
    (lower, upper), labels = record.intervals.T, record.known_labels
    covered = (lower <= labels) & (labels <= upper)
    coverage = found.add("interval_coverage", context.proportion(covered), context.title("interval_coverage"))
    width = found.add(
        "interval_width", context.estimate(mean, upper - lower, format=_FORMAT), context.title("interval_width")
    )
    detail = f"Their mean width is {width}."
    if counts_differ(record.groups):
        promised = context.proportion(covered, weights=patient_weights(record.groups))
        found.add("interval_coverage_by_patient", promised, context.title("interval_coverage"), "By patient")
        detail += f" By patient, which is what they promise, {promised.in_full} hold the label."
    found.headlines.append(Headline(context.title("interval_coverage"), coverage, detail))
    found.main.append("interval_width")
    return found
