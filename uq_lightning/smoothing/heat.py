"""Smoothing a network by implicit steps of the heat equation (Campbell, Finlay and Oberman 2020)."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Literal, Protocol, runtime_checkable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from uq_lightning.core.errors import InputError
from uq_lightning.core.probabilities import log_probabilities, probabilities
from uq_lightning.core.runtime import evaluating, full_precision
from uq_lightning.core.settings import Count, Fraction, NonNegative, Positive, settings, storable
from uq_lightning.nn.outputs import logits_of
from uq_lightning.smoothing.attacks import unit

# Of a student, its teacher and a batch of images: a scalar, or scalars among which is "loss".
Loss = Callable[[nn.Module, nn.Module, Tensor], Tensor | Mapping[str, Tensor]]


@runtime_checkable
class HasStages(Protocol):
    """Losses that divide the training equally. Each is taught by the student as the one before left it."""

    def stages(self) -> Sequence[Loss]: ...


@storable
@settings
class HeatLoss:
    """fit(v(x + η), f(x)) + λ ‖∇ₓ v‖² for a student v and a frozen teacher f, with λ = `factor` σ² / `steps`.

    By default it is the divergence under noise, with no penalty. With `fit="logits"`, `noisy=0` and a `factor`, it is
    the loss of Campbell, Finlay and Oberman (2020). Noise and penalty each smooth, and together they add up.

    Attributes:
        sigma: The width of the smoothing, in [0, 1] pixel units.
        fit: ½ ‖·‖² between `logits` or `probabilities`, or the Kullback-Leibler `divergence` from the teacher.
        temperature: Softens both sides of the divergence, so that the unlikely classes teach too. None is 8.
        factor: 1/4 converges to the Gaussian average of the logits; the talk has 1/2, and the authors' scripts 5/2
            for CIFAR-10 and 0.00015 for ImageNet.
        steps: Implicit steps, each taught by the last.
        noisy: The chance that the student sees an image under Gaussian noise of variance σ² / `steps`.
        projections: Random directions in which the logits' gradient is probed for the penalty; None for the exact one.
        delta: The ℓ₂ length of the finite difference.
        consistency: The weight of the mean divergence KL(p̄ ‖ pᵢ) of two noisy copies' probabilities from their mean
            (Jeong and Shin 2020). It trades clean accuracy for larger radii, and doubles the student's passes.
        rising: The noise of step t has the width σ t / `steps` instead, as in the authors' ImageNet script.

    Example:
        ```python
        student, teacher = (uq.nn.SmallConvNet(widths=(4,)).build(classes=3, shape=(3, 8, 8)) for _ in range(2))
        uq.smoothing.HeatLoss(sigma=0.25)(student, teacher, torch.rand(4, 3, 8, 8))["loss"].backward()
        ```
    """

    sigma: Positive
    fit: Literal["logits", "probabilities", "divergence"] = "divergence"
    temperature: Positive | None = None
    factor: NonNegative = 0.0
    steps: Count = 1
    noisy: Fraction = 0.9
    projections: Count | None = 1
    delta: Positive = 0.1
    consistency: NonNegative = 0.0
    rising: bool = False

    def __post_init__(self) -> None:
        if self.temperature and self.fit != "divergence":
            raise InputError(f"A temperature softens the divergence, so with fit={self.fit} it would do nothing.")
        if (self.consistency or self.rising) and not self.noisy:
            raise InputError("consistency and rising are about the noise, so with noisy=0 they would do nothing.")

    def stages(self) -> list[Loss]:
        """The loss of each implicit step."""
        return [partial(self, step=step + 1) if self.rising else self for step in range(self.steps)]

    def __call__(self, student: nn.Module, teacher: nn.Module, images: Tensor, step: int = 1) -> dict[str, Tensor]:
        """The batch's mean `loss`, and its parts: `fit`, and `squared_gradient` and `consistency` if they count."""
        # Evaluation mode, so that both ends of a difference see the same normalisation statistics and no dropout.
        with evaluating(student), evaluating(teacher):
            with torch.no_grad():
                targets = logits_of(teacher, images.clone())
            if self.consistency:
                images, targets = torch.cat([images, images]), torch.cat([targets, targets])
            if self.noisy:
                width = self.sigma * step / self.steps if self.rising else self.sigma / math.sqrt(self.steps)
                chosen = images.new_empty(len(images), *[1] * (images.ndim - 1)).bernoulli_(self.noisy)
                images = images + width * chosen * torch.randn_like(images)
            if self.factor:
                logits, penalty = squared_gradient(student, images, self.projections, self.delta)
            else:
                logits = logits_of(student, images)
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        parts = dict.fromkeys(("loss", "fit"), self._fit(logits, targets.to(logits.dtype)))
        if self.factor:
            parts["squared_gradient"] = penalty.mean()
            parts["loss"] = parts["loss"] + self.factor * self.sigma**2 / self.steps * penalty.mean()
        if self.consistency:
            copies = log_probabilities(logits).unflatten(0, (2, -1))
            mean = copies.logsumexp(0) - math.log(2)
            parts["consistency"] = (mean.exp() * (mean - copies)).sum(2).mean()
            parts["loss"] = parts["loss"] + self.consistency * parts["consistency"]
        return parts

    def _fit(self, logits: Tensor, targets: Tensor) -> Tensor:
        if self.fit == "divergence":
            temperature = self.temperature or 8.0
            ours, theirs = (log_probabilities(each / temperature) for each in (logits, targets))
            return temperature**2 * F.kl_div(ours, theirs, reduction="batchmean", log_target=True)
        gaps = logits - targets if self.fit == "logits" else probabilities(logits) - probabilities(targets)
        return gaps.square().sum(1).mean() / 2


def squared_gradient(
    network: nn.Module, images: Tensor, projections: int | None, delta: float
) -> tuple[Tensor, Tensor]:
    """The logits v(x), and each image's ‖∇ₓ v(x)‖², which is E ‖∇ₓ (w · v)‖² for w ~ N(0, I).

    A projection's norm is the slope along its own gradient, taken as a finite difference, so no double backward is
    needed. With `projections` None it is exact, at one double backward for each class.
    """
    # Half precision would round the whole difference away.
    with full_precision(images.device), torch.enable_grad():
        images = images.detach().requires_grad_()
        logits = logits_of(network, images)
        if projections is None:
            rows = (torch.autograd.grad(column.sum(), images, create_graph=True)[0] for column in logits.T)
            return logits, torch.stack([row.flatten(1).square().sum(1) for row in rows]).sum(0)
        slopes = []
        for weights in logits.new_empty(projections, *logits.shape).normal_():
            (gradient,) = torch.autograd.grad(logits, images, weights, retain_graph=True)
            slopes.append(
                (weights * (logits_of(network, images.detach() + delta * unit(gradient)) - logits)).sum(1) / delta
            )
        return logits, torch.stack(slopes).square().mean(0)


def radius_estimate(probs: Tensor, sigma: float) -> Tensor:
    """σ √(π/2) (p₁ − p₂), from one pass's `probs` `[B, C]`.

    It is no certificate: it would hold only if the network were exactly a Gaussian average, which none is.

    Example:
        ```python
        assert 0.25 < uq.smoothing.radius_estimate(torch.tensor([[0.9, 0.1]]), sigma=0.25) < 0.26
        ```
    """
    first, second = probs.topk(2).values.T
    return sigma * math.sqrt(math.pi / 2) * (first - second)
