"""Reading a folder of results back, so that `uq-compare` can compute its metrics again image by image."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from uq_lightning.core.errors import InputError, UndefinedError
from uq_lightning.metrics.influence import Linearised

# Each metric's key less the split, its ground truth indexed by `id` or by `patient`, and what computes it. Two runs'
# metrics are paired where their ground truth is equal.
SavedMetrics = Iterator[tuple[str, pd.Series, Callable[[], Linearised]]]


def read_result(path: Path, wanted: Callable[[str], object] = lambda _: True) -> pd.DataFrame:
    """The `wanted` columns of a table that this package or an export wrote."""
    # Names stay as they are written: `007` is not `7`, and `NA` may be a class.
    texts = dict.fromkeys(("id", "label", "prediction", "patient", "visit", "finding", "model"), str)
    try:
        columns = list(filter(wanted, pd.read_csv(path, nrows=0)))
        blanks = {column: [""] for column in columns if column not in texts}
        return pd.read_csv(path, usecols=columns, dtype=texts, keep_default_na=False, na_values=blanks)
    except ValueError as error:
        raise InputError(f"{path} is damaged.") from error


@dataclass(frozen=True)
class ResultFolder:
    """The files that a command has written into one folder.

    Attributes:
        settings: None for a folder of `uq-eval`, and for a job that has not begun.
        metrics: None until it has finished.
    """

    folder: Path
    settings: dict[str, Any] | None
    metrics: dict[str, float | None] | None

    def table(self, name: str, key: str, wanted: Callable[[str], object] = lambda _: True) -> pd.DataFrame:
        """The `wanted` columns of a CSV file in the folder, indexed and sorted by `key`. Empty without the file."""
        path = self.folder / name
        if not path.exists():
            return pd.DataFrame()
        table = read_result(path, lambda column: column == key or wanted(column))
        if key not in table:
            raise InputError(f"{path} is damaged.")
        return table.set_index(key).sort_index(kind="stable")

    @cached_property
    def predictions(self) -> pd.DataFrame:
        return self.table("predictions.csv", "id")

    @cached_property
    def labels(self) -> pd.DataFrame:
        """The label columns of `predictions.csv`: `label`, or several of `label_<name>`, or none."""
        return self.predictions.filter(regex=r"(?s)\Alabel(_.+)?\Z")


def if_complete(measure: Callable[..., Linearised], *columns: pd.Series | np.ndarray) -> Linearised:
    """`measure(*columns)`, which is undefined if any value is missing: dropping rows would unpair the runs."""
    arrays = [np.asarray(column, float) for column in columns]
    if np.isnan(arrays).any():
        raise UndefinedError("some rows have no value")
    return measure(*arrays)
