"""Fitting a probe's head in closed form, and what it would say of each patient had it not seen them."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from uq_lightning.errors import InputError
from uq_lightning.metrics.spectrum import Spectrum
from uq_lightning.nn.heads import CutPoints, Head
from uq_lightning.posthoc.temperature import TemperatureScaling

PENALTIES = tuple(10 ** (power / 4) for power in range(-16, 9))  # times the number of features
MOST_LEFT_OUT = 10_000  # images; more would tell nothing new about one penalty and a few cut points


@dataclass(frozen=True)
class LeftOut:
    """The `logits` of the images at `rows`, each from a head that was fitted without the image's patient.

    `spectrum` is that of all the training features, and `projected` holds these rows along its directions.
    """

    rows: np.ndarray
    logits: Tensor
    penalty: float
    spectrum: Spectrum
    projected: Tensor


def fit_head(head: Head, features: Tensor, labels: np.ndarray, groups: np.ndarray, penalty: float | None) -> LeftOut:
    """Ridge regression on the grade, or on each class's indicator, and then a link from its scores to probabilities.

    The penalty, unless it is given, and the link are fitted on the scores that each patient gets when left out. The
    scores of patients that the regression has seen are far too good for either.
    """
    if len(np.unique(groups)) < 3 or len(np.unique(labels)) < 2:
        raise InputError("A probe needs three training patients or more, and two classes among them.")
    spectrum, classes = Spectrum.of(features), torch.from_numpy(labels)
    is_ordinal = isinstance(head.link, CutPoints)
    targets = (
        classes[:, None].float()
        if is_ordinal
        else torch.zeros(len(labels), head.linear.out_features).scatter_(1, classes[:, None], 1)
    )
    offset = targets.mean(0, dtype=torch.float64)
    correlated = spectrum.correlated_with(features, targets)  # the features are centred, so the offset drops out
    rows = _whole_patients(groups)
    projected, wanted = spectrum.projected(features[rows]), targets[rows].double()

    def weights(share: float) -> Tensor:
        return correlated / (spectrum.values + share * features.shape[1])[:, None]

    def left_out(share: float) -> Tensor:
        residuals = wanted - offset - projected @ weights(share)
        for members, hat in spectrum.leverages(projected, groups[rows], share * features.shape[1]):
            residuals[members] = torch.linalg.solve(torch.eye(members.shape[1]) - hat, residuals[members])
        return wanted - residuals

    if penalty is None:
        penalty = min(PENALTIES, key=lambda share: (left_out(share) - wanted).square().mean().item())
    scores = left_out(penalty)
    if isinstance(head.link, CutPoints):
        slope = _fit_cut_points(head.link, scores, classes[rows])
    else:
        slope = _sharpness(scores, labels[rows])
    with torch.no_grad():
        head.centre.copy_(spectrum.centre)
        head.scale.copy_(spectrum.scale)
        head.linear.weight.copy_(slope * weights(penalty).T @ spectrum.directions)
        head.linear.bias.copy_(slope * offset)
        return LeftOut(rows, head.link((slope * scores).to(head.centre)).cpu(), penalty, spectrum, projected)


def _whole_patients(groups: np.ndarray) -> np.ndarray:
    """The rows of random patients, up to about `MOST_LEFT_OUT` of them."""
    patients, sizes = np.unique(groups, return_counts=True)
    order = np.random.default_rng(0).permutation(len(patients))
    count = max(3, int(np.searchsorted(sizes[order].cumsum(), MOST_LEFT_OUT, side="right")))
    return np.flatnonzero(np.isin(groups, patients[order[:count]]))


def _sharpness(scores: Tensor, labels: np.ndarray) -> float:
    """The factor from regression scores to logits.

    One imagined mistake keeps it finite where there is no real one: no number of images shows certainty.
    """
    gaps = scores - scores.amax(1, keepdim=True) - 1  # or they could pass for probabilities
    runner_up = gaps[0].topk(2).indices[1].item()
    return 1 / TemperatureScaling().fit(torch.cat([gaps, gaps[:1]]), np.r_[labels, runner_up]).temperature


@torch.enable_grad()
def _fit_cut_points(link: CutPoints, scores: Tensor, grades: Tensor) -> float:
    """The cut points of greatest likelihood, which it sets, and the factor on the scores, which it gives."""
    trial = CutPoints(len(link.spacing) + 1).double()
    log_slope = torch.zeros((), dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.LBFGS([trial.spacing, log_slope], max_iter=200, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        # A weak prior keeps all of them finite, where a grade is absent or the grades do not overlap.
        prior = (trial.spacing[1:].square().sum() + (log_slope - 1).square()) / 2
        value = (F.nll_loss(trial(log_slope.exp() * scores), grades, reduction="sum") + prior) / len(grades)
        value.backward()
        return value

    optimizer.step(loss)
    link.load_state_dict(trial.state_dict())
    return log_slope.exp().item()
