"""Fitting a probe's head by ridge regression, with closed-form leave-one-patient-out predictions."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from uq_lightning.core.errors import InputError
from uq_lightning.metrics.spectrum import Spectrum
from uq_lightning.nn.heads import CutPoints, Head

PENALTIES = tuple(10 ** (power / 4) for power in range(-16, 9))  # times the number of features
MOST_LEFT_OUT = 10_000  # images; more would tell nothing new about one penalty and a few cut points
_ROWS_AT_ONCE = 4096
_MOST_RESIDUALS = 2**23  # that are held at once, of several penalties


@dataclass(frozen=True)
class LeftOut:
    """The `logits` of the images at `rows`, each from a head that was fitted without the image's patient."""

    rows: np.ndarray
    logits: Tensor
    penalty: float


class Ridge:
    """Ridge regression on one matrix of features, with leave-one-patient-out scores."""

    def __init__(self, features: Tensor, groups: np.ndarray) -> None:
        self.features, self.spectrum, self.rows = features, Spectrum.of(features), _whole_patients(groups)
        self.projected, self.groups = self.spectrum.projected(features[self.rows]), groups[self.rows]

    def fit(self, targets: Tensor, penalty: float | None) -> "Fit":
        """Fit `targets` `[N, T]`. Unless it is given, the penalty is the best for all of them together."""
        offset = targets.mean(0, dtype=torch.float64)
        correlated = self.spectrum.correlated_with(self.features, targets)  # they are centred, so the offset drops out
        wanted, known = targets[self.rows] - offset, torch.ones(len(self.rows), dtype=torch.bool)
        weights, scores, shares = self._solve(self.spectrum, self.projected, correlated, wanted, known, penalty)
        return Fit(weights.T @ self.spectrum.directions, offset, scores + offset, shares[0].item())

    def fit_each(self, targets: Tensor, known: Tensor, penalty: float | None) -> "Fit":
        """Fit each of `targets` `[N, T]` on the rows where it is `known`, with a penalty of its own.

        Targets that are known on the same rows share one decomposition, and only one is held at a time.
        """
        offset = (targets * known).sum(0, dtype=torch.float64) / known.sum(0)
        centred = (targets - offset) * known
        correlated = self.spectrum.correlated_with(self.features, centred)
        weights, scores, shares = torch.empty_like(correlated), centred[self.rows], torch.empty_like(offset)
        alike = defaultdict(list)
        for column, mask in enumerate(known.T):
            alike[mask.numpy().tobytes()].append(column)
        for own in alike.values():
            mask = known[:, own[0]]
            part = None if mask.all() else self._spectrum_of(mask)
            found, left_out, shares[own] = self._solve(
                part or self.spectrum,
                part.projected(self.projected) if part else self.projected,
                part.directions @ correlated[:, own] if part else correlated[:, own],
                scores[:, own],
                mask[self.rows],
                penalty,
                apart=True,
            )
            weights[:, own], scores[:, own] = part.directions.T @ found if part else found, left_out + offset[own]
            if part:
                offset[own] -= part.centre @ weights[:, own]
        return Fit(weights.T @ self.spectrum.directions, offset, scores, shares.median().item())

    def _spectrum_of(self, mask: Tensor) -> Spectrum:
        """The PCA of the masked rows about their own mean, in the coordinates of `projected`.

        There the sum over all rows is 0 and their scatter is diagonal, so only the smaller side of the mask is read.
        """
        count, values = int(mask.sum()), self.spectrum.values
        is_most = 2 * count > len(mask)
        total, scatter = torch.zeros_like(values), torch.diag(values * is_most)
        sign = -1 if is_most else 1
        for rows in (mask ^ is_most).nonzero()[:, 0].split(_ROWS_AT_ONCE):
            part = self.spectrum.projected(self.features[rows])
            total.add_(part.sum(0), alpha=sign)
            scatter.addmm_(part.T, part, alpha=sign)
        own, directions = torch.linalg.eigh(scatter.addr_(total, total, alpha=-1 / count))
        return Spectrum(total / count, torch.ones_like(values), directions.T, own.clamp(min=0), count)

    def _solve(
        self,
        spectrum: Spectrum,
        projected: Tensor,
        correlated: Tensor,
        wanted: Tensor,
        known: Tensor,
        penalty: float | None,
        *,
        apart: bool = False,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """For centred targets: the weights along the spectrum's directions, the left-out scores, and the penalties."""
        size = self.features.shape[1]

        def weights(share: float) -> Tensor:
            return correlated / (spectrum.values + share * size)[:, None]

        def left_out(shares: Sequence[float]) -> Tensor:
            """The residuals `[len(shares), N, T]` of the images, each in a fit without its patient."""
            residuals = wanted - torch.einsum("nd,sdt->snt", projected, torch.stack(list(map(weights, shares))))
            for place, members, hat in spectrum.leverages(projected, self.groups, [each * size for each in shares]):
                # A masked row moves no score, and its own is moved by its patient's other rows.
                moved = torch.eye(members.shape[1]) - hat * known[members][:, None]
                residuals[place, members] = torch.linalg.solve(moved, residuals[place, members])
            return residuals

        shares = torch.full_like(wanted[0], penalty or 0)
        if penalty is None:
            step = max(1, _MOST_RESIDUALS // wanted.numel())
            parts = (left_out(PENALTIES[start : start + step]) for start in range(0, len(PENALTIES), step))
            errors = torch.cat([part[:, known].square().mean(1) for part in parts])
            shares[:] = shares.new_tensor(PENALTIES)[(errors if apart else errors.mean(1, keepdim=True)).argmin(0)]
        found, scores = torch.empty_like(correlated), torch.empty_like(wanted)
        for share in shares.unique().tolist():
            own = shares == share
            found[:, own], scores[:, own] = weights(share)[:, own], (wanted - left_out([share])[0])[:, own]
        return found, scores, shares


class Fit(NamedTuple):
    """A ridge fit: `weights` `[T, D]` and `offset` `[T]` on standardised features, and left-out `scores`."""

    weights: Tensor
    offset: Tensor
    scores: Tensor
    penalty: float

    def scaled(self, slope: Tensor | float, shift: Tensor | float = 0.0) -> "Fit":
        slope = torch.as_tensor(slope, dtype=torch.float64).expand_as(self.offset)
        return Fit(
            slope[:, None] * self.weights, slope * self.offset + shift, slope * self.scores + shift, self.penalty
        )


@runtime_checkable
class FitsProbe(Protocol):
    """A task for which a linear head on frozen features has a closed form."""

    def fit_probe(self, head: nn.Module, units: nn.Module, ridge: Ridge, targets: Tensor, penalty: float | None) -> Fit:
        """Fit the labels by `ridge`, and scale the fit to the task's outputs. `units` follows the head."""


def fit_head(
    task: FitsProbe,
    head: Head,
    features: Tensor,
    labels: np.ndarray,
    groups: np.ndarray,
    penalty: float | None,
    units: nn.Module,
) -> LeftOut:
    """Ridge regression on the labels, and then a link from its scores to the task's outputs.

    The penalty, unless it is given, and the link are fitted on the scores that each patient gets when left out. The
    scores of patients that the regression has seen are far too good for either.
    """
    if len(np.unique(groups)) < 3 or len(np.unique(labels)) < 2:
        raise InputError("A probe needs three training patients or more, and two classes among them.")
    ridge = Ridge(features, groups)
    fit = task.fit_probe(head, units, ridge, torch.from_numpy(labels), penalty)
    head.centre.copy_(ridge.spectrum.centre)
    head.scale.copy_(ridge.spectrum.scale)
    return set_head(head, ridge, fit, units)


@torch.no_grad()
def set_head(head: Head, ridge: Ridge, fit: Fit, units: nn.Module) -> LeftOut:
    """Give the head a fit's weights, converted from the ridge's standardisation of the features to its own."""
    weights = fit.weights / ridge.spectrum.scale
    head.linear.weight.copy_(weights * head.scale.cpu())
    head.linear.bias.copy_(fit.offset + weights @ (head.centre.cpu() - ridge.spectrum.centre))
    return LeftOut(ridge.rows, units(head.link(fit.scores.to(head.centre))).cpu(), fit.penalty)


def _whole_patients(groups: np.ndarray) -> np.ndarray:
    """The rows of random patients, up to about `MOST_LEFT_OUT` of them."""
    patients, sizes = np.unique(groups, return_counts=True)
    order = np.random.default_rng(0).permutation(len(patients))
    count = max(3, int(np.searchsorted(sizes[order].cumsum(), MOST_LEFT_OUT, side="right")))
    return np.flatnonzero(np.isin(groups, patients[order[:count]]))


@torch.enable_grad()
def fit_cut_points(link: CutPoints, scores: Tensor, grades: Tensor) -> float:
    """Fit an ordinal head's cut points in place by maximum likelihood. Returns the factor on the scores."""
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
