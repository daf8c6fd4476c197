"""Checking what a metric is given. Nothing is guessed: logits in place of probabilities are an error."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from uq_lightning.core.errors import InputError, UndefinedError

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


def to_device_of(values: np.ndarray, given: Array) -> Tensor:
    """An array as a tensor on the device of `given`. On MPS, which has no double precision, it is float32."""
    result = torch.from_numpy(values)
    if not isinstance(given, Tensor):
        return result
    return (result.float() if given.is_mps and result.is_floating_point() else result).to(given.device)


def as_columns(**columns: Array) -> list[np.ndarray]:
    """Check that the named arrays are all `[N]`, and give them in double precision."""
    arrays = [as_array(values, name) for name, values in columns.items()]
    if len({len(array) for array in arrays}) > 1:
        raise InputError(f"{' and '.join(columns)} differ in length: {[len(array) for array in arrays]}.")
    return arrays


def as_groups(groups: Array | None, count: int) -> np.ndarray:
    """The patient of each of `count` images. Without `groups`, each image stands alone."""
    return np.arange(count) if groups is None else as_columns(groups=groups, images=np.arange(count))[0]


def as_labels(labels: Array, rows: np.ndarray) -> np.ndarray:
    """Check that there is one class number for each of `rows` `[N, C]`, and give them as integers."""
    array = as_array(labels, "labels")
    if len(array) != len(rows):
        raise InputError(f"There are {len(array)} labels for {len(rows)} rows.")
    if array.min() < 0 or array.max() >= rows.shape[1] or (array % 1).any():
        raise InputError(f"Labels must be whole numbers from 0 to {rows.shape[1] - 1}.")
    return array.astype(np.int64)


def as_logits(log_probs: Array) -> np.ndarray:
    """Check logits or log-probabilities `[N, C]`. One logit z, as `[N]` or `[N, 1]`, becomes the pair (0, z)."""
    one_column = np.ndim(log_probs) == 1
    rows = as_array(log_probs, "log_probs", 1)[:, None] if one_column else as_array(log_probs, "log_probs", 2)
    # The more rows there are, the less likely logits are to look so by chance.
    if rows.min() >= 0 and rows.max() <= 1:
        rounding = 0.01 if len(rows) >= 8 else 1e-6
        if len(rows) >= 8 if rows.shape[1] == 1 else np.abs(rows.sum(1) - 1).max() < rounding:
            raise InputError(
                "These are probabilities, and logits or log-probabilities are needed. Give their logarithm, with a "
                "column for each class."
            )
    return np.pad(rows, ((0, 0), (1, 0))) if rows.shape[1] == 1 else rows


def as_probabilities(probs: Array) -> np.ndarray:
    """Check that `[N, C]` rows sum to 1, within the rounding of half precision."""
    array = as_array(probs, "probs", 2)
    if array.min() < 0 or np.abs(array.sum(1) - 1).max() > 0.01:
        raise InputError("Each row of probs must be probabilities that sum to 1. Are these logits?")
    return array.clip(max=1)
