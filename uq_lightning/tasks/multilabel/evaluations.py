"""The metrics of a multi-label model: for each finding, on the images where it is not masked, and their mean."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from torch import nn

from uq_lightning.core.errors import listing
from uq_lightning.evaluations.by_task import Calibration, Discrimination, Referral, Screening, Sets
from uq_lightning.evaluations.context import Evaluation, EvaluationContext, mean
from uq_lightning.evaluations.curves import DIAGONAL, roc_series
from uq_lightning.evaluations.section import Headline, Lines, Metric, ReportSection, Series
from uq_lightning.metrics.calibration import calibrated_errors, log_losses, reliability
from uq_lightning.metrics.discrimination import area_under_roc, average_precision
from uq_lightning.metrics.intervals import are_enough, mean_interval
from uq_lightning.metrics.patients import patient_weights
from uq_lightning.models.model import Model
from uq_lightning.tasks.multilabel.each_finding import EachFinding

_MOST_CURVES = 10
_LEAST_IN_A_BIN = 10  # images, for a point of the reliability diagram


def _finding_contexts(context: EvaluationContext) -> Iterator[tuple[str, EvaluationContext]]:
    """For each finding, a binary classifier's context on its unmasked images, with that finding's post-hoc steps."""
    for name, record in context.labelled.findings.items():
        if len(rows := np.flatnonzero(record.labels >= 0)):
            own, model = record.select(rows), Model.around(nn.Identity(), record.task)
            model.posthoc = tuple(step.copies[name] for step in context.model.posthoc if isinstance(step, EachFinding))
            images = replace(context.images.subset(rows), labels=own.labels)
            yield name, EvaluationContext(model, images, context.resamples, own, shared=False)


def _add_means(section: ReportSection, context: EvaluationContext, columns: dict[str, str]) -> None:
    for key, column in columns.items():
        cells = [section.cells.get(f"{name}/{key}") for name in context.predictions.names]
        if metrics := [cell.metric for cell in cells if cell and cell.metric.value is not None]:
            value = float(np.mean([metric.value or 0 for metric in metrics]))
            section.add(key, Metric(value, format=metrics[0].format), "Mean over findings", column, "Finding")


def referral(context: EvaluationContext, settings: Referral) -> ReportSection:
    columns = {
        "referred": context.title("referred"),
        "error": "Error at a probability of 0.5",
        "error_kept": context.title("error_kept"),
        "aurc": context.title("aurc"),
        "aurc_one_pass": "The same for one pass",
    }
    section, refer = _for_each_finding(settings, context, columns), context.predictions.refer
    for name, own in context.predictions.findings.items():
        if own.refer is not None:  # an image is referred whether or not its label is masked
            section.add(f"{name}/referred", context.proportion(own.refer), name, columns["referred"], "Finding")
    if refer is not None:  # a mean over findings would understate how many images a person must see
        section.add("referred", context.proportion(refer), "Any finding", columns["referred"], "Finding")
    return section


def screening(context: EvaluationContext, settings: Screening) -> ReportSection:
    columns = {
        f"{unit}/{key}": f"{context.title(key)}, by {shown}"
        for unit, shown in (("screening", "image"), ("patient", "patient"))
        for key in ("sensitivity", "specificity", "ppv", "npv")
    }
    for key in ("ppv", "npv"):
        columns[f"patient/{key}_at_prevalence"] = f"{context.title(key)} at the prevalence given"
    columns |= {f"patient/{key}": context.title(key) for key in ("calibration_intercept", "calibration_slope")}
    return _for_each_finding(settings, context, columns)


def _for_each_finding(evaluation: Evaluation, context: EvaluationContext, columns: dict[str, str]) -> ReportSection:
    """Run a classifier's Evaluation on each finding, and tabulate the metrics in `columns` with their means."""
    section = ReportSection("")
    for name, own in _finding_contexts(context):
        theirs = evaluation(replace(own, defers=True))
        section.title = theirs.title
        section.warnings += [f"{name}: {warning}" for warning in theirs.warnings]
        for key in (key for key in columns if key in theirs.cells):
            section.add(f"{name}/{key}", theirs[key].with_interval(), name, columns[key], "Finding")
    _add_means(section, context, columns)
    section.main += [key for key in list(columns)[:2] if key in section.cells]
    return section


def discrimination(context: EvaluationContext, _: Discrimination) -> ReportSection:
    record, section, curves = context.predictions, ReportSection("Findings"), [DIAGONAL]
    statistics = {"auc": area_under_roc, "average_precision": average_precision}
    defined = []
    for colour, (name, own) in enumerate(_finding_contexts(context)):
        number = record.names.index(name)
        scores = record.log_odds[record.known_labels[:, number] >= 0, number]
        present = own.predictions.known_labels == 1
        section.add(f"{name}/prevalence", own.proportion(present), name, "Images with it", "Finding")
        for key, statistic in statistics.items():
            section.add(f"{name}/{key}", own.estimate(statistic, scores, present), name, context.title(key), "Finding")
        section.main.append(f"{name}/auc")
        if present.any() and not present.all():
            defined.append(number)
        if colour < _MOST_CURVES:
            curves += roc_series(name, scores, present, colour, dashed=False)
    if len(defined) < len(record.names):
        section.warnings.append(f"Only {len(defined)} of the {len(record.names)} findings have an AUC on these images.")
    if not defined:
        return section
    labels, row = record.known_labels[:, defined], "Mean over findings"
    for key, statistic in statistics.items():
        average = _mean_of(statistic, context, record.log_odds[:, defined], labels)
        section.add(key, average, row, context.title(key), "Finding")
    if record.sampled:
        one_pass = _mean_of(area_under_roc, context, record.one_pass[:, defined], labels)
        section.add("auc_one_pass", one_pass, row, "AUC in one pass", "Finding")
    detail = f"The mean over {len(defined)} findings: 0.5 is guessing, and 1 is perfect."
    section.headlines.append(Headline(context.title("auc"), section["auc"], detail))
    section.warnings += _no_better_than_chance(section, [record.names[number] for number in defined])
    section.charts["roc"] = Lines(
        "ROC curves", "Nearer the top left is better.", "1 − specificity", "Sensitivity", curves
    )
    return section


def _no_better_than_chance(section: ReportSection, names: list[str]) -> list[str]:
    """Warnings for AUCs not shown to exceed 0.5. A good mean can hide a finding that the model has not learnt."""

    def fails(auc: Metric) -> bool:
        return (auc.interval[0] if auc.interval else auc.value or 0) <= 0.5

    overall, each = section["auc"], {name: section[f"{name}/auc"] for name in names}
    failed = [f"{name} ({auc})" for name, auc in each.items() if fails(auc)]
    if fails(overall):
        return [f"The model is not shown to beat chance: its mean AUC is {overall.in_full}, and guessing scores 0.5."]
    if failed:
        return [f"The model is not shown to beat chance, an AUC of 0.5, for {listing(failed, 20)}."]
    return []


def _mean_of(
    statistic: Callable[..., float], context: EvaluationContext, scores: np.ndarray, labels: np.ndarray
) -> Metric:
    values = [statistic(own[truth >= 0], truth[truth >= 0]) for own, truth in zip(scores.T, labels.T, strict=True)]
    interval = mean_interval(statistic, scores, labels, context.images.groups) if context.resamples else None
    return Metric(float(np.mean(values)), interval)


def calibration(context: EvaluationContext, settings: Calibration) -> ReportSection:
    """The calibration of each finding's probability. That of the top-class confidence would hide a rare finding."""
    section, curves, bins, binning = ReportSection("Calibration"), [DIAGONAL], settings.bins, settings.binning
    columns = {"ece": "ECE", "ece_floor": "ECE if perfectly calibrated", "nll": "NLL (nats)", "brier": "Brier score"}
    for colour, (name, own) in enumerate(_finding_contexts(context)):
        record = own.predictions
        probs, present = record.probs[:, 1], record.known_labels == 1
        table = reliability(probs, present, bins, binning)
        estimate = partial(own.estimate, mean, interval=are_enough(record.groups[record.errors]))
        metrics = {
            "ece": Metric(table.error),
            "ece_floor": Metric(float(calibrated_errors(probs, bins, binning, 200, present, record.groups).mean())),
            "nll": estimate(log_losses(record.log_probs, record.known_labels)),
            "brier": estimate((probs - present) ** 2),
        }
        for key, metric in metrics.items():
            section.add(f"{name}/{key}", metric, name, columns[key], "Finding")
        if colour < _MOST_CURVES:
            shown = table.count >= _LEAST_IN_A_BIN
            curves.append(Series(name, table.confidence[shown], table.accuracy[shown], colour=colour))
    _add_means(section, context, columns)
    if "ece" in section.cells:
        detail = f"The mean over findings. A perfectly calibrated model would score about {section['ece_floor']}."
        section.headlines.append(Headline(context.title("ece"), section["ece"], detail))
    section.charts["reliability"] = Lines(
        "Reliability diagram",
        f"Below the diagonal, a finding is rarer than said. Bins of under {_LEAST_IN_A_BIN} images are not drawn.",
        "Probability",
        "Share with it",
        curves,
    )
    return section


def sets(context: EvaluationContext, _: Sets) -> ReportSection:
    record, section = context.predictions, ReportSection("Prediction sets")
    if record.sets is None:
        return section
    present = record.known_labels == 1
    size = section.add("set_size", context.estimate(mean, record.sets.sum(1), format=".2f"), context.title("set_size"))
    if len(rows := np.flatnonzero(present.any(1))):
        shares = (present & ~record.sets)[rows].sum(1) / present[rows].sum(1)
        missed = context.select(rows).proportion(shares, weights=patient_weights(record.groups[rows]))
        section.add("set_missed", missed, "Share of an image's findings that its set misses, by patient")
        detail = f"By patient, among images with a finding. A set holds {size} of the {len(record.names)} on average."
        section.headlines.append(Headline(context.title("set_missed"), missed, detail))
    for number, name in enumerate(record.names):
        missed = context.proportion(~record.sets[:, number], present[:, number])
        section.add(f"{name}/set_missed", missed, name, "Missed", "Finding")
    return section
