"""A probe's head for a mean and a log-variance."""

import math

import numpy as np
import torch
from torch import Tensor

from uq_lightning.models.head_fitting import Fit, Ridge


def fit_probe(ridge: Ridge, numbers: Tensor, penalty: float | None) -> Fit:
    """Fit the outputs for the means, and then those for the log-variances, to `numbers` `[N, targets]`."""
    means, sizes = zip(*(_fit_target(ridge, own, penalty) for own in numbers.T), strict=True)
    parts = zip(*(fit[:3] for fit in (*means, *sizes)), strict=True)
    weights, offset, scores = (torch.cat(each, along) for each, along in zip(parts, (0, 0, 1), strict=True))
    return Fit(weights, offset, scores, means[0].penalty)


def _fit_target(ridge: Ridge, numbers: Tensor, penalty: float | None) -> tuple[Fit, Fit]:
    """One target's mean and log-variance. The second is a regression on the residuals of left-out patients."""
    mean = ridge.fit(numbers[:, None], penalty)
    squares = (numbers[ridge.rows] - mean.scores[:, 0]).square()
    logs = (squares + 0.1 * squares.mean() + 1e-12).log()
    sizes = logs.mean().repeat(len(numbers))  # where there are too many images for each to have been left out
    sizes[ridge.rows] = logs
    size = ridge.fit(sizes[:, None], penalty)
    scores = size.scores[:, 0]

    def shift(slope: float) -> float:
        return ((squares + 1e-12).log() - slope * scores).logsumexp(0).item() - math.log(len(squares))

    # With the best shift for each slope, this is the Gaussian NLL but for a constant.
    slope = min(np.linspace(0, 3, 61).tolist(), key=lambda slope: shift(slope) + slope * scores.mean().item())
    return mean, size.scaled(slope, shift(slope))
