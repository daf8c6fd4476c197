"""A model's main figures, worked out again from its folder so that each image's part in them is known."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain

import numpy as np
import pandas as pd

from uq_lightning.core.errors import InputError, UndefinedError
from uq_lightning.data.classes import Classes
from uq_lightning.metrics.calibration import log_losses, squared_errors
from uq_lightning.metrics.influence import (
    Linearised,
    mean_over_findings,
    of_auc,
    of_kappa,
    of_mean,
    of_proportion,
    of_risk_coverage,
)
from uq_lightning.report.runs import Run
from uq_lightning.tasks.regression.task import gaussian_log_losses

_ONSET = r"onset(-?\d+)_median"


@dataclass(frozen=True)
class Figure:
    """One figure of one run.

    Attributes:
        truth: What the model is held against, by image or patient. Two runs' figures are paired where it is equal.
        patients: Each row's, where the folder names them.
        measured: The figure, or why it is undefined.
    """

    truth: pd.Series
    patients: np.ndarray | None
    measured: Linearised | str


def figures_of(run: Run) -> dict[str, Figure]:
    """By their keys in `metrics.json`. Empty for a folder without labels."""
    try:
        return _figures_of(run)
    except (InputError, ValueError) as error:
        raise InputError(f"The predictions in {run.folder} are damaged: {error}") from error


def _figures_of(run: Run) -> dict[str, Figure]:
    rows = run.table("predictions.csv", "id", lambda _: True)
    if run.findings:
        return _keyed(_of_findings(run.findings, rows), rows.get("patient"))
    if not {"label", "prediction", "uncertainty"} <= set(rows):
        return {}
    if not run.classes:
        return _keyed(_of_numbers(rows), rows.get("patient"))
    scores = run.table("scores.csv", "id", partial(re.fullmatch, f"{_ONSET}|has_disease")).reindex(rows.index)
    by_image = chain(_of_classes(run, rows, scores), _of_screening("screening", rows.join(scores)))
    decisions = run.table("patients.csv", "patient", lambda _: True)
    return _keyed(by_image, rows.get("patient")) | _keyed(_of_screening("patient", decisions), decisions.index)


_Measures = Iterator[tuple[str, pd.Series, Callable[[], Linearised]]]


def _keyed(measures: _Measures, patients: pd.Series | pd.Index | None) -> dict[str, Figure]:
    names = None if patients is None else patients.to_numpy()
    return {f"test/{key}": Figure(truth, names, _attempt(measure)) for key, truth, measure in measures}


def _of_classes(run: Run, rows: pd.DataFrame, scores: pd.DataFrame) -> _Measures:
    names, truth = run.classes, rows["label"]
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
            measure = partial(_complete, of_auc, scores[column], diseased)
            yield f"auc_onset{onset[1]}", pd.Series(diseased, rows.index), measure
    yield "nll", truth, lambda: of_mean(log_losses(log_probs, labels))
    yield "brier", truth, lambda: of_mean(squared_errors(probs, labels))
    yield "aurc", truth, partial(_complete, of_risk_coverage, rows["uncertainty"], predicted != labels)


def _of_findings(names: tuple[str, ...], rows: pd.DataFrame) -> _Measures:
    labels, measures = rows[[f"label_{name}" for name in names]], []
    for name, (_, truth) in zip(names, labels.items(), strict=True):
        # Masked labels weigh nothing. The figure is kept, since the mean needs it again.
        measure = cache(partial(_complete, of_auc, rows[f"p_{name}"], truth == 1, truth.notna()))
        yield f"{name}/auc", truth, measure
        if truth.nunique() == 2:
            measures.append(measure)
    if measures:
        yield "auc", pd.util.hash_pandas_object(labels), lambda: mean_over_findings([each() for each in measures])


def _of_numbers(rows: pd.DataFrame) -> _Measures:
    truth = rows["label"].astype(float)
    residuals = (truth - rows["prediction"].astype(float)).to_numpy()
    yield "mae", truth, partial(of_mean, np.abs(residuals))
    yield "nll", truth, partial(of_mean, gaussian_log_losses(residuals, rows["uncertainty"].to_numpy(float) ** 2))
    if "lower" in rows:
        yield "interval_coverage", truth, partial(of_proportion, truth.between(rows["lower"], rows["upper"]).to_numpy())
        yield "interval_width", truth, partial(of_mean, (rows["upper"] - rows["lower"]).to_numpy())


def _of_screening(unit: str, rows: pd.DataFrame) -> _Measures:
    if not {"p_positive", "positive", "has_disease"} <= set(rows):
        return
    truth, called = rows["has_disease"].astype(float), rows["positive"]
    yield f"{unit}/auc", truth, partial(_complete, of_auc, rows["p_positive"], truth)
    yield f"{unit}/sensitivity", truth, partial(_complete, partial(_called_rightly, 1), called, truth)
    yield f"{unit}/specificity", truth, partial(_complete, partial(_called_rightly, 0), called, truth)


def _called_rightly(kind: int, called: np.ndarray, truth: np.ndarray) -> Linearised:
    return of_proportion(called == kind, truth == kind)


def _complete(measure: Callable[..., Linearised], *columns: pd.Series | np.ndarray) -> Linearised:
    """Leaving out the rows that have no value would unpair the runs, and flatter one of them."""
    arrays = [np.asarray(column, float) for column in columns]
    if np.isnan(arrays).any():
        raise UndefinedError("some rows have no value")
    return measure(*arrays)


def _attempt(measure: Callable[[], Linearised]) -> Linearised | str:
    try:
        return measure()
    except UndefinedError as error:
        return str(error)
