"""Robust training from labels: what a classifier is shown in place of each clean batch."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from uq_lightning.runtime import evaluating
from uq_lightning.settings import Count, Fraction, Positive, settings
from uq_lightning.smoothing.attacks import ascend, pgd

# (network, images, labels, fraction of training done) -> (images, labels)
Perturbation = Callable[[nn.Module, Tensor, Tensor, float], tuple[Tensor, Tensor]]


@settings
class Noise:
    """Gaussian noise (Cohen et al. 2019)."""

    sigma: Positive

    def __call__(self, network: nn.Module, images: Tensor, labels: Tensor, progress: float) -> tuple[Tensor, Tensor]:
        return images + self.sigma * torch.randn_like(images), labels


@settings
class Adversarial:
    """PGD within an ℓ₂ `radius` (Madry et al. 2018), which grows from 0 over the first `warmup` of training."""

    radius: Positive
    steps: Count = 7
    warmup: Fraction = 0.1

    def __call__(self, network: nn.Module, images: Tensor, labels: Tensor, progress: float) -> tuple[Tensor, Tensor]:
        return pgd(network, images, labels, _grown(self.radius, self.warmup, progress), self.steps), labels


@settings
class SmoothAdv:
    """PGD on the mean probability over `draws` noise samples, which training then reuses (Salman et al. 2019)."""

    sigma: Positive
    radius: Positive
    steps: Count = 2
    draws: Count = 1
    warmup: Fraction = 0.1

    def __call__(self, network: nn.Module, images: Tensor, labels: Tensor, progress: float) -> tuple[Tensor, Tensor]:
        noise = images.new_empty(self.draws, *images.shape).normal_(0, self.sigma)

        def averaged(points: Tensor) -> Tensor:
            draws = network((points + noise).flatten(0, 1)).float().log_softmax(1).unflatten(0, (self.draws, -1))
            return draws.logsumexp(0) - math.log(self.draws)

        with evaluating(network):
            attacked = ascend(averaged, images, labels, _grown(self.radius, self.warmup, progress), self.steps)
        return (attacked + noise).flatten(0, 1), labels.repeat(self.draws)


@settings
class FastGradientSign:
    """Each batch beside its FGSM copy, as deep ensembles are trained (Lakshminarayanan et al. 2017)."""

    step: Positive = 0.01

    def __call__(self, network: nn.Module, images: Tensor, labels: Tensor, progress: float) -> tuple[Tensor, Tensor]:
        points = images.detach().requires_grad_()
        with evaluating(network):
            (gradient,) = torch.autograd.grad(F.cross_entropy(network(points).float(), labels, reduction="sum"), points)
        return torch.cat([images, (images + self.step * gradient.sign()).clamp(0, 1)]), labels.repeat(2)


def _grown(radius: float, warmup: float, progress: float) -> float:
    return radius if progress >= warmup else radius * progress / warmup
