"""Probabilities over classes."""

from typing import TypeVar

import numpy as np
import torch
from scipy import special
from torch import Tensor

Values = TypeVar("Values", Tensor, np.ndarray)


def log_probabilities(logits: Values) -> Values:
    """The log softmax along the last axis, in single precision at least."""
    if isinstance(logits, Tensor):
        return logits.to(torch.promote_types(logits.dtype, torch.float32)).log_softmax(-1)
    return special.log_softmax(logits, axis=-1)


def probabilities(logits: Values) -> Values:
    """The softmax of logits or log-probabilities. An array's is in double precision."""
    if isinstance(logits, Tensor):
        return logits.softmax(-1)
    return special.softmax(logits.astype(np.float64, copy=False), axis=-1)


def margin_uncertainty(probs: np.ndarray) -> np.ndarray:
    """1 − (p₁ − p₂) for the two likeliest classes, summed from the small terms so that sure images do not tie at 0."""
    others = np.partition(probs, (-2, -1), axis=1)[:, :-1]
    return others.sum(1) + others[:, -1]
