"""A probe's head for classes or ordered grades."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from uq_lightning.models.head_fitting import Fit, Ridge, fit_cut_points
from uq_lightning.nn.heads import CutPoints
from uq_lightning.posthoc.temperature import TemperatureScaling


def fit_probe(head: Any, ridge: Ridge, classes: Tensor, penalty: float | None) -> Fit:
    """On the grade, or on each class's indicator."""
    if isinstance(head.link, CutPoints):
        fit = ridge.fit(classes[:, None].float(), penalty)
        return fit.scaled(fit_cut_points(head.link, fit.scores, classes[ridge.rows]))
    fit = ridge.fit(torch.zeros(len(classes), head.linear.out_features).scatter_(1, classes[:, None], 1), penalty)
    return fit.scaled(_sharpness(fit.scores, classes[ridge.rows].numpy()))


def _sharpness(scores: Tensor, labels: np.ndarray) -> float:
    """The factor from regression scores to logits.

    One imagined mistake keeps it finite where there is no real one: no number of images shows certainty.
    """
    gaps = scores - scores.amax(1, keepdim=True) - 1  # or they could pass for probabilities
    runner_up = gaps[0].topk(2).indices[1].item()
    return 1 / TemperatureScaling().fit(torch.cat([gaps, gaps[:1]]), np.r_[labels, runner_up]).temperature
