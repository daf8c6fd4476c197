"""A record as the rows of `predictions.csv` and `scores.csv`, and as the metrics of a validation.

Each has a default that follows from what the task declares, and a protocol by which a task gives its own.
"""

from typing import Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd

from uq_lightning.core.metric_spec import PER_IMAGE
from uq_lightning.core.record import Record


@runtime_checkable
class HasTable(Protocol):
    def table(self, record: Record) -> pd.DataFrame: ...


@runtime_checkable
class HasScoreTable(Protocol):
    def scores(self, record: Record) -> dict[str, np.ndarray]: ...


@runtime_checkable
class HasValidationMetrics(Protocol):
    def validation_metrics(self, record: Record) -> dict[str, float]: ...


def prediction_table(record: Record) -> pd.DataFrame:
    """The rows of `predictions.csv`."""
    if isinstance(record.task, HasTable):
        return record.task.table(record)
    own = {name: getattr(record, name) for name in (*record.task.columns, "uncertainty")}
    return with_shared_columns(record, {"label": record.labels} | own)


def with_shared_columns(record: Record, first: dict[str, Any], last: dict[str, Any] | None = None) -> pd.DataFrame:
    """A table of a task's `first` and `last` columns around those that every task has. None is left out."""
    refer = 0 if record.refer is None else record.refer.astype(int)
    shared = {"refer": refer, "reason": record.reasons, "patient": record.patient_names}
    columns = {"id": record.ids} | first | shared | (last or {})
    return pd.DataFrame({name: each for name, each in columns.items() if each is not None})


def declared_scores(record: Record) -> dict[str, np.ndarray]:
    """The record's scores, and each image's value of each metric, by which `uq-compare` pairs any task's runs."""
    per_image = {} if record.labels is None else _per_image(record)
    return record.scores | {PER_IMAGE + key: np.asarray(values, float) for key, values in per_image.items()}


def validation_metrics(record: Record) -> dict[str, float]:
    """The few metrics that every validation logs. There are none without labels."""
    if record.labels is None:
        return {}
    if isinstance(record.task, HasValidationMetrics):
        return record.task.validation_metrics(record)
    return {key: float(values.mean()) for key, values in _per_image(record).items()}


def _per_image(record: Record) -> dict[str, np.ndarray]:
    return {key: spec.per_image(record) for key, spec in record.task.metrics.items() if spec.per_image}
