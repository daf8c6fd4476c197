"""Randomised smoothing: certified ℓ₂ robustness for the smoothed classifier (Cohen, Rosenfeld and Kolter 2019).

That classifier names the class that the network gives most often under Gaussian noise of width σ. For top-k it names
the k classes that are most often among the network's top k. Nothing here is a claim about the network's own one pass.
The network runs in its weights' own precision, without autocast or TF32, and a certificate is about that network.
"""

import warnings
from collections.abc import Iterator, Sequence
from typing import Annotated

import numpy as np
import torch
from numpy.typing import ArrayLike
from pydantic import Field
from scipy.special import bdtr, ndtri
from torch import Tensor, nn

from uq_lightning.core.errors import InputError
from uq_lightning.core.runtime import derive_seed, evaluating, full_precision, out_of_autocast, passes_per_batch
from uq_lightning.core.settings import Count, NonNegative, OpenFraction, Positive, Seed, checked
from uq_lightning.data.pixel_range import from_pixels, require_pixels
from uq_lightning.metrics.intervals import proportion_lower_bound, proportion_upper_bound
from uq_lightning.nn.outputs import gives_probabilities, require_logits
from uq_lightning.predictors.base import Predictor, as_logits

ABSTAIN = -1
SELECTION_DRAWS = 100
# A radius is given up when even p's upper bound at this level would miss it. That can only lose a certificate, so it
# spends none of α.
GIVING_UP_LEVEL = 0.03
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
    classes, radii, _ = _certify(network, images, sigma, {draws: alpha}, np.empty(0), top, seed, positions, None)
    return classes, radii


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

    It looks after 100, 141, 200, 283, … draws. The last look has half of `alpha`, and the others share the rest. A
    radius is settled when it is certified, or when the remaining draws would miss it even at p's 97% upper bound. The
    radii are valid certificates but are cut short, so their mean or median says nothing. With `labels`, an image whose
    class is wrong stops as soon as it is known whether it abstains.

    Example:
        ```python
        network = uq.nn.SmallConvNet(widths=(4,), hidden=8).build(classes=3, shape=(3, 8, 8))
        images = torch.rand(4, 3, 8, 8)
        classes, radii, passes = uq.smoothing.certify_staged(network, images, sigma=0.25, radii=[0.25], draws=400)
        ```
    """
    return _certify(network, images, sigma, _looks(draws, alpha), np.array([0, *radii]), top, seed, positions, labels)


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
    for voter in _voters(network, images, sigma, 1, seed, positions):
        votes = voter.count(draws)
        second, first = np.sort(votes)[-2:]
        classes.append(int(votes.argmax()) if 2 * bdtr(second, first + second, 0.5) <= alpha else ABSTAIN)
    return torch.tensor(classes, dtype=torch.int64, device=images.device)


def ceiling(sigma: float, draws: int, alpha: float, top: int = 1, *, staged: bool = False) -> float:
    """The radius when every draw agrees: no certificate can be larger."""
    share = _looks(draws, alpha)[draws] if staged else alpha
    return max(float(_radius(proportion_lower_bound(draws, draws, share), sigma, top)), 0.0)


def _certify(
    network: nn.Module,
    images: Tensor,
    sigma: float,
    looks: dict[int, float],
    grid: np.ndarray,
    top: int,
    seed: int,
    positions: Sequence[int] | None,
    labels: Sequence[int] | None,
) -> tuple[Tensor, Tensor, Tensor]:
    classes, radii = np.full((len(images), top), ABSTAIN), np.zeros((len(images), top))
    passes, last = np.zeros(len(images), np.int64), max(looks)
    for row, voter in enumerate(_voters(network, images, sigma, top, seed, positions)):
        chosen = np.argsort(-voter.count(SELECTION_DRAWS), kind="stable")[:top]
        wanted = grid if labels is None or labels[row] in chosen else grid[:1]
        votes, drawn, low = np.zeros(top, np.int64), 0, np.full(top, -np.inf)
        for look, share in looks.items():
            votes, drawn = votes + voter.count(look - drawn)[chosen], look
            low = np.maximum(low, _radius(proportion_lower_bound(votes, drawn, share), sigma, top))
            at_best = votes + (last - drawn) * proportion_upper_bound(votes, drawn, GIVING_UP_LEVEL)
            high = _radius(proportion_lower_bound(at_best, last, looks[last]), sigma, top)
            if not ((low[:, None] <= wanted) & (wanted <= high[:, None])).any():
                break
        classes[row], radii[row], passes[row] = np.where(low > 0, chosen, ABSTAIN), low.clip(0), SELECTION_DRAWS + drawn
    device = images.device
    return (
        torch.from_numpy(classes).squeeze(1).to(device),
        torch.from_numpy(radii).squeeze(1).to(device, torch.promote_types(images.dtype, torch.float32)),
        torch.from_numpy(passes).to(device),
    )


def _radius(probability: ArrayLike, sigma: float, top: int) -> np.ndarray:
    return sigma * (ndtri(probability) - ndtri(top / (top + 1)))


def _looks(draws: int, alpha: float) -> dict[int, float]:
    """The number of draws at each look, and its share of `alpha`."""
    early = [look for power in range(40) if 1.2 * (look := round(100 * 2 ** (power / 2))) <= draws]
    return {look: alpha / 2 / len(early) for look in early} | {draws: alpha / 2 if early else alpha}


class _NoisyVotes:
    """The network's votes on ever new noisy copies of one image."""

    def __init__(self, network: nn.Module, image: Tensor, sigma: float, top: int, seed: int) -> None:
        self.network, self.image, self.sigma, self.top = network, image, sigma, top
        self.generator = torch.Generator(image.device).manual_seed(seed)
        self.is_checked = False

    @torch.no_grad()
    def count(self, draws: int) -> np.ndarray:
        """How often each class is among the top ones. Only one batch of draws exists at a time."""
        size = passes_per_batch(self.image.shape, self.image.device)
        votes, has_nan = self.image.new_zeros(1, dtype=torch.int64), self.image.new_zeros((), dtype=torch.bool)
        with evaluating(self.network), full_precision(self.image.device), from_pixels():
            for start in range(0, draws, size):
                noise = self.image.new_empty(min(size, draws - start), *self.image.shape)
                logits = as_logits(
                    self.network, noise.normal_(0, self.sigma, generator=self.generator).add_(self.image)
                )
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


def _voters(
    network: nn.Module, images: Tensor, sigma: float, top: int, seed: int, positions: Sequence[int] | None
) -> Iterator[_NoisyVotes]:
    if images.ndim < 2 or not images.is_floating_point():
        raise InputError(f"Expected a batch of float images in [0, 1], got {images.dtype} {list(images.shape)}.")
    require_pixels(images)
    images = out_of_autocast(images, network)
    for image, position in zip(images, range(len(images)) if positions is None else positions, strict=True):
        yield _NoisyVotes(network, image, sigma, top, derive_seed(seed, position))
