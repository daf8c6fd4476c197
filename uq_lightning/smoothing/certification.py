"""Randomised smoothing: certified ℓ₂ robustness for the smoothed classifier (Cohen, Rosenfeld and Kolter 2019).

That classifier names the class that the network gives most often under Gaussian noise of width σ. For top-k it names
the k classes that are most often among the network's top k. Nothing here is a claim about the network's own one pass.
The network runs in its weights' own precision, without autocast or TF32, and a certificate is about that network.
"""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated

import numpy as np
import torch
from numpy.typing import ArrayLike
from pydantic import Field
from scipy.special import bdtr, ndtr, ndtri
from torch import Tensor, nn

from uq_lightning.core.errors import InputError
from uq_lightning.core.memory import Halving
from uq_lightning.core.runtime import derive_seed, evaluating, full_precision, out_of_autocast, passes_per_batch
from uq_lightning.core.settings import Count, NonNegative, OpenFraction, Positive, Seed, checked
from uq_lightning.data.pixel_range import from_pixels, require_pixels
from uq_lightning.metrics.intervals import proportion_lower_bound, proportion_upper_bound
from uq_lightning.nn.outputs import gives_probabilities, require_logits
from uq_lightning.predictors.base import Predictor, as_logits
from uq_lightning.smoothing.stages import looks, votes_needed

ABSTAIN = -1
SELECTION_DRAWS = 100
# A radius is given up when even p's upper bound at this level would miss it. That can only lose a certificate, so it
# spends none of α.
GIVING_UP_LEVEL = 0.02
_PROBABILITIES = (
    "This network gives probabilities in place of logits. The certificate counts only its top class, and so holds. "
    "Predictors, attacks and post-hoc steps need logits."
)
Draws = Annotated[int, Field(gt=0, le=10**8)]


@checked
def certify(
    network: nn.Module,
    images: Tensor,
    sigma: Positive,
    draws: Draws = 100_000,
    alpha: OpenFraction = 0.001,
    *,
    top: Count = 1,
    seed: Seed = 0,
    positions: Sequence[int] | None = None,
) -> tuple[Tensor, Tensor]:
    """Each image's class, and an ℓ₂ radius within which that class stays. Each is wrong with probability ≤ `alpha`.

    The class is chosen on 100 draws, and its probability p is bounded from below on `draws` others. The radius is
    σ (Φ⁻¹(p) − Φ⁻¹(k / (k + 1))) for k = `top`. Where that is not positive, the class is −1 and the radius 0.
    For k = 1 this is CERTIFY of Cohen, Rosenfeld and Kolter (2019).

    Both results are `[B]`, or `[B, top]` for `top` above 1. An image's noise is fixed by `seed` and its entry in
    `positions`, which defaults to its place in the batch.

    Example:
        ```python
        network = uq.nn.SmallConvNet(widths=(4,), hidden=8).build(classes=3, shape=(3, 8, 8))
        classes, radii = uq.smoothing.certify(network, torch.rand(2, 3, 8, 8), sigma=0.25, draws=200)
        ```
    """
    classes, radii = np.zeros((len(images), top), np.int64), np.zeros((len(images), top))
    with _voters(network, images, sigma, top, seed, positions) as voters:
        for row, voter in enumerate(voters):
            classes[row] = voter.choose()
            radii[row] = _radius(proportion_lower_bound(voter.count(draws)[classes[row]], draws, alpha), sigma, top)
    return _certificates(classes, radii, images)


@checked
def certify_staged(
    network: nn.Module,
    images: Tensor,
    sigma: Positive,
    radii: Sequence[NonNegative],
    draws: Draws = 100_000,
    alpha: OpenFraction = 0.001,
    *,
    top: Count = 1,
    seed: Seed = 0,
    positions: Sequence[int] | None = None,
    labels: Sequence[int] | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """As `certify`, but stop once it is settled which of `radii` an image reaches; also gives its passes `[B]`.

    An image's radius is the largest of `radii` that is certified, so their mean or median says nothing. It looks after
    100, 315, 562, … draws, and by each look has spent the share of `alpha` that those are of `draws`. It gives the next
    radius up when the remaining draws would miss it even at p's 98% upper bound. With `labels`, an image whose class is
    wrong stops as soon as it is known whether it abstains.

    Example:
        ```python
        network = uq.nn.SmallConvNet(widths=(4,), hidden=8).build(classes=3, shape=(3, 8, 8))
        images = torch.rand(4, 3, 8, 8)
        classes, radii, passes = uq.smoothing.certify_staged(network, images, sigma=0.25, radii=[0.25], draws=400)
        ```
    """
    # A hair above what is asked, so that float32 cannot round a radius below it, and 0 stays an abstention's.
    asked = np.unique(np.array([0, *radii], np.float32)).clip(np.finfo(np.float32).tiny)
    grid = np.nextafter(asked, np.float32(np.inf)).astype(float)
    grid, stops = grid[grid < ceiling(sigma, draws, alpha, top)], looks(draws)
    needed = np.full((len(grid) + 1, len(stops)), draws + 1)  # the last row is for a radius beyond the grid
    for row, probability in enumerate(ndtr(grid / sigma + ndtri(top / (top + 1)))):
        needed[row] = votes_needed(probability, draws, alpha)
    classes, reached = np.zeros((2, len(images), top), np.int64)
    passes = np.zeros(len(images), np.int64)
    with _voters(network, images, sigma, top, seed, positions) as voters:
        for row, voter in enumerate(voters):
            classes[row] = chosen = voter.choose()
            wanted = needed if labels is None or labels[row] in chosen else needed[[0, -1]]
            reached[row], passes[row] = _climb(voter, chosen, stops, wanted)
    found = _certificates(classes, np.append(0, grid)[reached], images)
    return *found, torch.from_numpy(SELECTION_DRAWS + passes).to(images.device)


@checked
def predict(
    network: nn.Module,
    images: Tensor,
    sigma: Positive,
    draws: Draws = 1000,
    alpha: OpenFraction = 0.001,
    *,
    seed: Seed = 0,
    positions: Sequence[int] | None = None,
) -> Tensor:
    """The smoothed classifier's class `[B]`, or −1 where a binomial test cannot part it from the runner-up.

    This is PREDICT of Cohen, Rosenfeld and Kolter (2019).

    Example:
        ```python
        network = uq.nn.SmallConvNet(widths=(4,), hidden=8).build(classes=3, shape=(3, 8, 8))
        classes = uq.smoothing.predict(network, torch.rand(2, 3, 8, 8), sigma=0.25, draws=100)
        ```
    """
    classes = []
    with _voters(network, images, sigma, 1, seed, positions) as voters:
        for votes in (voter.count(draws) for voter in voters):
            second, first = np.sort(votes)[-2:]
            classes.append(int(votes.argmax()) if 2 * bdtr(second, first + second, 0.5) <= alpha else ABSTAIN)
    return torch.tensor(classes, dtype=torch.int64, device=images.device)


def ceiling(sigma: float, draws: int, alpha: float, top: int = 1) -> float:
    """The radius when every draw agrees: no certificate can be larger."""
    return max(float(_radius(proportion_lower_bound(draws, draws, alpha), sigma, top)), 0.0)


def _climb(voter: "_NoisyVotes", chosen: np.ndarray, stops: list[int], needed: np.ndarray) -> tuple[np.ndarray, int]:
    """How many radii each chosen class reaches, and the draws made. `needed` has the votes for each radius and look.

    A radius counts only with all smaller ones. Any false certificate has then passed the test of the smallest false
    radius, so α need not be shared between them.
    """
    votes, drawn, passed = np.zeros(len(chosen), np.int64), 0, np.zeros((len(needed), len(chosen)), bool)
    for look, stop in enumerate(stops):
        votes, drawn = votes + voter.count(stop - drawn)[chosen], stop
        passed |= votes >= needed[:, look, None]
        reached = passed.argmin(0)
        at_best = votes + (stops[-1] - drawn) * proportion_upper_bound(votes, drawn, GIVING_UP_LEVEL)
        if (at_best < needed[reached, -1]).all():
            break
    return reached, drawn


def _certificates(classes: np.ndarray, radii: np.ndarray, images: Tensor) -> tuple[Tensor, Tensor]:
    precise = torch.promote_types(images.dtype, torch.float32)
    return (
        torch.from_numpy(np.where(radii > 0, classes, ABSTAIN)).squeeze(1).to(images.device),
        torch.from_numpy(radii.clip(0)).squeeze(1).to(images.device, precise),
    )


def _radius(probability: ArrayLike, sigma: float, top: int) -> np.ndarray:
    return sigma * (ndtri(probability) - ndtri(top / (top + 1)))


class _NoisyVotes:
    """The network's votes on ever new noisy copies of one image."""

    def __init__(self, network: nn.Module, image: Tensor, sigma: float, top: int, seed: int, halving: Halving) -> None:
        self.network, self.image, self.sigma, self.top, self.halving = network, image, sigma, top, halving
        self.generator = torch.Generator(image.device).manual_seed(seed)
        self.is_checked = False

    def choose(self) -> np.ndarray:
        """The classes to certify. The draws that choose them must not count towards their certificate."""
        return np.argsort(-self.count(SELECTION_DRAWS), kind="stable")[: self.top]

    def count(self, draws: int) -> np.ndarray:
        """How often each class is among the top ones. Only one batch of draws exists at a time."""
        size = passes_per_batch(self.image.shape, self.image.device)
        votes, has_nan = self.image.new_zeros(1, dtype=torch.int64), self.image.new_zeros((), dtype=torch.bool)
        for start in range(0, draws, size):
            # Drawn whole, since a generator gives other numbers in smaller parts.
            noise = self.image.new_empty(min(size, draws - start), *self.image.shape)
            noise.normal_(0, self.sigma, generator=self.generator)
            logits = self.halving.map(lambda part: as_logits(self.network, part + self.image), noise)
            if logits.shape[1] <= self.top:
                raise InputError(f"top={self.top} needs more classes than the network's {logits.shape[1]}.")
            has_nan |= logits.isnan().any()
            if not self.is_checked and not isinstance(self.network, Predictor):
                self.is_checked = True
                if gives_probabilities(self.network, self.image[None], logits):
                    if self.network(self.image[None].clone()).numel() == 1:  # as a logit, it always votes for 1
                        require_logits(self.network, self.image[None])
                    warnings.warn(_PROBABILITIES, stacklevel=2)
            winners = logits.argmax(1) if self.top == 1 else logits.topk(self.top).indices.flatten()
            # As `bincount`, which would wait for the device.
            votes = votes + winners.new_zeros(logits.shape[1]).index_add_(0, winners, torch.ones_like(winners))
        if has_nan:
            raise InputError("The network's output is NaN on a noisy image, so nothing can be certified.")
        return votes.cpu().numpy()


@contextmanager
def _voters(
    network: nn.Module, images: Tensor, sigma: float, top: int, seed: int, positions: Sequence[int] | None
) -> Iterator[Iterator[_NoisyVotes]]:
    if images.ndim < 2 or not images.is_floating_point():
        raise InputError(f"Expected a batch of float images in [0, 1], got {images.dtype} {list(images.shape)}.")
    require_pixels(images)
    images = out_of_autocast(images, network)
    placed = zip(images, range(len(images)) if positions is None else positions, strict=True)
    halving = Halving()
    with torch.no_grad(), evaluating(network), full_precision(images.device), from_pixels():
        yield (_NoisyVotes(network, image, sigma, top, derive_seed(seed, place), halving) for image, place in placed)
