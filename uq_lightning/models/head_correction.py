"""Correcting a probe's head by another site's labels, without any of the images that it was fitted on."""

from typing import Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from uq_lightning.metrics.risk import platt_curve
from uq_lightning.models.head_fitting import Fit, FitsProbe, LeftOut, Ridge, set_head
from uq_lightning.nn.architectures import Network
from uq_lightning.nn.heads import CutPoints, Head


class Correction(Ridge):
    """Ridge regression that shrinks towards an earlier head, where `Ridge` shrinks towards 0.

    The targets are first regressed on that head's scores, and the ridge then fits what those leave.

    Args:
        earlier: The earlier head's weights `[T, D]` on the features as they are.
    """

    def __init__(self, features: Tensor, groups: np.ndarray, earlier: Tensor) -> None:
        super().__init__(features, groups)
        self.earlier = earlier.double() * self.spectrum.scale
        self.scores = torch.cat([self.spectrum.standardised(part) @ self.earlier.T for part in features.split(4096)])

    def fit(self, targets: Tensor, penalty: float | None) -> Fit:
        """Fit on `targets` `[N, T]`. If the earlier head has one score for each target, they share one slope."""
        targets = targets.double()
        if targets.shape[1] == len(self.earlier):
            slope = (self.scores * targets).sum() / self.scores.square().sum().clamp(min=1e-12)
            slopes = slope.clamp(min=0) * torch.eye(len(self.earlier), dtype=torch.float64)
        else:
            slopes = torch.linalg.pinv(self.scores) @ targets
        return self._with_earlier(super().fit(targets - self.scores @ slopes, penalty), slopes)

    def fit_each(self, targets: Tensor, known: Tensor, penalty: float | None) -> Fit:
        centred = (self.scores - (self.scores * known).sum(0) / known.sum(0)) * known
        slopes = ((centred * targets).sum(0) / centred.square().sum(0).clamp(min=1e-12)).clamp(min=0).diag()
        return self._with_earlier(super().fit_each(targets - self.scores @ slopes, known, penalty), slopes)

    def _with_earlier(self, fit: Fit, slopes: Tensor) -> Fit:
        return fit._replace(
            weights=fit.weights + slopes.T @ self.earlier, scores=fit.scores + self.scores[self.rows] @ slopes
        )


@runtime_checkable
class CorrectsProbe(FitsProbe, Protocol):
    """A task whose probe can be fitted again at another site."""

    def shows_every_output(self, labels: np.ndarray) -> bool:
        """Whether a head could be fitted on these labels and lose none of its classes or findings."""


def correct_head(
    task: FitsProbe, head: Head, features: Tensor, labels: np.ndarray, groups: np.ndarray, network: Network
) -> LeftOut:
    """Correct the head and its link in place, by local labels. Its standardisation of the features stays."""
    ridge = _correction(head, features, groups)
    return set_head(
        head, ridge, task.fit_probe(head, network.units, ridge, torch.from_numpy(labels), None), network.units
    )


def correct_grading_head(
    head: Head, features: Tensor, diseased: np.ndarray, groups: np.ndarray, network: Network, first_diseased: int
) -> LeftOut:
    """Correct an ordinal head, by labels that say only whether the grade is `first_diseased` or worse.

    The cut points stay as far apart as they were. The score is scaled so that the disease's own cut is calibrated.
    """
    assert isinstance(head.link, CutPoints)
    ridge = _correction(head, features, groups)
    fit = ridge.fit(torch.from_numpy(diseased)[:, None].double(), None).scaled(8.0, -4.0)  # roughly, to log-odds
    intercept, slope = platt_curve(fit.scores[:, 0].sigmoid().numpy(), diseased[ridge.rows])
    spacing = head.link.spacing.detach()
    cut = spacing[0] + spacing[1:first_diseased].exp().sum()
    return set_head(head, ridge, fit.scaled(slope, intercept + cut.item()), network.units)


def _correction(head: Head, features: Tensor, groups: np.ndarray) -> Correction:
    return Correction(features, groups, (head.linear.weight.detach() / head.scale).cpu())
