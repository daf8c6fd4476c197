"""Selective prediction: the risk once the most uncertain images are referred. Ties are averaged over their orders."""

import numpy as np

from uq_lightning.metrics.arrays import Array, as_columns


def retained(uncertainty: np.ndarray, referred: float) -> np.ndarray:
    """Each image's weight, from 0 to 1, once a fraction is referred. Images tied at the cut share what is left."""
    room = (1 - referred) * len(uncertainty)
    place = min(int(room), len(uncertainty) - 1)
    cut = np.partition(uncertainty, place)[place]
    below, tied = uncertainty < cut, uncertainty == cut
    return below + tied * ((room - np.count_nonzero(below)) / np.count_nonzero(tied))


def retained_error(uncertainty: np.ndarray, errors: np.ndarray, referred: float) -> float:
    """The selective risk: the error rate among the images that are not referred."""
    return float(np.average(errors, weights=retained(uncertainty, referred)))


def selective_risks(uncertainty: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """The risk-coverage curve: for k = 1 … N, the error rate among the k most confident images."""
    _, tie, sizes = np.unique(uncertainty, return_inverse=True, return_counts=True)
    return np.repeat(np.bincount(tie, errors) / sizes, sizes).cumsum() / np.arange(1, len(errors) + 1)


def area_under_risk_coverage(uncertainty: Array, errors: Array) -> float:
    """AURC: the mean, over k = 1 … N, of the error rate among the k most confident images (Geifman et al. 2019).

    Both arguments are `[N]`. Lower is better.

    Example:
        ```python
        assert uq.metrics.area_under_risk_coverage(uncertainty=[0.1, 0.9], errors=[0, 1]) == (0 + 1 / 2) / 2
        ```
    """
    return float(selective_risks(*as_columns(uncertainty=uncertainty, errors=errors)).mean())
