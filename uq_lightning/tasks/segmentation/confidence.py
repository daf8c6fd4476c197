"""How good a mask is expected to be, without its label. An export copies this file, so it needs only NumPy."""

import numpy as np


def expected_dice(masses: np.ndarray) -> np.ndarray:
    """From the `masses` `[N, C, 4]` of the classes that Dice is about.

    A predicted class is expected to score 2 Σ p·m / (Σ p + Σ m), for its mask m. One that is not predicted scores 0 if
    it is there after all, which is taken to be as likely as its likeliest pixel. An empty mask scores 1 if none is.
    """
    area, inside, whole, peak = np.moveaxis(masses, -1, 0)
    is_predicted = area > 0
    scores = (2 * inside / np.maximum(whole + area, 1e-12)).sum(1)
    count = np.maximum(np.where(is_predicted, 1, peak).sum(1), 1)
    return np.where(is_predicted.any(1), scores / count, (1 - peak).prod(1))
