"""What every record can do: a row for each image, which can be selected and joined."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from uq_lightning.core.errors import UndefinedError


@dataclass(frozen=True)
class Rows:
    """A dataclass whose arrays, tables and dicts of arrays all have one row for each image."""

    def select(self, rows: np.ndarray) -> Self:
        """The images at these positions, or under this mask: a subgroup."""
        return replace(self, **{each.name: selected(getattr(self, each.name), rows) for each in fields(self)})

    @classmethod
    def joined(cls, records: Sequence[Self]) -> Self:
        """The rows of one record after another's, as the folds of a cross-validation are."""
        return cls(**{each.name: _joined([getattr(record, each.name) for record in records]) for each in fields(cls)})


@dataclass(frozen=True, kw_only=True)
class LabelledRows(Rows):
    """What the records of findings and of numbers have in common. See `Predictions` for the attributes."""

    ids: np.ndarray
    labels: np.ndarray | None
    groups: np.ndarray
    columns: pd.DataFrame | None = None
    scores: dict[str, np.ndarray] = field(default_factory=dict)
    refer: np.ndarray | None = None
    unfamiliar: np.ndarray | None = None
    another_site: np.ndarray | None = None
    blank: np.ndarray | None = None
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def known_labels(self) -> np.ndarray:
        if self.labels is None:
            raise UndefinedError("the images have no labels")
        return self.labels

    @property
    def sampled(self) -> bool:
        return bool(self.scores["draws"].max() > 1)

    @property
    def reasons(self) -> np.ndarray:
        return reasons_of(self)

    @property
    def referral_columns(self) -> dict[str, Any]:
        """`refer`, `reason` and any `patient`, for `predictions.csv`."""
        columns = {"refer": 0 if self.refer is None else self.refer.astype(int), "reason": self.reasons}
        if self.columns is not None and "patient" in self.columns:
            columns["patient"] = self.columns["patient"].to_numpy()
        return columns


def reasons_of(record: Any) -> np.ndarray:
    """Why each image is referred: `unreadable`, `unfamiliar` or `uncertain`; or else empty."""
    reasons = np.full(len(record), "", object)
    for reason, mask in (("uncertain", record.refer), ("unfamiliar", record.unfamiliar), ("unreadable", record.blank)):
        if mask is not None:
            reasons[mask] = reason
    return reasons


def selected(value: Any, rows: np.ndarray) -> Any:
    """These rows of an array, a table or a dict of them. Anything else is about all rows, and stays."""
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
        return {name: _joined([each[name] for each in values]) for name in first}
    if isinstance(first, tuple):
        return tuple(dict.fromkeys(note for notes in values for note in notes))
    return first
