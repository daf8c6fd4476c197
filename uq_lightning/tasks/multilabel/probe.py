"""A probe's head for findings."""

import numpy as np
import torch
from torch import Tensor

from uq_lightning.core.errors import InputError
from uq_lightning.models.head_fitting import Fit, Ridge, fit_cut_points
from uq_lightning.nn.heads import CutPoints


def fit_probe(ridge: Ridge, labels: Tensor, penalty: float | None) -> Fit:
    """Each on the images where it is not masked, and then its logistic link."""
    known = labels >= 0
    for number, own in enumerate(known[ridge.rows].T.numpy(), 1):
        if len(np.unique(ridge.groups[own])) < 3:
            raise InputError(
                f"A probe needs three training patients or more for each finding, and finding {number} is masked for "
                "nearly all. Leave it out of data.label_column or task.names, or see task.empty and task.uncertain."
            )
    fit = ridge.fit_each(labels, known, penalty)
    links = []
    for scores, own in zip(fit.scores.T, labels[ridge.rows].T, strict=True):
        cut = CutPoints(2)
        links.append((fit_cut_points(cut, scores[own >= 0, None], own[own >= 0]), -cut.spacing.item()))
    return fit.scaled(*torch.tensor(links).T)
