"""Selective prediction: whether uncertainty finds the mistakes, and what referring by it buys."""

from functools import partial

import numpy as np

from uq_lightning.core.errors import UndefinedError
from uq_lightning.core.probabilities import margin_uncertainty, probabilities
from uq_lightning.evaluations.by_task import Referral
from uq_lightning.evaluations.context import EvaluationContext, mean
from uq_lightning.evaluations.curves import SCORE_NAMES, method_name, referral_chart, referral_series
from uq_lightning.evaluations.section import Headline, Lines, ReportSection, Series
from uq_lightning.metrics.discrimination import area_under_roc
from uq_lightning.metrics.intervals import are_enough
from uq_lightning.metrics.patients import counts_differ, patient_weights
from uq_lightning.metrics.referral import area_under_risk_coverage, retained_error


def error_ratio(uncertainty: np.ndarray, errors: np.ndarray) -> float:
    """The error among the surer half, over the error among all."""
    if not errors.any():
        raise UndefinedError("there are no mistakes")
    return retained_error(uncertainty, errors, 0.5) / errors.mean()


def aurc_gain(uncertainty: np.ndarray, errors: np.ndarray, *baseline: np.ndarray) -> float:
    return area_under_risk_coverage(*baseline) - area_under_risk_coverage(uncertainty, errors)


def referral(context: EvaluationContext, _: Referral) -> ReportSection:
    record = context.predictions
    found = ReportSection("Referral")
    if record.refer is not None:
        _rule(context, found, record.refer)
    _rankings(context, found)
    _right_and_wrong(context, found)
    return found


def _rule(context: EvaluationContext, found: ReportSection, refer: np.ndarray) -> None:
    errors, groups = context.predictions.errors, context.images.groups
    shares = {
        "referred": (context.title("referred"), refer, None),
        "error": ("Error among all images", errors, None),
        "error_kept": (context.title("error_kept"), errors, ~refer),
        "error_referred": ("Error among the images referred", errors, refer),
        "errors_caught": ("Mistakes that are referred", refer, errors),
    }
    weights = patient_weights(groups) if counts_differ(groups) else None
    add = partial(found.add, table="The fitted rule")
    for key, (row, hits, among) in shares.items():
        add(key, context.proportion(hits, among), row)
        if weights is not None:
            add(f"{key}_by_patient", context.proportion(hits, among, weights), row, "By patient")
    referred, overall, accepted, caught = (
        found.cells[key].metric for key in ("referred", "error", "error_kept", "errors_caught")
    )
    detail = f"Error is {overall} among all images and {accepted.in_full} among those kept."
    if accepted.value is None:
        detail = "No image is kept."
    elif caught.value is not None:
        detail += f" Referral catches {caught} of the mistakes."
    if weights is not None and accepted.value is not None:
        detail += f" By patient, error among those kept is {found.cells['error_kept_by_patient'].metric.in_full}."
        found.notes.append(
            "Patients have different numbers of images. An error bound holds by patient: for one random image of "
            "a random patient. The other metrics count every image alike."
        )
    found.headlines.append(Headline("Referred", referred, detail))


def _rankings(context: EvaluationContext, found: ReportSection) -> None:
    record = context.predictions
    method, errors = method_name(record), record.errors
    rankings = {
        "": (
            f"{method}, {SCORE_NAMES.get(record.ranked_by, record.ranked_by)} (in use)",
            record.uncertainty,
            errors,
        )
    }
    baseline = margin_uncertainty(probabilities(record.one_pass)), record.one_pass.argmax(1) != record.labels
    if record.sampled:
        for score in ("iqr", "margin"):
            if score != record.ranked_by:
                rankings[f"_{score}"] = (f"{method}, {SCORE_NAMES[score]}", record.score(score), errors)
    if record.sampled or record.ranked_by != "margin":
        rankings["_one_pass"] = ("One pass, margin", *baseline)
    curves, estimate = [], partial(context.estimate, interval=are_enough(context.images.groups[errors]))
    for suffix, (name, uncertainty, wrong) in rankings.items():
        columns = (uncertainty, wrong)
        add = partial(found.add, row=name, table="Ranked by")
        add(f"aurc{suffix}", estimate(area_under_risk_coverage, *columns, format=".4f"), column=context.title("aurc"))
        half = estimate(partial(retained_error, referred=0.5), *columns, format=".1%")
        add(f"error{suffix}@0.5", half, column="Error of the surer half")
        ratio = estimate(error_ratio, *columns, format=".2f")
        add(f"error_ratio{suffix}@0.5", ratio, column="Ratio to the overall error")
        add(f"error_auc{suffix}", context.estimate(area_under_roc, *columns), column="AUC for mistakes")
        curves.append(referral_series(name, partial(retained_error, *columns), dashed=suffix == "_one_pass"))
    if record.sampled:
        gain = estimate(aurc_gain, record.uncertainty, errors, *baseline, format="+.4f")
        found.add("aurc_gain", gain, f"Risk-coverage area saved by {method} over the one-pass margin", table="Draws")
        if gain.interval:
            low, high = gain.interval
            verdict = "better than" if low > 0 else "worse than" if high < 0 else "not clearly different from"
            found.notes.append(f"On these images, referral by {method} is {verdict} referral by the one-pass margin.")
    found.charts["referral"] = referral_chart("Error", curves, errors.mean())


def _right_and_wrong(context: EvaluationContext, found: ReportSection) -> None:
    record = context.predictions
    edges, curves = np.linspace(0, record.uncertainty.max() or 1, 21), []
    for name, chosen in (("right", ~record.errors), ("wrong", record.errors)):
        typical = context.estimate(lambda values, mask: mean(values[mask]), record.uncertainty, chosen)
        found.add(f"uncertainty_{name}", typical, f"Mean over {name} predictions", table="Uncertainty")
        if chosen.any():
            shares = np.histogram(record.uncertainty[chosen], edges)[0] / chosen.sum()
            curves.append(Series(f"{name.title()} (n = {chosen.sum()})", edges, [*shares, shares[-1]], "steps"))
    found.charts["uncertainty"] = Lines(
        "Uncertainty of right and wrong predictions",
        "Referral works to the extent that wrong predictions lie further right.",
        f"Uncertainty ({SCORE_NAMES.get(record.ranked_by, record.ranked_by)})",
        "Share of the predictions",
        curves,
    )
