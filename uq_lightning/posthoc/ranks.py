"""What guarantees from held-out examples are made of."""

import math

import numpy as np


def one_of_each(groups: np.ndarray) -> np.ndarray:
    """The position of one random member of each group: a patient's images are not independent examples."""
    shuffled = np.random.default_rng(0).permutation(len(groups))
    return shuffled[np.unique(groups[shuffled], return_index=True)[1]]


def conformal_quantile(scores: np.ndarray, level: float) -> float:
    """The ⌈(n + 1) level⌉-th smallest score, or infinity. A new one is at most this with probability ≥ `level`."""
    ordered = np.r_[np.sort(scores), np.inf]
    return float(ordered[math.ceil(len(ordered) * level - 1e-9) - 1])
