"""Pooling, uncertainty and sets over classes, for the exports of classifiers, multi-label models and segmentations.

An export copies this file, so it needs only NumPy.
"""

from typing import Any

import numpy as np


def log_softmax(logits: np.ndarray, axis: int = -1) -> np.ndarray:
    shifted = logits - logits.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def _entropy(log_probs: np.ndarray) -> np.ndarray:
    return -(np.exp(log_probs) * log_probs.clip(min=-1e3)).sum(-1)


def classify(
    draws: np.ndarray, model: dict[str, Any], rules: dict[str, Any]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Calibrated log-probabilities, uncertainty and referral, from logits `[images, transformations, members, C]`.

    Draws pool by the median over the transformations, and then by the mean over an ensemble's members.
    """
    draws, count = log_softmax(draws), draws.shape[1]
    score, ordered = model["uncertainty"], np.sort(draws, 1)
    chosen = ordered[:, [(count - 1) // 2, count // 2]] if model["pooling"] == "median" else draws
    members = log_softmax(np.logaddexp.reduce(chosen, 1))
    log_probs = log_softmax(log_softmax(np.logaddexp.reduce(members, 1)) / rules.get("temperature", 1))
    every = draws.reshape(len(draws), -1, draws.shape[-1])
    if score == "iqr":
        is_other = np.arange(every.shape[2]) != log_probs.argmax(1)[:, None, None]
        uncertainty = np.subtract(*np.quantile((np.exp(every) * is_other).sum(2), (0.75, 0.25), axis=1))
    elif score in model["task"]:  # an onset's, with the mask of its diseased classes
        uncertainty = np.subtract(*np.quantile(np.exp(every[..., model["task"][score]]).sum(2), (0.75, 0.25), axis=1))
    elif score == "mutual_information":
        uncertainty = (_entropy(log_softmax(np.logaddexp.reduce(every, 1))) - _entropy(every).mean(1)).clip(min=0)
    elif score == "entropy":
        uncertainty = _entropy(log_probs)
    else:  # 1 − (p₁ − p₂), from the small terms
        others = np.sort(np.exp(log_probs), 1)[:, :-1]
        uncertainty = others.sum(1) + others[:, -1]
    return log_probs, uncertainty, uncertainty >= rules.get("referral", np.inf)


def set_columns(names: np.ndarray, sets: np.ndarray) -> dict[str, np.ndarray]:
    return {"set": np.array([" | ".join(names[row]) for row in sets], object), "set_size": sets.sum(1)}
