"""A stream of cases, each of which is one patient's visit."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

# By name, with the value where a source has none.
COLUMNS = {
    "source": "",
    "time": pd.NaT,
    "model": "",
    "patient": "",  # as the results name them, or else the image
    "person": "",  # equal for all cases of one patient
    "visit": "",  # what tells it from the patient's other visits in its table
    "day": "",  # of the visit, and not of its prediction
    "images": None,  # their names
    "finding": "",
    "score": np.nan,  # what is watched; NaN for a patient who was not screened
    "positive": np.nan,  # this and the rest are 0, 1, or NaN where unknown
    "reviewed": np.nan,
    "odd": np.nan,  # an image is unfamiliar or unreadable
    "diseased": np.nan,
}


@dataclass(frozen=True)
class Cases:
    """A `table` with the `COLUMNS`, and a row for each patient, visit and finding.

    Attributes:
        offsets: Each row's site features, or NaN. They have no width where none are known.
    """

    table: pd.DataFrame
    offsets: np.ndarray
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, table: pd.DataFrame, offsets: np.ndarray | None = None, notes: Iterable[str] = ()) -> Self:
        table = table.assign(**{name: usual for name, usual in COLUMNS.items() if name not in table})[list(COLUMNS)]
        return cls(table.reset_index(drop=True), np.empty((len(table), 0)) if offsets is None else offsets, (*notes,))

    @classmethod
    def joined(cls, parts: Sequence["Cases"]) -> Self:
        """Concatenate streams, and add the column `part` with the number of each case's own."""
        table = pd.concat([each.table.assign(part=number) for number, each in enumerate(parts)], ignore_index=True)
        width = max(each.offsets.shape[1] for each in parts)
        offsets = [
            each.offsets if each.offsets.shape[1] == width else np.full((len(each.table), width), np.nan)
            for each in parts
        ]
        return cls(table, np.concatenate(offsets), tuple(dict.fromkeys(note for each in parts for note in each.notes)))

    def select(self, rows: np.ndarray) -> Self:
        return type(self)(self.table.iloc[rows].reset_index(drop=True), self.offsets[rows], self.notes)

    def of_finding(self, name: str) -> Self:
        return self.select(np.flatnonzero(self.table["finding"] == name))

    def shuffled(self) -> Self:
        """The cases in the order of a hash of the patients' names, so that two keep their order as others are added."""
        return self.select(np.argsort(pd.util.hash_array(self.table["patient"].to_numpy(object)), kind="stable"))

    def in_earlier_part(self, *columns: str | pd.Series) -> pd.Series:
        """Which of these joined cases share their patient, finding and `columns` with one of an earlier part."""
        firsts = self.table.groupby(["patient", "finding", *columns], dropna=False)["part"].transform("min")
        return firsts < self.table["part"]

    def without_repeats(self, are_repeats: pd.Series) -> Self:
        note = f"Results that repeat an earlier one, and count once: {are_repeats.sum():,}."
        return self.select(np.flatnonzero(~are_repeats)).noting(note) if are_repeats.any() else self

    def noting(self, *notes: str) -> Self:
        return replace(self, notes=(*self.notes, *notes))


def any_of(marks: np.ndarray, keys: Iterable[object]) -> np.ndarray:
    """For each row, whether any with its key is marked 1. NaN where none is, and one is not known."""
    by_key = pd.Series(np.nan_to_num(marks, nan=0.5)).groupby(np.asarray(keys)).transform("max")
    return by_key.replace(0.5, np.nan).to_numpy()
