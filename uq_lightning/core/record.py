"""A model's predictions for a set of images, whatever its task."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Protocol, Self, runtime_checkable

import numpy as np
import pandas as pd

from uq_lightning.core.errors import InputError, UndefinedError, listing
from uq_lightning.core.metric_spec import MetricSpec

# The columns that any record may have. Each is None until something has written it.
DECISIONS = ("refer", "sets", "unfamiliar", "another_site", "site_coordinates", "site_distance", "blank", "screening")


class Schema:
    """The part of a task that says what its record holds.

    Attributes:
        title: What a message calls a model of this task.
        columns: The columns that `summarise` gives. A step or an Evaluation suits any task that has those it reads.
        decisions: Further columns that only a post-hoc step writes.
        derived: Columns that are worked out from the others. One of these or of `columns` should be `uncertainty`.
        metrics: By their keys in `metrics.json`, less the split.
    """

    title: ClassVar[str] = "a model of this task"
    columns: ClassVar[tuple[str, ...]]
    decisions: ClassVar[tuple[str, ...]] = ()
    derived: ClassVar[Mapping[str, Callable[["Record"], Any]]] = {}
    metrics: ClassVar[Mapping[str, MetricSpec]] = {}


@runtime_checkable
class HasScores(Protocol):
    """A task with several scores, of which a predictor's `uncertainty` chooses the one that ranks the images."""

    @property
    def score_names(self) -> tuple[str, ...]: ...


@runtime_checkable
class Screens(Protocol):
    """A task for which a screening rule decides for each patient."""

    def patients(self, record: "Record") -> pd.DataFrame: ...


def score_names(task: Schema) -> tuple[str, ...]:
    return task.score_names if isinstance(task, HasScores) else ()


@dataclass(frozen=True)
class Record:
    """A model's predictions, with one row for each image. Draws are pooled, so their number costs no memory.

    Each of its `values`, and each column that its task derives from them, is an attribute. A classifier's record has
    `log_probs`, `probs`, `predicted`, `confidence`, `uncertainty` and `errors`; each task lists its own. Any record has
    these, which are None until a post-hoc step has written them:

    - `refer`: which images a person should see.
    - `sets`: whether each class or finding is in the image's conformal prediction set.
    - `unfamiliar`: which images are out of distribution, and `another_site`, whether their input is as a whole.
      That goes by the input's `site_distance`, which is from each image's `site_coordinates`.
    - `blank`: which images are one flat colour or nearly black. `predict` refers these, and unfamiliar ones.
    - `screening`: a table of `p_positive`, `positive` and any `has_disease`; and after `patient_`, the columns of
      `patients.csv` for the examination that the image is of.

    Attributes:
        ids: Each image's name.
        groups: Equal numbers for the images of one patient.
        labels: Each image's, or None where they are unknown.
        values: The named columns: arrays or tables with a row for each image.
        columns: What else is known of each image: its `patient`, and every other column of its label file, as text.
        ranked_by: The score that serves as `uncertainty`, where the task has several.
        notes: What the post-hoc steps have to say about these images as a whole.
        warnings: What may make the predictions for these images wrong.

    Example:
        ```python
        record = uq.tasks.Multiclass().record_of([[0.9, 0.1], [0.4, 0.6]], labels=[0, 0])
        assert record.select(record.errors).confidence.round(1) == 0.6
        ```
    """

    task: Schema
    ids: np.ndarray
    groups: np.ndarray
    labels: np.ndarray | None
    values: dict[str, Any]
    columns: pd.DataFrame | None = None
    ranked_by: str = "margin"
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    @classmethod
    def numbered(cls, task: Schema, labels: np.ndarray | None = None, **values: np.ndarray) -> Self:
        """A record of one pass over independent images, whose ids are their positions."""
        rows = np.arange(len(next(iter(values.values()))))
        return cls(task, rows.astype(str), rows, labels, {"draws": np.ones(len(rows), int)} | values)

    @classmethod
    def joined(cls, records: Sequence[Self]) -> Self:
        """Concatenate records, such as those of the folds of a cross-validation."""
        return cls(**{each.name: _joined([getattr(record, each.name) for record in records]) for each in fields(cls)})

    @classmethod
    def of_folds(cls, records: Sequence[Self], folds: Sequence[np.ndarray]) -> Self:
        """Join the folds' records in the images' original order. `folds` has each one's mask of rows."""
        return cls.joined(records).select(np.argsort(np.concatenate([np.flatnonzero(fold) for fold in folds])))

    @property
    def patients_or_ids(self) -> np.ndarray:
        """Each row's patient name, or the image's id where no patients are named."""
        return self.ids if self.patient_names is None else self.patient_names

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def has_patients(self) -> bool:
        """Otherwise each image stands for a patient, and no text speaks of any."""
        return self.patient_names is not None or len(np.unique(self.groups)) < len(self)

    def __getattr__(self, name: str) -> Any:
        own = vars(self)  # which is empty while a copy is being made
        if "task" in own and name in self.task.derived:
            return own.setdefault(name, self.task.derived[name](self))
        if "task" in own and (name in self.values or name in (*DECISIONS, *self.task.decisions)):
            return self.values.get(name)
        raise AttributeError(f"This record has no column {name!r}.")

    def updated(self, **values: Any) -> Self:
        """A copy with these columns added or replaced. A column that is set to None is dropped."""
        return replace(self, values={name: each for name, each in (self.values | values).items() if each is not None})

    def select(self, rows: np.ndarray) -> Self:
        """The record of the images at these positions, or under this mask."""
        return replace(self, **{each.name: selected(getattr(self, each.name), rows) for each in fields(self)})

    @property
    def known_labels(self) -> np.ndarray:
        if self.labels is None:
            raise UndefinedError("the images have no labels")
        return self.labels

    @property
    def scores(self) -> dict[str, np.ndarray]:
        """The further numbers of each image: `draws`, and whatever its task, predictor and post-hoc steps add."""
        others = {*self.task.columns, *self.task.decisions, *DECISIONS, "one_pass", "examination"}
        return {name: each for name, each in self.values.items() if name not in others and each.ndim == 1}

    def score(self, name: str) -> np.ndarray:
        """One of the `scores`, or one that the task derives, such as a classifier's `entropy` and `margin`."""
        derived = [each for each in score_names(self.task) if each in self.task.derived]
        if name not in (known := [*derived, *self.scores]):
            raise InputError(f"There is no score called {name!r}. There are {listing(known, 12)}.")
        return getattr(self, name) if name in derived else self.scores[name]

    @property
    def sampled(self) -> bool:
        """Whether the predictions come from several draws, and so differ from one pass."""
        return bool(self.values["draws"].max() > 1)

    @property
    def reasons(self) -> np.ndarray:
        """Why each image is referred: `unreadable`, `unfamiliar` or `uncertain`; or else empty."""
        reasons = np.full(len(self), "", object)
        for reason, mask in (("uncertain", self.refer), ("unfamiliar", self.unfamiliar), ("unreadable", self.blank)):
            if mask is not None:
                reasons[mask] = reason
        return reasons

    @property
    def patient_names(self) -> np.ndarray | None:
        return self.columns["patient"].to_numpy() if self.columns is not None and "patient" in self.columns else None

    def patients(self) -> pd.DataFrame:
        """The rows of `patients.csv`. `positive` is the threshold's call, and `decision` also takes in any referral."""
        if self.screening is None or not isinstance(self.task, Screens):
            raise InputError("A decision for each patient needs a model with a screening rule: screening=sensitivity.")
        return self.task.patients(self)


def selected(value: Any, rows: np.ndarray) -> Any:
    """Select rows of an array, a table or a dict of them. Any other value is returned as it is."""
    if isinstance(value, np.ndarray):
        return value[rows]
    if isinstance(value, pd.DataFrame):
        return value.iloc[rows].reset_index(drop=True)
    if isinstance(value, dict):
        return {name: selected(each, rows) for name, each in value.items()}
    return value


def _joined(values: list[Any]) -> Any:
    first = values[0]
    if isinstance(first, np.ndarray):
        return np.concatenate(values)
    if isinstance(first, pd.DataFrame):
        return pd.concat(values, ignore_index=True)
    if isinstance(first, dict):
        return {
            name: _joined([each[name] for each in values]) for name in first if all(name in each for each in values)
        }
    if isinstance(first, tuple):
        return tuple(dict.fromkeys(note for notes in values for note in notes))
    return first
