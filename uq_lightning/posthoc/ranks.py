"""Conformal quantiles and nonconformity scores. An export copies this file, so it needs only NumPy."""

import math

import numpy as np


def one_per_patient(groups: np.ndarray) -> np.ndarray:
    """The position of one random member of each group: a patient's images are not independent examples.

    A guarantee from these is about a random image of a new patient (Dunn, Wasserman and Ramdas 2023). The
    draws are spread evenly over the groups' first, second, … members. Independent draws under a fixed seed would favour
    the same view in every data set that lists its views in order.
    """
    sizes = np.unique(groups, return_counts=True)[1]
    places = (np.random.default_rng(0).permutation(len(sizes)) + 0.5) / len(sizes)
    return np.argsort(groups, kind="stable")[sizes.cumsum() - sizes + (places * sizes).astype(int)]


def conformal_quantile(scores: np.ndarray, level: float) -> float:
    """The ⌈(n + 1) level⌉-th smallest score, or infinity. A new one is at most this with probability ≥ `level`.

    That needs only that the scores are exchangeable (Vovk, Gammerman and Shafer 2005).
    """
    ordered = np.r_[np.sort(scores), np.inf]
    return float(ordered[math.ceil(len(ordered) * level - 1e-9) - 1])


def patients_needed(rate: float) -> int:
    """The fewest scores whose `conformal_quantile` at the level 1 − `rate` is finite."""
    return math.ceil(1 / rate - 1 - 1e-9)


def nonconformity(log_probs: np.ndarray, score: str, penalty: float, free: int) -> np.ndarray:
    """Each class's nonconformity score `[N, C]`: `threshold`, `aps` or `raps`, as `ConformalSets` describes."""
    if score == "threshold":
        return -log_probs
    order = np.argsort(-log_probs, axis=1, kind="stable")
    ordered = np.exp(np.take_along_axis(log_probs, order, 1))
    scores = ordered.cumsum(1) - ordered
    if score == "raps":
        scores += penalty * (np.arange(1, scores.shape[1] + 1) - free).clip(0)
    return np.take_along_axis(scores, order.argsort(1), 1)
