"""A segmentation's folder of results, read back for `uq-compare`."""

from functools import partial

import numpy as np
import pandas as pd

from uq_lightning.evaluations.saved import ResultFolder, SavedMetrics, if_complete
from uq_lightning.metrics.influence import Linearised


def saved_names(run: ResultFolder) -> tuple[str, ...] | None:
    columns = run.predictions.columns
    return tuple(name[5:] for name in columns if name.startswith("area_")) if "expected_dice" in columns else None


def saved_metrics(run: ResultFolder) -> SavedMetrics:
    scores = run.table("scores.csv", "id", lambda column: column.startswith(("intersection_", "union_")))
    if len(scores.columns):
        parts = (scores.reindex(run.labels.index).filter(regex=f"^{kind}_") for kind in ("intersection", "union"))
        yield "miou", pd.util.hash_pandas_object(run.labels), partial(if_complete, of_mean_iou, *parts)


def of_mean_iou(intersections: np.ndarray, unions: np.ndarray) -> Linearised:
    """Mean IoU with each image's influence, from pixel counts `[N, C]`. A class's IoU is a ratio of two sums."""
    intersections, unions = (each[:, unions.any(0)] for each in (intersections, unions))
    ious = intersections.sum(0) / unions.sum(0)
    influence = ((intersections - ious * unions) / unions.sum(0)).mean(1)
    return Linearised(float(ious.mean()), influence, np.full((1, len(unions)), 1 / len(unions)))
