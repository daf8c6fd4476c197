"""A multi-label model's folder of results, read back for `uq-compare`."""

from functools import cache, partial

import pandas as pd

from uq_lightning.evaluations.saved import ResultFolder, SavedMetrics, if_complete
from uq_lightning.metrics.influence import mean_over_findings, of_auc
from uq_lightning.tasks.multiclass.saved import screening_metrics


def saved_names(run: ResultFolder) -> tuple[str, ...] | None:
    """The findings that have a label and a probability."""
    names = [column.removeprefix("label_") for column in run.labels if column != "label"]
    return tuple(name for name in names if f"p_{name}" in run.predictions) or None


def saved_metrics(run: ResultFolder) -> SavedMetrics:
    names, rows = saved_names(run) or (), run.predictions
    labels, measures = rows[[f"label_{name}" for name in names]], []
    for name, (_, truth) in zip(names, labels.items(), strict=True):
        # Masked labels weigh nothing. The result is cached, since the mean needs it again.
        measure = cache(partial(if_complete, of_auc, rows[f"p_{name}"], truth == 1, truth.notna()))
        yield f"{name}/auc", truth, measure
        if truth.nunique() == 2:
            measures.append(measure)
    patients = run.table("patients.csv", "patient")
    for name, own in patients.dropna(subset="has_disease").groupby("finding") if "has_disease" in patients else ():
        yield from screening_metrics(f"{name}/patient", own)
    if measures:
        yield "auc", pd.util.hash_pandas_object(labels), lambda: mean_over_findings([each() for each in measures])
