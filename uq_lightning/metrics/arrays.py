"""Checking what a metric is given. Nothing is guessed: logits in place of probabilities are an error."""

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from uq_lightning.errors import InputError, UndefinedError

Array = ArrayLike | Tensor


def as_array(values: Array, name: str, axes: int = 1) -> np.ndarray:
    """A double-precision array of `axes` dimensions, with some rows and no NaN."""
    array = np.asarray(values.detach().cpu().double() if isinstance(values, Tensor) else values, dtype=np.float64)
    if array.ndim != axes:
        raise InputError(f"{name} must have shape {'[N]' if axes == 1 else '[N, C]'}, not {list(array.shape)}.")
    if np.isnan(array).any():
        raise InputError(f"{name} holds NaN.")
    if not len(array):
        raise UndefinedError("there are no such images")
    return array


def as_columns(**columns: Array) -> list[np.ndarray]:
    """Arrays `[N]` of one length."""
    arrays = [as_array(values, name) for name, values in columns.items()]
    if len({len(array) for array in arrays}) > 1:
        raise InputError(f"{' and '.join(columns)} differ in length: {[len(array) for array in arrays]}.")
    return arrays


def as_labels(labels: Array, rows: np.ndarray) -> np.ndarray:
    """One class number for each row of `[N, C]`."""
    array = as_array(labels, "labels")
    if len(array) != len(rows):
        raise InputError(f"There are {len(array)} labels for {len(rows)} rows.")
    if array.min() < 0 or array.max() >= rows.shape[1] or (array % 1).any():
        raise InputError(f"Labels must be whole numbers from 0 to {rows.shape[1] - 1}.")
    return array.astype(np.int64)


def as_probabilities(probs: Array) -> np.ndarray:
    """`[N, C]` rows that sum to 1, within the rounding of half precision."""
    array = as_array(probs, "probs", 2)
    if array.min() < 0 or np.abs(array.sum(1) - 1).max() > 0.01:
        raise InputError("Each row of probs must be probabilities that sum to 1. Are these logits?")
    return array.clip(max=1)
