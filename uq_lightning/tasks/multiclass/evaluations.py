"""A classifier's accuracy, calibration, selective prediction and conformal sets."""

from dataclasses import replace
from functools import partial

import numpy as np

from uq_lightning.core.errors import UndefinedError
from uq_lightning.core.probabilities import margin_uncertainty, probabilities
from uq_lightning.core.record import Record
from uq_lightning.evaluations.by_task import Calibration, Discrimination, Referral, Sets
from uq_lightning.evaluations.context import EvaluationContext, mean
from uq_lightning.evaluations.curves import (
    DIAGONAL,
    SCORE_NAMES,
    method_name,
    referral_chart,
    referral_series,
    reliability_points,
    roc_series,
    uncertainty_chart,
)
from uq_lightning.evaluations.section import Headline, Lines, Matrix, Metric, ReportSection
from uq_lightning.metrics.calibration import calibrated_errors, log_losses, reliability, squared_errors
from uq_lightning.metrics.discrimination import area_under_roc, quadratic_kappa
from uq_lightning.metrics.intervals import are_enough
from uq_lightning.metrics.patients import counts_differ, patient_weights
from uq_lightning.metrics.referral import area_under_risk_coverage, retained_error

REPEATS = 1000  # simulated test sets: with fewer, the 95th percentile is off by enough to be passed in 7% of runs


def discrimination(context: EvaluationContext, settings: Discrimination) -> ReportSection:
    record = context.predictions
    classes, labels, method = context.model.classes, record.known_labels, method_name(record)
    section = ReportSection("Accuracy")
    columns = {"": (method, record.log_probs)}
    if record.sampled:
        columns["_one_pass"] = ("One pass", record.one_pass)
    for suffix, (column, log_probs) in columns.items():
        predicted = log_probs.argmax(1)
        section.add(f"accuracy{suffix}", context.proportion(predicted == labels), context.title("accuracy"), column)
        if len(classes) > 20:
            top = (np.argpartition(-log_probs, 5, axis=1)[:, :5] == labels[:, None]).any(1)
            section.add(f"top5_accuracy{suffix}", context.proportion(top), "Top-5 accuracy", column)
        if classes.ordered:
            kappa = context.estimate(quadratic_kappa, classes.grades[predicted], classes.grades[labels])
            section.add(f"kappa{suffix}", kappa, context.title("kappa"), column)
    if classes.ordered:
        median = classes.grades[classes.median(record.probs)]
        kappa = context.estimate(quadratic_kappa, median, classes.grades[labels])
        section.add("kappa_median", kappa, "Quadratic kappa of the median grade", method)
        section.main += ["kappa", "kappa_median"]
        section.notes.append(
            "Kappa is agreement with the labels beyond chance, from 0 to 1, in which a miss by two grades counts "
            "four times a miss by one. The prediction is the likeliest grade; the median grade is wrong more "
            "often, but by less. It is in scores.csv."
        )
    commonest = np.bincount(labels).max() / len(labels)
    detail = f"Always naming the commonest class would score {commonest:.1%}."
    section.headlines.append(Headline(context.title("accuracy"), section["accuracy"], detail))
    section.warnings += _no_skill_warnings(record, classes.shown, section["accuracy"])
    if len(classes) <= settings.max_classes:
        _add_class_metrics(context, section)
    return section


def _add_class_metrics(context: EvaluationContext, section: ReportSection) -> None:
    record = context.predictions
    names, labels, plain = context.model.classes.names, record.known_labels, probabilities(record.one_pass)
    curves, shown = [DIAGONAL], context.model.classes.shown
    for position, name in enumerate(names):
        positive, called = labels == position, record.predicted == position
        row = f"{shown[position]} (n = {positive.sum()})"
        metrics = {
            "sensitivity": context.proportion(called, positive),
            "specificity": context.proportion(~called, ~positive),
            "auc": context.estimate(area_under_roc, record.probs[:, position], positive),
        }
        for key, metric in metrics.items():
            section.add(f"class_{name}/{key}", metric, row, context.title(key), "Class")
        curves += roc_series(shown[position], record.probs[:, position], positive, position, dashed=False)
        if record.sampled:
            auc = context.estimate(area_under_roc, plain[:, position], positive)
            section.add(f"class_{name}/auc_one_pass", auc, row, "AUC, one pass", "Class")
            curves += roc_series("", plain[:, position], positive, position, dashed=True)
    counts = np.bincount(labels * len(names) + record.predicted, minlength=len(names) ** 2).reshape(len(names), -1)
    section.charts["confusion"] = Matrix(
        "Confusion matrix", "Images; the shade is the share of the row.", "Predicted", "Label", shown, counts
    )
    caption = "Each class against the rest."
    if record.sampled:
        caption += f" Solid: {method_name(record)}. Dashed: one pass."
    chart = Lines("ROC by class", caption, "1 − specificity", "Sensitivity", curves)
    section.charts["roc"] = chart if len(names) == 2 else replace(chart, compared="never")


def _no_skill_warnings(record: Record, names: tuple[str, ...], accuracy: Metric) -> list[str]:
    labels, named = record.known_labels, np.unique(record.predicted)
    if len(np.unique(labels)) < 2:
        return []
    if len(named) == 1:
        return [f"The model names the class {names[named[0]]} for every image, so its accuracy shows no skill."]
    # What the same predictions would score if they were dealt out to the images at random.
    true, called = (np.bincount(each, minlength=len(names)) for each in (labels, record.predicted))
    chance = true @ called / len(labels) ** 2
    if accuracy.interval and accuracy.interval[0] <= chance:
        return [
            f"The model is not shown to beat chance: its accuracy is {accuracy.in_full}, "
            f"and guessing scores {chance:.1%}."
        ]
    return []


def calibration(context: EvaluationContext, settings: Calibration) -> ReportSection:
    record = context.predictions
    labels, correct, section = record.known_labels, ~record.errors, ReportSection("Calibration")
    table = reliability(record.confidence, correct, settings.bins, settings.binning)
    # ECE is biased upward, and more so in a resample: its floor says more than a bootstrap interval would.
    groups = context.images.groups
    chance = calibrated_errors(record.confidence, settings.bins, settings.binning, REPEATS, correct, groups)
    ece = section.add(
        "ece", Metric(table.error), f"Expected calibration error ({settings.bins} bins of equal {settings.binning})"
    )
    floor = section.add("ece_floor", Metric(float(chance.mean())), "ECE under perfect calibration, on as many images")
    limit = section.add(
        "ece_limit", Metric(float(np.quantile(chance, 0.95))), "95th percentile of ECE under perfect calibration"
    )
    estimate = partial(context.estimate, mean, interval=are_enough(groups[record.errors]))
    section.add("nll", estimate(log_losses(record.log_probs, labels)), f"{context.title('nll')} (nats)")
    section.add("brier", estimate(squared_errors(record.probs, labels)), context.title("brier"))
    excess = estimate(record.confidence - correct, format="+.3f")
    section.add("overconfidence", excess, "Mean confidence less accuracy")
    detail = (
        f"A perfectly calibrated model would score about {floor} on these {len(record):,} images, "
        f"and up to {limit} by chance."
    )
    section.headlines.append(Headline(context.title("ece"), ece, detail))
    points = reliability_points(record.confidence, correct, groups, settings.bins, settings.binning)
    section.charts["reliability"] = Lines(
        "Reliability diagram",
        "Points below the diagonal are overconfident. Bars are 95% intervals.",
        "Confidence",
        "Accuracy",
        [DIAGONAL, points],
    )
    return section


def error_ratio(uncertainty: np.ndarray, errors: np.ndarray) -> float:
    """The error among the surer half, over the error among all."""
    if not errors.any():
        raise UndefinedError("there are no mistakes")
    return retained_error(uncertainty, errors, 0.5) / errors.mean()


def aurc_gain(uncertainty: np.ndarray, errors: np.ndarray, *baseline: np.ndarray) -> float:
    return area_under_risk_coverage(*baseline) - area_under_risk_coverage(uncertainty, errors)


def referral(context: EvaluationContext, _: Referral) -> ReportSection:
    record = context.predictions
    section = ReportSection("Referral")
    if record.refer is not None:
        _add_fitted_rule(context, section, record.refer)
    _add_rankings(context, section)
    _add_uncertainty_histogram(context, section)
    return section


def _add_fitted_rule(context: EvaluationContext, section: ReportSection, refer: np.ndarray) -> None:
    errors = context.predictions.errors
    shares = {
        "referred": (context.title("referred"), refer, None),
        "error": ("Error among all images", errors, None),
        "error_kept": (context.title("error_kept"), errors, ~refer),
        "error_referred": ("Error among the images referred", errors, refer),
        "errors_caught": ("Mistakes that are referred", refer, errors),
    }
    for key, (row, hits, among) in shares.items():
        context.add_proportion(section, key, hits, among, row=row, table="The fitted rule")
    referred, overall, accepted, caught = (section[key] for key in ("referred", "error", "error_kept", "errors_caught"))
    detail = f"Error is {overall} among all images and {accepted.in_full} among those kept."
    if accepted.value is None:
        detail = "No image is kept."
    elif caught.value is not None:
        detail += f" Referral catches {caught} of the mistakes."
    if "error_kept_by_patient" in section.cells and accepted.value is not None:
        detail += f" By patient, error among those kept is {section['error_kept_by_patient'].in_full}."
        section.notes.append(
            "Patients have different numbers of images. An error bound holds by patient: for one random image of "
            "a random patient. The other metrics count every image alike."
        )
    section.headlines.append(Headline("Referred", referred, detail))


def _add_rankings(context: EvaluationContext, section: ReportSection) -> None:
    record = context.predictions
    method, errors = method_name(record), record.errors
    in_use = SCORE_NAMES.get(record.ranked_by, record.ranked_by)
    rankings = {"": (f"{method}, {in_use} (in use)", record.uncertainty, errors)}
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
        add = partial(section.add, row=name, table="Ranked by")
        add(f"aurc{suffix}", estimate(area_under_risk_coverage, *columns, format=".4f"), column=context.title("aurc"))
        half = estimate(partial(retained_error, referred=0.5), *columns, format=".1%")
        add(f"error{suffix}@0.5", half, column="Error of the surer half")
        ratio = estimate(error_ratio, *columns, format=".2f")
        add(f"error_ratio{suffix}@0.5", ratio, column="Ratio to the overall error")
        add(f"error_auc{suffix}", context.estimate(area_under_roc, *columns), column="AUC for mistakes")
        curves.append(referral_series(name, partial(retained_error, *columns), dashed=suffix == "_one_pass"))
    if record.sampled:
        gain = estimate(aurc_gain, record.uncertainty, errors, *baseline, format="+.4f")
        section.add("aurc_gain", gain, f"Risk-coverage area saved by {method} over the one-pass margin", table="Draws")
        if gain.interval:
            low, high = gain.interval
            verdict = "better than" if low > 0 else "worse than" if high < 0 else "not clearly different from"
            section.notes.append(f"On these images, referral by {method} is {verdict} referral by the one-pass margin.")
    section.charts["referral"] = referral_chart("Error", curves, errors.mean())


def _add_uncertainty_histogram(context: EvaluationContext, section: ReportSection) -> None:
    record = context.predictions
    for name, chosen in (("right", ~record.errors), ("wrong", record.errors)):
        typical = context.estimate(mean, record.uncertainty, chosen)
        section.add(f"uncertainty_{name}", typical, f"Mean over {name} predictions", table="Uncertainty")
    score = SCORE_NAMES.get(record.ranked_by, record.ranked_by)
    section.charts["uncertainty"] = uncertainty_chart(record.uncertainty, record.errors, score)


def sets(context: EvaluationContext, settings: Sets) -> ReportSection:
    record = context.predictions
    section, names = ReportSection("Prediction sets"), context.model.classes.names
    if record.sets is None:
        return section
    labels, sizes = record.known_labels, record.sets.sum(1)
    covered = record.sets[np.arange(len(labels)), labels]
    coverage = context.add_proportion(section, "set_coverage", covered)
    size = section.add("set_size", context.estimate(mean, sizes, format=".2f"), context.title("set_size"))
    section.add("set_single", context.proportion(sizes == 1), "Sets of one class")
    section.add("set_empty", context.proportion(sizes == 0), "Empty sets")
    detail = f"A set holds {size} of the {len(names)} classes on average."
    groups = context.images.groups
    if counts_differ(groups):
        typical = context.estimate(_weighted_mean, sizes, patient_weights(groups), format=".2f")
        section.add("set_size_by_patient", typical, context.title("set_size"), "By patient")
        promised = section["set_coverage_by_patient"]
        detail += f" By patient, which is what the sets promise, {promised.in_full} hold the label."
    section.headlines.append(Headline(context.title("set_coverage"), coverage, detail))
    shown = names if len(names) <= settings.max_classes else ()
    classes_by_patient = any(counts_differ(groups[labels == position]) for position in range(len(shown)))
    # As `per_class` fits them: a patient counts once for each label that they have.
    weights = patient_weights(groups * len(names) + labels)
    for position, name in enumerate(shown):
        among = labels == position
        row = f"{name} (n = {among.sum()})"
        typical = context.estimate(mean, sizes[among], format=".2f", interval=False)
        section.add(f"class_{name}/set_coverage", context.proportion(covered, among), row, "Coverage", "Class")
        if classes_by_patient:
            promised = context.proportion(covered, among, weights)
            section.add(f"class_{name}/set_coverage_by_patient", promised, row, "Coverage by patient", "Class")
        section.add(f"class_{name}/set_size", typical, row, context.title("set_size"), "Class")
    if counts_differ(groups) or classes_by_patient:
        section.notes.append(
            "Patients have different numbers of images. The sets promise their coverage by patient: for one random "
            "image of a random patient. The other metrics count every image alike."
        )
    return section


def _weighted_mean(values: np.ndarray, weights: np.ndarray) -> float:
    return float(np.average(values, weights=weights))
