"""Metrics that are computed again from a folder of results, so that each image's part in them is known."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from uq_lightning.core.errors import UndefinedError
from uq_lightning.metrics.influence import Linearised

# Each metric's key less the split, its ground truth indexed by `id` or by `patient`, and what computes it. Two runs'
# metrics are paired where their ground truth is equal.
SavedMetrics = Iterator[tuple[str, pd.Series, Callable[[], Linearised]]]


def if_complete(measure: Callable[..., Linearised], *columns: pd.Series | np.ndarray) -> Linearised:
    """Leaving out the rows that have no value would unpair the runs, and flatter one of them."""
    arrays = [np.asarray(column, float) for column in columns]
    if np.isnan(arrays).any():
        raise UndefinedError("some rows have no value")
    return measure(*arrays)
