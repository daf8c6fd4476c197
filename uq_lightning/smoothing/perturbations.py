"""Adversarial training and noise augmentation: what a classifier is shown in place of each clean batch."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from uq_lightning.core.probabilities import log_probabilities
from uq_lightning.core.runtime import evaluating
from uq_lightning.core.settings import Count, Fraction, Positive, settings, storable
from uq_lightning.nn.outputs import logits_of
from uq_lightning.smoothing.attacks import ascend, pgd, steepest

# (network, images, labels, fraction of training done) -> (images, labels)
Perturbation = Callable[[nn.Module, Tensor, Tensor, float], tuple[Tensor, Tensor]]


@storable
@settings
class Noise:
    """Gaussian noise (Cohen et al. 2019).

    Example:
        ```python
        network = uq.nn.SmallConvNet(widths=(4,), hidden=8).build(classes=3, shape=(3, 8, 8))
        images, labels = torch.rand(4, 3, 8, 8), torch.tensor([0, 1, 2, 0])
        shown, labels = uq.smoothing.Noise(sigma=0.25)(network, images, labels, progress=0.5)
        assert len(shown) == 4
        ```
    """

    sigma: Positive

    def __call__(self, network: nn.Module, images: Tensor, labels: Tensor, progress: float) -> tuple[Tensor, Tensor]:
        return images + self.sigma * torch.randn_like(images), labels


@storable
@settings
class Adversarial:
    """PGD within an ℓ₂ `radius` (Madry et al. 2018), which grows from 0 over the first `warmup` of training.

    Example:
        ```python
        network = uq.nn.SmallConvNet(widths=(4,), hidden=8).build(classes=3, shape=(3, 8, 8))
        images, labels = torch.rand(4, 3, 8, 8), torch.tensor([0, 1, 2, 0])
        shown, labels = uq.smoothing.Adversarial(radius=0.5)(network, images, labels, progress=0.5)
        assert len(shown) == 4
        ```
    """

    radius: Positive
    steps: Count = 7
    warmup: Fraction = 0.1

    def __call__(self, network: nn.Module, images: Tensor, labels: Tensor, progress: float) -> tuple[Tensor, Tensor]:
        return pgd(network, images, labels, _grown(self.radius, self.warmup, progress), self.steps), labels


@storable
@settings
class SmoothAdv:
    """PGD on the mean probability over `draws` noise samples, which training then reuses (Salman et al. 2019).

    Example:
        ```python
        network = uq.nn.SmallConvNet(widths=(4,), hidden=8).build(classes=3, shape=(3, 8, 8))
        images, labels = torch.rand(4, 3, 8, 8), torch.tensor([0, 1, 2, 0])
        shown, labels = uq.smoothing.SmoothAdv(sigma=0.25, radius=0.5, draws=2)(network, images, labels, progress=0.5)
        assert len(shown) == 4 * 2
        ```
    """

    sigma: Positive
    radius: Positive
    steps: Count = 2
    draws: Count = 1
    warmup: Fraction = 0.1

    def __call__(self, network: nn.Module, images: Tensor, labels: Tensor, progress: float) -> tuple[Tensor, Tensor]:
        noise = images.new_empty(self.draws, *images.shape).normal_(0, self.sigma)

        def averaged(points: Tensor) -> Tensor:
            draws = log_probabilities(logits_of(network, (points + noise).flatten(0, 1))).unflatten(0, (self.draws, -1))
            return draws.logsumexp(0) - math.log(self.draws)

        with evaluating(network):
            attacked = ascend(averaged, images, labels, _grown(self.radius, self.warmup, progress), self.steps)
        return (attacked + noise).flatten(0, 1), labels.repeat(self.draws)


@storable
@settings
class FastGradientSign:
    """Each batch beside its FGSM copy, as deep ensembles are trained (Lakshminarayanan et al. 2017).

    Example:
        ```python
        network = uq.nn.SmallConvNet(widths=(4,), hidden=8).build(classes=3, shape=(3, 8, 8))
        images, labels = torch.rand(4, 3, 8, 8), torch.tensor([0, 1, 2, 0])
        shown, labels = uq.smoothing.FastGradientSign(step=0.01)(network, images, labels, progress=0.5)
        assert len(shown) == 4 + 4
        ```
    """

    step: Positive = 0.01

    def __call__(self, network: nn.Module, images: Tensor, labels: Tensor, progress: float) -> tuple[Tensor, Tensor]:
        with evaluating(network):
            direction, _ = steepest(partial(logits_of, network), images, labels)
        return torch.cat([images, (images + self.step * direction.sign()).clamp(0, 1)]), labels.repeat(2)


def _grown(radius: float, warmup: float, progress: float) -> float:
    return radius if progress >= warmup else radius * progress / warmup
