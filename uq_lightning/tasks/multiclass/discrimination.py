"""How often the model is right, and which classes it confuses."""

import numpy as np

from uq_lightning.core.probabilities import probabilities
from uq_lightning.core.record import Record
from uq_lightning.evaluations.by_task import Discrimination
from uq_lightning.evaluations.context import EvaluationContext
from uq_lightning.evaluations.curves import DIAGONAL, method_name, roc_series
from uq_lightning.evaluations.section import Headline, Lines, Matrix, Metric, ReportSection
from uq_lightning.metrics.discrimination import area_under_roc, quadratic_kappa


def discrimination(context: EvaluationContext, settings: Discrimination) -> ReportSection:
    record = context.predictions
    classes, labels, method = context.model.classes, record.known_labels, method_name(record)
    found = ReportSection("Accuracy")
    columns = {"": (method, record.log_probs)}
    if record.sampled:
        columns["_one_pass"] = ("One pass", record.one_pass)
    for suffix, (column, log_probs) in columns.items():
        predicted = log_probs.argmax(1)
        found.add(f"accuracy{suffix}", context.proportion(predicted == labels), context.title("accuracy"), column)
        if len(classes) > 20:
            top = (np.argpartition(-log_probs, 5, axis=1)[:, :5] == labels[:, None]).any(1)
            found.add(f"top5_accuracy{suffix}", context.proportion(top), "Top-5 accuracy", column)
        if classes.ordered:
            kappa = context.estimate(quadratic_kappa, classes.grades[predicted], classes.grades[labels])
            found.add(f"kappa{suffix}", kappa, context.title("kappa"), column)
    if classes.ordered:
        median = classes.grades[classes.median(record.probs)]
        kappa = context.estimate(quadratic_kappa, median, classes.grades[labels])
        found.add("kappa_median", kappa, "Quadratic kappa of the median grade", method)
        found.main += ["kappa", "kappa_median"]
        found.notes.append(
            "Kappa is agreement with the labels beyond chance, from 0 to 1, in which a miss by two grades counts "
            "four times a miss by one. The prediction is the likeliest grade; the median grade is wrong more "
            "often, but by less. It is in scores.csv."
        )
    commonest = np.bincount(labels).max() / len(labels)
    detail = f"Always naming the commonest class would score {commonest:.1%}."
    found.headlines.append(Headline(context.title("accuracy"), found.cells["accuracy"].metric, detail))
    found.warnings += _failures(record, classes.shown, found.cells["accuracy"].metric)
    if len(classes) <= settings.max_classes:
        _by_class(context, found)
    return found


def _by_class(context: EvaluationContext, found: ReportSection) -> None:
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
            found.add(f"class_{name}/{key}", metric, row, context.title(key), "Class")
        curves += roc_series(shown[position], record.probs[:, position], positive, position, dashed=False)
        if record.sampled:
            auc = context.estimate(area_under_roc, plain[:, position], positive)
            found.add(f"class_{name}/auc_one_pass", auc, row, "AUC, one pass", "Class")
            curves += roc_series(name, plain[:, position], positive, position, dashed=True)
    counts = np.bincount(labels * len(names) + record.predicted, minlength=len(names) ** 2).reshape(len(names), -1)
    found.charts["confusion"] = Matrix(
        "Confusion matrix", "Images; the shade is the share of the row.", "Predicted", "Label", shown, counts
    )
    caption = "Each class against the rest."
    if record.sampled:
        caption += f" Solid: {method_name(record)}. Dashed: one pass."
    found.charts["roc"] = Lines("ROC by class", caption, "1 − specificity", "Sensitivity", curves)


def _failures(record: Record, names: tuple[str, ...], accuracy: Metric) -> list[str]:
    labels, named = record.known_labels, np.unique(record.predicted)
    if len(np.unique(labels)) < 2:
        return []
    if len(named) == 1:
        return [f"The model names the class {names[named[0]]} for every image, so its accuracy shows no skill."]
    # What the same predictions would score if they were dealt out to the images at random.
    chance = (
        np.bincount(labels, minlength=len(names))
        @ np.bincount(record.predicted, minlength=len(names))
        / len(labels) ** 2
    )
    if accuracy.interval and accuracy.interval[0] <= chance:
        return [
            f"The model is not shown to beat chance: its accuracy is {accuracy.in_full}, "
            f"and guessing scores {chance:.1%}."
        ]
    return []
