"""A classifier's folder of results, read back for `uq-compare`."""

import re
from functools import partial

import numpy as np
import pandas as pd

from uq_lightning.data.classes import Classes
from uq_lightning.evaluations.saved import ResultFolder, SavedMetrics, if_complete
from uq_lightning.metrics.calibration import log_losses, squared_errors
from uq_lightning.metrics.influence import Linearised, of_auc, of_kappa, of_mean, of_proportion, of_risk_coverage
from uq_lightning.tasks.multiclass.screening import with_unscored_as_wrong

_ONSET = r"onset(-?\d+)_median"


def saved_names(run: ResultFolder) -> tuple[str, ...] | None:
    """The classes in the order of the model's outputs, or None if the folder is not a classifier's."""
    rows = run.predictions
    names = [column[2:] for column in rows if column.startswith("p_")]
    if not names or "prediction" not in rows:
        return None
    # Beside the column `positive`, `p_positive` is a screening rule's score, unless a class has that name too.
    is_a_class = (rows.filter(["label", "prediction"]) == "positive").any(axis=None)
    is_a_score = "positive" in rows and len(names) > 2 and not is_a_class
    return tuple(name for name in names if not (is_a_score and name == "positive"))


def saved_metrics(run: ResultFolder) -> SavedMetrics:
    rows = run.predictions
    scores = run.table("scores.csv", "id", partial(re.fullmatch, f"{_ONSET}|has_disease")).reindex(rows.index)
    if {"label", "uncertainty"} <= set(rows):
        yield from _of_classes(run, rows, scores)
    yield from screening_metrics("screening", rows.join(scores))
    yield from screening_metrics("patient", run.table("patients.csv", "patient"))


def _of_classes(run: ResultFolder, rows: pd.DataFrame, scores: pd.DataFrame) -> SavedMetrics:
    names, truth = saved_names(run) or (), rows["label"]
    # A name that a spreadsheet would run has an apostrophe in a cell, and none in a `p_` header.
    positions = {prefix + name: position for prefix in ("'", "") for position, name in enumerate(names)}
    if not rows[["label", "prediction"]].isin(positions.keys()).all(axis=None):
        return
    labels, predicted = (rows[column].map(positions).to_numpy() for column in ("label", "prediction"))
    probs, grades = rows[[f"p_{name}" for name in names]].to_numpy(float), Classes(names).grades
    with np.errstate(divide="ignore"):
        log_probs = np.log(probs)
    yield "accuracy", truth, partial(of_proportion, predicted == labels)
    if "test/kappa" in (run.metrics or {}) or (run.settings or {}).get("classes.ordered"):
        yield "kappa", pd.Series(grades[labels], rows.index), partial(of_kappa, grades[predicted], grades[labels])
    if len(names) == 2:
        # Both classes have the same AUC. The odds keep apart what the file's digits round to a probability of 1.
        chosen = names.index(max(names))
        odds = log_probs[:, chosen] - log_probs[:, 1 - chosen]
        yield f"class_{names[chosen]}/auc", truth, partial(of_auc, odds, labels == chosen)
    for column in scores:
        if onset := re.fullmatch(_ONSET, column):
            diseased = grades[labels] >= int(onset[1])
            measure = partial(if_complete, of_auc, scores[column], diseased)
            yield f"auc_onset{onset[1]}", pd.Series(diseased, rows.index), measure
    yield "nll", truth, lambda: of_mean(log_losses(log_probs, labels))
    yield "brier", truth, lambda: of_mean(squared_errors(probs, labels))
    yield "aurc", truth, partial(if_complete, of_risk_coverage, rows["uncertainty"], predicted != labels)


def screening_metrics(unit: str, rows: pd.DataFrame) -> SavedMetrics:
    if not {"p_positive", "positive", "has_disease"} <= set(rows):
        return
    truth = rows["has_disease"].astype(float)
    scores, called = map(pd.Series, with_unscored_as_wrong(rows["p_positive"], rows["positive"], truth.to_numpy() == 1))
    yield f"{unit}/auc", truth, partial(if_complete, of_auc, scores, truth)
    yield f"{unit}/sensitivity", truth, partial(if_complete, partial(_sensitivity_or_specificity, 1), called, truth)
    yield f"{unit}/specificity", truth, partial(if_complete, partial(_sensitivity_or_specificity, 0), called, truth)


def _sensitivity_or_specificity(kind: int, called: np.ndarray, truth: np.ndarray) -> Linearised:
    return of_proportion(called == kind, truth == kind)
