"""Ordered grades as binary tasks: for each onset k, the disease is grade k or worse."""

from dataclasses import replace
from functools import partial

import numpy as np

from uq_lightning.evaluations.by_task import Onsets
from uq_lightning.evaluations.context import EvaluationContext
from uq_lightning.evaluations.curves import (
    DIAGONAL,
    method_name,
    referral_chart,
    referral_series,
    roc_series,
    uncertainty_chart,
)
from uq_lightning.evaluations.section import Headline, Lines, ReportSection
from uq_lightning.metrics.discrimination import area_under_roc
from uq_lightning.metrics.referral import retained


def retained_auc(uncertainty: np.ndarray, scores: np.ndarray, positive: np.ndarray, referred: float) -> float:
    return area_under_roc(scores, positive, retained(uncertainty, referred))


def auc_gain(uncertainty: np.ndarray, scores: np.ndarray, positive: np.ndarray) -> float:
    """What referring half of the images adds to the AUC."""
    return retained_auc(uncertainty, scores, positive, 0.5) - area_under_roc(scores, positive)


def auc_over_one_pass(
    referred: float, iqr: np.ndarray, scores: np.ndarray, plain: np.ndarray, positive: np.ndarray
) -> float:
    """The draws' AUC less one pass's, once each has referred this share by its own uncertainty."""
    baseline = retained_auc(np.minimum(plain, 1 - plain), plain, positive, referred)
    return retained_auc(iqr, scores, positive, referred) - baseline


def _columns(context: EvaluationContext, onset: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which images have the disease, and its probability: the median over the draws, and that of one pass."""
    record = context.predictions
    positive = context.model.classes.grades[record.known_labels] >= onset
    return positive, record.scores[f"onset{onset}_median"], record.scores[f"onset{onset}_one_pass"]


def onsets(context: EvaluationContext, _: Onsets) -> ReportSection:
    section = ReportSection("Disease by onset")
    curves = [DIAGONAL]
    record = context.predictions
    for colour, onset in enumerate(context.model.classes.onsets):
        name, (positive, scores, plain) = f"Grade {onset} or worse", _columns(context, onset)
        curves += roc_series(name, scores, positive, colour, dashed=False)
        if record.sampled:
            curves += roc_series(f"{name}, one pass", plain, positive, colour, dashed=True)
        _add_metrics(context, section, onset)
        _under_referral(context, section, onset)
        if record.sampled:
            _beside_one_pass(context, section, onset)
    if section.cells:
        caption = f"Solid: {method_name(record)}. Dashed: one pass." if record.sampled else "One pass."
        roc = Lines("ROC by onset", caption, "1 − specificity", "Sensitivity", curves, "panels")
        section.charts = {"onset_roc": roc} | section.charts
        section.notes.append(
            "The AUC ranks images by the summed probability of the diseased grades: its median over the draws, "
            "before calibration. Sensitivity and specificity are those of the predicted grade."
        )
    return section


def _add_metrics(context: EvaluationContext, section: ReportSection, onset: int) -> None:
    record, (positive, scores, plain) = context.predictions, _columns(context, onset)
    add = partial(section.add, column=f"Grade {onset} or worse")
    called = context.model.classes.grades[record.predicted] >= onset
    auc = add(f"auc_onset{onset}", context.estimate(area_under_roc, scores, positive), context.title("auc"))
    if record.sampled:
        add(f"auc_onset{onset}_one_pass", context.estimate(area_under_roc, plain, positive), "AUC, one pass")
    sensitivity = add(f"sensitivity_onset{onset}", context.proportion(called, positive), context.title("sensitivity"))
    specificity = add(f"specificity_onset{onset}", context.proportion(~called, ~positive), context.title("specificity"))
    detail = f"The predicted grade has sensitivity {sensitivity} and specificity {specificity}."
    section.main += [f"sensitivity_onset{onset}", f"specificity_onset{onset}"]
    if record.screening is None and sensitivity.value is not None and sensitivity.value < 0.5:
        section.warnings.append(
            f"The predicted grade finds only {sensitivity} of the images of grade {onset} or worse. To decide on "
            f"that, set a threshold: screening=sensitivity screening.onset={onset}."
        )
    if record.refer is not None:
        accepted = context.estimate(area_under_roc, scores, positive, ~record.refer)
        add(f"auc_onset{onset}_kept", accepted, "AUC among the images that the rule keeps")
        missed = context.proportion(~called & ~record.refer, positive)
        add(f"missed_onset{onset}", missed, "Diseased images neither found nor referred")
        detail += f" Of the diseased images, {missed} are neither found nor referred."
    section.main.append(f"auc_onset{onset}")
    if record.screening is None:  # or its operating point is what decides, and has the headlines
        section.headlines.append(Headline(context.title("auc_onset{}").format(onset), auc, detail))


def _under_referral(context: EvaluationContext, section: ReportSection, onset: int) -> None:
    record, (positive, scores, plain) = context.predictions, _columns(context, onset)
    rankings = {"": ("the model's uncertainty", record.uncertainty, scores)}
    if record.sampled:
        rankings["_iqr"] = ("this onset's IQR", record.scores[f"onset{onset}_iqr"], scores)
    rankings["_one_pass"] = ("this onset's one-pass margin", np.minimum(plain, 1 - plain), plain)
    curves = []
    for suffix, (name, uncertainty, ranked) in rankings.items():
        gain = context.estimate(auc_gain, uncertainty, ranked, positive, format="+.3f")
        row = f"AUC gain with half referred, by {name}"
        section.add(f"auc_onset{onset}_gain{suffix}@0.5", gain, row, f"Grade {onset} or worse")
        if suffix and record.sampled:
            half = context.estimate(partial(retained_auc, referred=0.5), uncertainty, ranked, positive)
            row = f"AUC with half referred, by {name}"
            section.add(f"auc_onset{onset}{suffix}@0.5", half, row, f"Grade {onset} or worse")
        curve = partial(retained_auc, uncertainty, ranked, positive)
        curves.append(referral_series(f"By {name}", curve, dashed=suffix == "_one_pass"))
    if (auc := section[f"auc_onset{onset}"].value) is not None:
        caption = "The AUC on the images kept, as the most uncertain are referred."
        title = f"Referral, grade {onset} or worse"
        chart = referral_chart("AUC", curves, auc, caption, title)
        section.charts[f"onset{onset}_referral"] = replace(chart, compared="panels")


def _beside_one_pass(context: EvaluationContext, section: ReportSection, onset: int) -> None:
    """What the draws add, paired on the same images, and whether their spread marks the mistakes."""
    positive, scores, plain = _columns(context, onset)
    iqr = context.predictions.scores[f"onset{onset}_iqr"]
    for suffix, referred, words in (("", 0.0, ""), ("@0.5", 0.5, ", with half referred")):
        gain = context.estimate(partial(auc_over_one_pass, referred), iqr, scores, plain, positive, format="+.3f")
        row = f"AUC of the draws less that of one pass{words}"
        section.add(f"auc_onset{onset}_over_one_pass{suffix}", gain, row, f"Grade {onset} or worse")
    chart = uncertainty_chart(iqr, (scores > 0.5) != positive, "IQR", f"grade {onset} or worse")
    section.charts[f"onset{onset}_uncertainty"] = chart
