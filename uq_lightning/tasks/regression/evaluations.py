"""The metrics of a regressor, in the labels' own units."""

from collections.abc import Callable
from dataclasses import replace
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
from uq_lightning.metrics.referral import area_under_risk_coverage, retained_error

Evaluate = Callable[[EvaluationContext, object], ReportSection]
_FORMAT = ".4g"
_MOST_DOTS = 1000


def _for_each_target(evaluate_one: Evaluate) -> Evaluate:
    """Run an evaluation on each target, and prefix its keys with the name. Units differ, so nothing is averaged."""

    def evaluate_each(context: EvaluationContext, settings: object) -> ReportSection:
        section = ReportSection("")
        for name, record in context.predictions.by_target.items():
            own = evaluate_one(replace(context, known=record), settings)
            if not name:
                return own
            section.title = own.title
            for key, cell in own.cells.items():
                if key == "referred":  # of the image as a whole
                    section.cells[key] = cell._replace(table="All targets")
                else:
                    column = name if cell.column == "Value" else f"{name}, {cell.column.lower()}"
                    section.add(f"{name}/{key}", cell.metric, cell.row, column)
            if "mae" in own.cells:
                section.headlines += [each._replace(title=f"{each.title}, {name}") for each in own.headlines]
            for key, chart in own.charts.items():
                section.charts[f"{key}_{name}"] = replace(chart, title=f"{chart.title}: {name}")
            section.warnings += [f"{name}: {warning}" for warning in own.warnings]
            section.main += [f"{name}/{key}" for key in own.main]
        return section

    return evaluate_each


def gaussian_log_losses(residuals: np.ndarray, variance: np.ndarray) -> np.ndarray:
    return (residuals**2 / variance + np.log(2 * np.pi * variance)) / 2


def _root_mean(squares: np.ndarray) -> float:
    return mean(squares) ** 0.5


def _error_of_median(labels: np.ndarray) -> float:
    return mean(np.abs(labels - np.median(labels)))


def _gain(context: EvaluationContext, constant: np.ndarray, model: np.ndarray) -> Metric:
    """How much lower the model's mean loss is than a constant's on the same images, with its interval by patient."""
    if not np.isfinite(model).all():
        return Metric(None, reason="it is not finite")
    gain = of_mean(constant - model)
    interval = difference_interval(gain, context.images.groups) if context.resamples else None
    return Metric(gain.value, interval, format=_FORMAT)


def _is_significant(gain: Metric) -> bool:
    return gain.interval is not None and gain.interval[0] > 0


def _add_constant_baseline(context: EvaluationContext, section: ReportSection) -> None:
    """Add the gain over always predicting the test labels' median, and warn unless it is significant.

    No constant does better on these labels, so a constant model can never pass. The training labels' median would be
    beaten by any luckier constant, and a median that leaves each patient out flatters the model.
    """
    labels, residuals = context.predictions.known_labels, context.predictions.residuals
    gain = _gain(context, np.abs(labels - np.median(labels)), np.abs(residuals))
    section.add("mae_gain", gain, "How much lower the model's error is than the median's")
    if _is_significant(gain) or (not context.resamples and (gain.value or 0) > 0):
        return
    verdict = "is no better than" if (gain.value or 0) <= 0 else "is not shown to be better than"
    warning = (
        f"The model {verdict} a constant: its mean absolute error is {section['mae']}, and always answering "
        f"{np.median(labels):{_FORMAT}} scores {section['mae_constant']}. The gain is {gain.in_full}."
    )
    if _is_significant(_gain(context, (labels - labels.mean()) ** 2, residuals**2)):
        warning += " By the squared error, which weighs large misses more, it does beat every constant."
    section.warnings.append(warning)


@_for_each_target
def accuracy(context: EvaluationContext, _: object) -> ReportSection:
    record, section = context.predictions, ReportSection("Accuracy")
    estimate = partial(context.estimate, format=_FORMAT)
    labels, residuals = record.known_labels, record.residuals
    error = section.add("mae", estimate(mean, np.abs(residuals)), context.title("mae"))
    section.add("rmse", estimate(_root_mean, residuals**2), context.title("rmse"))
    section.add("bias", estimate(mean, -residuals), "Mean of prediction less label")
    if record.sampled:
        section.add("mae_one_pass", estimate(mean, np.abs(labels - record.one_pass)), "Mean absolute error of one pass")
    constant = section.add("mae_constant", estimate(_error_of_median, labels), "That of these labels' own median")
    detail = f"Always answering the median would score {constant}."
    section.headlines.append(Headline(context.title("mae"), error, detail))
    _add_constant_baseline(context, section)
    section.main.append("rmse")
    rows, ends = sampled(len(labels), _MOST_DOTS), (labels.min(), labels.max())
    series = [Series("", ends, ends, "guide"), Series("", labels[rows], record.prediction[rows], "dots", 0)]
    section.charts["predictions"] = Lines("Predictions against labels", "", "Label", "Prediction", series)
    return section


@_for_each_target
def calibration(context: EvaluationContext, _: object) -> ReportSection:
    record, section = context.predictions, ReportSection("Calibration")
    if not record.noise.any():
        raise UndefinedError("the network gives no variance. uq.calibrate with VarianceScaling fits one")
    sizes, levels = np.abs(record.residuals) / record.uncertainty, np.linspace(0.05, 0.95, 19)
    covered = np.searchsorted(np.sort(sizes), ndtri((1 + levels) / 2), side="right") / len(sizes)
    loss = section.add("nll", context.estimate(mean, record.log_losses), "Gaussian negative log-likelihood (nats)")
    section.add("ece", Metric(float(np.abs(covered - levels).mean())), "Mean gap between claimed and true coverage")
    ratio = context.estimate(_root_mean, sizes**2)
    section.add("z_rms", ratio, "Residuals in standard deviations, root mean square")
    section.add("noise_variance", context.estimate(mean, record.noise, format=_FORMAT), "Aleatoric variance")
    section.add("draws_variance", context.estimate(mean, record.spread, format=_FORMAT), "Epistemic variance")
    detail = f"Lower is better. The residuals are {ratio} times as large as the model says."
    section.headlines.append(Headline(context.title("nll"), loss, detail))
    section.charts["reliability"] = Lines(
        "Calibration",
        "Of the Gaussian's central intervals. Points below the diagonal are overconfident.",
        "Claimed coverage",
        "Labels covered",
        [DIAGONAL, Series("", levels, covered, "points", 0)],
    )
    return section


@_for_each_target
def referral(context: EvaluationContext, _: object) -> ReportSection:
    record, section = context.predictions, ReportSection("Referral")
    estimate = partial(context.estimate, format=_FORMAT)
    columns = record.uncertainty, np.abs(record.residuals)
    if record.refer is not None:
        referred = section.add("referred", context.proportion(record.refer), context.title("referred"))
        accepted = estimate(mean, columns[1], ~record.refer)
        overall = format(columns[1].mean(), _FORMAT)
        section.add("mae_kept", accepted, "Mean absolute error among the images kept")
        detail = f"The mean absolute error is {overall} among all, and {accepted.in_full} among those kept."
        section.headlines.append(Headline("Referred", referred, detail))
    section.add("aurc", estimate(area_under_risk_coverage, *columns), "Risk-coverage area, of the absolute error")
    surer = estimate(partial(retained_error, referred=0.5), *columns)
    section.add("mae@0.5", surer, "Mean absolute error of the surer half")
    curve = referral_series("By standard deviation", partial(retained_error, *columns))
    section.charts["referral"] = referral_chart("Mean absolute error", [curve], columns[1].mean())
    return section


@_for_each_target
def _intervals_of_target(context: EvaluationContext, _: object) -> ReportSection:
    record, section = context.predictions, ReportSection("Prediction intervals")
    if record.intervals is None:
        return section
    (lower, upper), labels = record.intervals.T, record.known_labels
    covered = (lower <= labels) & (labels <= upper)
    coverage = context.add_proportion(section, "interval_coverage", covered)
    width = context.estimate(mean, upper - lower, format=_FORMAT)
    section.add("interval_width", width, context.title("interval_width"))
    detail = f"Their mean width is {width}."
    if promised := section.cells.get("interval_coverage_by_patient"):
        detail += f" By patient, which is what they promise, {promised.metric.in_full} hold the label."
    section.headlines.append(Headline(context.title("interval_coverage"), coverage, detail))
    section.main.append("interval_width")
    return section


def intervals(context: EvaluationContext, settings: object) -> ReportSection:
    """Each target's intervals. For several targets, `interval_coverage` is how often all of an image's hold."""
    section, record = _intervals_of_target(context, settings), context.predictions
    if record.intervals is None or record.intervals.ndim == 2:
        return section
    lower, upper = np.moveaxis(record.intervals, 2, 0)
    covered, title = ((lower <= record.labels) & (record.labels <= upper)).all(1), "Images whose intervals all hold"
    coverage = context.add_proportion(section, "interval_coverage", covered, row=title, table="All targets")
    detail = "They are set to hold together, so each alone holds more often."
    section.headlines.append(Headline(title, coverage, detail))
    return section
