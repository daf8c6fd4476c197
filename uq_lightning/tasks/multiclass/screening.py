"""What a screening rule does, by image and by patient."""

from dataclasses import replace

import numpy as np
import pandas as pd

from uq_lightning.core.errors import UndefinedError
from uq_lightning.evaluations.by_task import Screening
from uq_lightning.evaluations.context import EvaluationContext
from uq_lightning.evaluations.curves import DIAGONAL, roc_series
from uq_lightning.evaluations.section import Counts, Headline, Lines, Metric, ReportSection, Series
from uq_lightning.metrics.discrimination import area_under_roc
from uq_lightning.metrics.intervals import proportion_interval
from uq_lightning.metrics.predictive_values import predictive_value, predictive_value_interval
from uq_lightning.posthoc.screening import ScreeningRule, screening_rules
from uq_lightning.tasks.multiclass.risk import add_risk

_MEANINGS = (
    "Sensitivity is the share of those with disease who are called positive, and specificity the share of those "
    "without who are not. PPV is the share of positives who have the disease, and NPV the share of the others who do "
    "not; both change with how common the disease is. AUC is the chance that someone with the disease scores above "
    "someone without: 0.5 is guessing, and 1 is perfect. These metrics are of the threshold alone, before any review."
)


def screening(context: EvaluationContext, _: Screening) -> ReportSection:
    record, section = context.predictions, ReportSection("Screening")
    rule = next(iter(screening_rules(context.model.posthoc)), None)
    if record.screening is None or rule is None:
        return section
    if "has_disease" not in record.screening:
        raise UndefinedError("the images have no labels")
    by_patient = context.select(record.examinations)
    section.notes.append(_MEANINGS)
    curves = [DIAGONAL]
    curves += _add_metrics(by_patient, section, rule, "patient", "patient_", "By patient")
    curves += _add_metrics(context, section, rule, "screening", "", "By image")
    section.charts["screening_roc"] = Lines(
        "Disease found against false alarms",
        "The ROC curve, over all thresholds. A dot is the threshold in use.",
        "Healthy called positive (1 − specificity)",
        "Diseased called positive (sensitivity)",
        curves,
    )
    _add_decisions(by_patient, section, rule)
    add_risk(by_patient, section, rule.prevalence)
    return section


def with_unscored_as_wrong(scores: pd.Series, called: pd.Series, ill: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Scores and calls in which a missing score counts as wrong: intention to diagnose (Schuetz et al. 2012)."""
    return np.where(scores.isna(), ~ill, scores), np.where(scores.isna(), ~ill, called).astype(bool)


def _add_metrics(
    context: EvaluationContext, section: ReportSection, rule: ScreeningRule, key: str, prefix: str, column: str
) -> list[Series]:
    table = context.predictions.screening
    ill = table[f"{prefix}has_disease"].to_numpy(bool)
    scores, called = with_unscored_as_wrong(table[f"{prefix}p_positive"], table[f"{prefix}positive"], ill)
    metrics = {
        "sensitivity": (context.title("sensitivity"), context.proportion(called, ill)),
        "specificity": (context.title("specificity"), context.proportion(~called, ~ill)),
        "auc": (context.title("auc"), context.estimate(area_under_roc, scores, ill)),
        "ppv": (context.title("ppv"), context.proportion(ill, called)),
        "npv": (context.title("npv"), context.proportion(~ill, ~called)),
        "prevalence": ("Share with the disease", context.proportion(ill)),
    }
    if rule.prevalence:
        where = f"at a prevalence of {100 * rule.prevalence:g}%"
        metrics["ppv_at_prevalence"] = f"PPV {where}", _at_prevalence(context, called, ill, rule.prevalence)
        metrics["npv_at_prevalence"] = f"NPV {where}", _at_prevalence(context, ~called, ~ill, 1 - rule.prevalence)
    counts = {
        "true_positives": called & ill,
        "false_negatives": ~called & ill,
        "false_positives": called & ~ill,
        "true_negatives": ~called & ~ill,
    }
    for name, each in counts.items():
        metrics[name] = name.replace("_", " ").capitalize(), Metric(int(each.sum()), format=",d")
    for name, (row, metric) in metrics.items():
        section.add(f"{key}/{name}", metric, row, column)
    section.main += [f"{key}/{name}" for name in ("sensitivity", "specificity", "auc", "ppv", "npv")]
    colour = int(key == "screening")
    curves = roc_series(column, scores, ill, colour, dashed=False)
    return [*curves, Series("", [called[~ill].mean()], [called[ill].mean()], "points", colour)] if curves else []


def _at_prevalence(context: EvaluationContext, called: np.ndarray, truth: np.ndarray, prevalence: float) -> Metric:
    """The predictive value of `called` for `truth`, in a population where `truth` has this prevalence."""
    if truth.all() or not truth.any() or not called.any():
        return Metric(None, reason="it needs both kinds of patient, and some who are so called")
    rates = [called[among].mean() for among in (truth, ~truth)]
    metric = Metric(predictive_value(rates[0], rates[1], prevalence), format=".1%")
    if not context.resamples:
        return metric
    limits = [proportion_interval(called[among], context.images.groups[among]) for among in (truth, ~truth)]
    return replace(metric, interval=predictive_value_interval(rates[0], limits[0], rates[1], limits[1], prevalence))


def _add_decisions(context: EvaluationContext, section: ReportSection, rule: ScreeningRule) -> None:
    """Add the rule's final decisions and the plain summary. The context has a row for each patient or visit."""
    table = context.predictions.screening
    decision, ill = table["patient_decision"].to_numpy(), table["patient_has_disease"].to_numpy(bool)
    sent, reviewed, cleared = (decision == name for name in ("positive", "review", "negative"))
    rows = {
        "sent_on": ("Sent on as positive", context.proportion(sent)),
        "reviewed": (context.title("reviewed"), context.proportion(reviewed)),
        "missed": (context.title("missed"), context.proportion(cleared, ill)),
    }
    if (unscored := table["patient_p_positive"].isna().to_numpy()).any():
        rows["unscored"] = "Without a score", context.proportion(unscored)
        section.warnings.append(
            f"{unscored.sum():,} of {len(ill):,} have no score. They are for review, and count as wrong calls in "
            "sensitivity, specificity, AUC and the predictive values."
        )
    for name, (row, metric) in rows.items():
        section.add(f"patient/{name}", metric, row, table="Patients")
    patients = len(np.unique(context.images.groups))
    section.add("patient/count", Metric(patients, format=",d"), "Patients tested", table="Patients")
    section.main += ["patient/reviewed", "patient/missed"]
    sensitivity, specificity, auc = (section[f"patient/{name}"] for name in ("sensitivity", "specificity", "auc"))
    section.headlines += [
        Headline("Sensitivity, by patient", sensitivity, "The share of patients with the disease who are found."),
        Headline("Specificity, by patient", specificity, "The share of patients without it who raise no false alarm."),
        Headline("AUC, by patient", auc, "How well the score tells the two apart: 0.5 is guessing, and 1 is perfect."),
    ]
    if auc.interval and auc.interval[0] <= 0.5:
        section.warnings.append(
            f"The model is not shown to beat chance at finding the disease: its AUC is {auc.in_full}."
        )

    def of_100(chosen: np.ndarray) -> str:
        share = 100 * chosen.mean()
        return "none" if share == 0 else "fewer than 1" if share < 1 else f"{share:.0f}"

    visits = f", at {len(ill):,} visits that each count once" if patients < len(ill) else ""
    tested = f"{patients:,} patients{visits}"
    if context.images.columns is None or "patient" not in context.images.columns:
        tested = f"{len(ill):,} images. No patients are named, so each image is taken for one"
    reviews = f"{of_100(reviewed).capitalize()} need a manual review."
    if not reviewed.any():
        reviews = "No patient needs a manual review."
    clears = f"It clears the other {of_100(cleared)}, and so misses the disease in {of_100(cleared & ill)}."
    section.in_short += [
        f"The model looks for {rule.disease}. It was tested on {tested}.",
        f"Of every 100 such patients, {of_100(ill)} have the disease. The model sends {of_100(sent)} on to a "
        f"specialist, and {of_100(sent & ~ill)} of those are false alarms. {reviews} "
        + (clears if cleared.any() else "It clears no one."),
    ]
    if rule.prevalence:
        ppv, npv = (section[f"patient/{name}_at_prevalence"] for name in ("ppv", "npv"))
        section.in_short.append(
            f"Where {100 * rule.prevalence:g}% of people have the disease, {ppv} of those called positive would have "
            f"it, and {npv} of the others would not."
        )
    columns = {"Sent on": sent, "Cleared": cleared, "For review": reviewed}
    counts = [[int((chosen & among).sum()) for chosen in columns.values()] for among in (ill, ~ill)]
    section.counts = Counts("Patients", ["With the disease", "Without it"], list(columns), counts)
