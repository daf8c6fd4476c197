"""ℓ₂ adversarial attacks within [0, 1]. They are deterministic, and an image's result does not depend on its batch.

A distance that an attack finds is an upper bound on the true one: a stronger attack may find less.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from uq_lightning.core.runtime import evaluating, upload
from uq_lightning.data.pixel_range import from_pixels
from uq_lightning.nn.outputs import require_logits
from uq_lightning.predictors.base import Predictor, as_logits


def pgd(network: nn.Module, images: Tensor, classes: Tensor, radius: float | Tensor, steps: int = 20) -> Tensor:
    """Adversarial examples within `radius`, by projected gradient descent away from `classes` (Madry et al. 2018).

    Example:
        ```python
        network = uq.nn.SmallConvNet(widths=(4,), hidden=8).build(classes=3, shape=(3, 8, 8))
        images, labels = torch.rand(4, 3, 8, 8), torch.tensor([0, 1, 2, 0])
        attacked = uq.smoothing.pgd(network, images, labels, radius=0.5, steps=5)
        assert (attacked - images).flatten(1).norm(dim=1).max() < 0.501
        ```
    """
    with _attacking(network, images):
        return ascend(lambda points: as_logits(network, points), images, classes, radius, steps)


def ascend(
    logits: Callable[[Tensor], Tensor], images: Tensor, classes: Tensor, radius: float | Tensor, steps: int
) -> Tensor:
    """Projected gradient ascent on the cross-entropy, in normalised steps that could cross the ball."""
    radii = upload(torch.as_tensor(radius), images.device, images.dtype).expand(len(images))
    limit, attacked = _each(radii, images), images
    for _ in range(steps):
        direction, _ = steepest(logits, attacked, classes)
        change = attacked + 2 * limit / steps * direction - images
        attacked = (images + change * (limit / _each(_norm(change), images).clamp(min=1e-12)).clamp(max=1)).clamp(0, 1)
    return attacked.detach()


def pgd_distance(network: nn.Module, images: Tensor, classes: Tensor, steps: int = 20, rounds: int = 10) -> Tensor:
    """The least distance `[B]` at which PGD changes the class, by bisection on its radius; inf if it never does.

    Example:
        ```python
        network = uq.nn.SmallConvNet(widths=(4,), hidden=8).build(classes=3, shape=(3, 8, 8))
        images, labels = torch.rand(4, 3, 8, 8), torch.tensor([0, 1, 2, 0])
        distances = uq.smoothing.pgd_distance(network, images, labels, steps=5, rounds=4)
        ```
    """
    low = images.new_zeros(len(images))
    high = torch.where(_fooled(network, images, classes), low, math.inf)
    for _ in range(rounds):
        radius = torch.where(high.isinf(), (2 * low).clamp(min=1), (low + high) / 2)
        attacked = pgd(network, images, classes, radius, steps)
        fooled = _fooled(network, attacked, classes)
        high, low = torch.where(fooled, high.minimum(_norm(attacked - images)), high), torch.where(fooled, low, radius)
    return high


def ddn_distance(network: nn.Module, images: Tensor, classes: Tensor, steps: int = 100) -> Tensor:
    """The least distance `[B]` at which the class changed; inf if it never did (Rony et al. 2019).

    Direction and norm are decoupled: the norm shrinks by 5% while the point is adversarial, and grows while it is not.

    Example:
        ```python
        network = uq.nn.SmallConvNet(widths=(4,), hidden=8).build(classes=3, shape=(3, 8, 8))
        images, labels = torch.rand(4, 3, 8, 8), torch.tensor([0, 1, 2, 0])
        distances = uq.smoothing.ddn_distance(network, images, labels, steps=20)
        ```
    """
    best, norm = images.new_full((len(images),), math.inf), images.new_ones(len(images))
    attacked, change = images, torch.zeros_like(images)
    with _attacking(network, images):
        for step in range(steps):
            direction, fooled = steepest(lambda points: as_logits(network, points), attacked, classes)
            nearer = fooled & (_norm(attacked - images) < best)
            best = torch.where(nearer, _norm(attacked - images), best)
            change = torch.where(_each(nearer, images), attacked - images, change)
            norm = norm * torch.where(fooled, 0.95, 1.05)
            size = 0.01 + 0.99 * (1 + math.cos(math.pi * step / steps)) / 2
            attacked = (images + _each(norm, images) * unit(attacked - images + size * direction)).clamp(0, 1)
    # The norm cannot fall below 0.95 ** steps, so bisect along the best change that was found.
    share = torch.ones_like(best)
    for power in range(1, 13):
        fooled = _fooled(network, images + _each(share - 0.5**power, images) * change, classes)
        share = share - fooled * 0.5**power
    return best * share


@contextmanager
def _attacking(network: nn.Module, images: Tensor) -> Iterator[None]:
    with evaluating(network), from_pixels(images):
        if not isinstance(network, Predictor):
            require_logits(network, images)
        yield


def unit(vectors: Tensor) -> Tensor:
    """Each of a batch's tensors scaled to length 1. A zero stays zero."""
    return vectors / _each(_norm(vectors), vectors).clamp(min=torch.finfo(vectors.dtype).tiny)


def steepest(logits: Callable[[Tensor], Tensor], points: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
    """The unit direction in which the cross-entropy rises fastest, and whether the class has changed already."""
    # Lightning validates in inference mode, whose tensors must be copied before they can have gradients.
    with torch.inference_mode(False), torch.enable_grad():
        points, classes = points.detach().clone().requires_grad_(), classes.clone()
        outputs = logits(points).float()
        # The log-odds has the cross-entropy's direction, and its gradient does not vanish when the network is sure.
        odds = outputs.scatter(1, classes[:, None], -math.inf).logsumexp(1) - outputs.gather(1, classes[:, None])[:, 0]
        (gradient,) = torch.autograd.grad(odds.sum(), points)
    return unit(gradient), outputs.argmax(1) != classes


@torch.no_grad()
def _fooled(network: nn.Module, images: Tensor, classes: Tensor) -> Tensor:
    with evaluating(network):
        return as_logits(network, images).argmax(1) != classes


def _norm(vectors: Tensor) -> Tensor:
    return vectors.flatten(1).norm(dim=1)


def _each(values: Tensor, like: Tensor) -> Tensor:
    return values.view(-1, *[1] * (like.ndim - 1))
