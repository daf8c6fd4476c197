"""What every record can do: a row for each image, which can be selected and joined."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import pandas as pd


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
