"""Limits on how a familiar image is lit and coloured, and how far beyond them another lies."""

import numpy as np
from torch import Tensor

from uq_lightning.data.blank import MEASURES

Limits = tuple[tuple[float, ...], ...]


def exposure_limits(exposure: np.ndarray) -> Limits:
    """The lower limits, medians and upper limits of the training images' measures `[N, M]`.

    A side's spread reaches to its 5th or 95th percentile, and further where the tail is long.
    """
    least, allowed = np.array(list(MEASURES.values())).T
    # Rounded, since a percentile can be one image's own value.
    lowest, low, middle, high, highest = np.quantile(exposure.astype(float), [0.01, 0.05, 0.5, 0.95, 0.99], 0).round(2)
    least = np.maximum(least, (high - low) / 3)
    down = np.max([middle - low, 0.7 * (middle - lowest), least], 0)  # for a Gaussian the first two are equal
    up = np.max([high - middle, 0.7 * (highest - middle), least], 0)
    return tuple(map(tuple, np.stack([middle - allowed * down, middle, middle + allowed * up]).tolist()))


def exposure_distance(exposure: Tensor, limits: Limits) -> Tensor:
    """How unusual each image's light or colour is `[B]`: 0 at the median, and 1 at a limit of any measure.

    From there to twice as far it rises slowly. A few familiar images lie there, and must not raise the threshold so
    much that the features find nothing.
    """
    low, middle, high = exposure.new_tensor(limits)
    beside = exposure[:, : len(middle)] - middle
    far = (beside / (low - middle)).maximum(beside / (high - middle)).amax(1)
    return far - 0.6 * (far - 1).clamp(0, 1)


def legacy_exposure_factor(exposure: Tensor, percentiles: Limits) -> Tensor:
    """The factor `[B]` by which a model file of release 0.1 multiplies its distance for unusual light.

    It has the 1st, 5th, 95th and 99th `percentiles` of the first two measures. The factor is 1 between the outer ones,
    and 1 more for each further step as long as that from the inner.
    """
    lowest, low, high, highest = exposure.new_tensor(percentiles)
    below = (lowest - exposure[:, :2]) / (low - lowest).clamp(min=0.05)
    above = (exposure[:, :2] - highest) / (highest - high).clamp(min=0.05)
    return 1 + below.maximum(above).amax(1).clamp(min=0)
