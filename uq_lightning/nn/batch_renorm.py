"""Batch renormalisation (Ioffe 2017)."""

import math
from collections import deque
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.modules.batchnorm import _BatchNorm

from uq_lightning.core.errors import InputError

_MOST_CHECKPOINTED_CALLS = 32  # of one layer, before their backward pass


class BatchRenorm(_BatchNorm):
    """Batch normalisation whose training output is corrected towards the running statistics μ and σ.

    With r = clip(σ_batch / σ, 1 / r_max, r_max) and d = clip((μ_batch − μ) / σ, ±d_max), both without gradient,
    this is batch normalisation with weight γr and bias β + γd. The state dict is BatchNorm's.

    Attributes:
        r_max: With `d_max`, the user's own limits. One that is None follows `scheduled_limits`.
        scheduled_limits: Ioffe's final ones, unless `ClassifierModule` moves them along its schedule.
    """

    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        r_max: float | None = None,
        d_max: float | None = None,
        **factory: Any,
    ) -> None:
        if not track_running_stats:
            raise InputError("Batch renormalisation needs running statistics: track_running_stats must be true.")
        if not ((r_max is None or r_max >= 1) and (d_max is None or d_max >= 0)):
            raise InputError(f"r_max must be at least 1 and d_max at least 0, not {r_max} and {d_max}.")
        super().__init__(num_features, eps, momentum, affine, **factory)
        self.r_max, self.d_max, self.scheduled_limits = r_max, d_max, (3.0, 5.0)
        self._corrections: deque[tuple[Tensor, Tensor, Tensor]] = deque(maxlen=_MOST_CHECKPOINTED_CALLS)

    def forward(self, input: Tensor) -> Tensor:
        if not self.training:
            return super().forward(input)
        self._check_input_dim(input)
        is_eager = not torch.compiler.is_compiling()  # compiled code recomputes from what it has saved
        is_recomputed = is_eager and torch._C._current_graph_task_id() != -1  # it is called from a backward pass
        with torch.no_grad():
            mean, variance = _batch_statistics(input, self.running_mean.dtype)
            r, d = self._first_correction(mean) if is_recomputed else self._correction(mean, variance)
        weight, bias = (r, d) if self.weight is None else (self.weight * r, self.weight * d)
        if self.bias is not None:
            bias = bias + self.bias
        if is_recomputed:  # the running statistics have seen this batch already
            return F.batch_norm(input, mean, variance, weight, bias, True, 0.0, self.eps)
        if is_eager:
            self._corrections.append((mean, r, d))
        self.num_batches_tracked.add_(1)
        momentum = 1 / int(self.num_batches_tracked) if self.momentum is None else self.momentum
        return F.batch_norm(input, self.running_mean, self.running_var, weight, bias, True, momentum, self.eps)

    @property
    def limits(self) -> tuple[float, float]:
        """The r_max and d_max that are in force."""
        r_max, d_max = self.scheduled_limits
        return r_max if self.r_max is None else self.r_max, d_max if self.d_max is None else self.d_max

    def _correction(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        (r_max, d_max), sigma = self.limits, (self.running_var + self.eps).sqrt()
        r = ((variance + self.eps).sqrt() / sigma).clamp(1 / r_max, r_max)
        return r, ((mean - self.running_mean) / sigma).clamp(-d_max, d_max)

    def _first_correction(self, mean: Tensor) -> tuple[Tensor, Tensor]:
        """The r and d that a batch had, before it moved the running statistics and checkpointing ran it again.

        The batch is known by its mean. Calls are recomputed from the last to the first, so one that is found goes to
        the end of the queue, in case the same batch came twice.
        """
        for place in reversed(range(len(self._corrections))):
            seen, r, d = self._corrections[place]
            if seen.device == mean.device and seen.allclose(mean, atol=1e-6, equal_nan=True):
                del self._corrections[place]
                self._corrections.appendleft((seen, r, d))
                return r, d
        raise InputError(
            "Under checkpointing, BatchRenorm must see the same input again, and at most "
            f"{_MOST_CHECKPOINTED_CALLS} batches before their backward pass."
        )


def _batch_statistics(input: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Each channel's mean and biased variance. BatchNorm's own kernel is several times faster than `var_mean`."""
    return torch.batch_norm_update_stats(input.to(dtype), None, None, 0.0)


class BatchRenorm1d(BatchRenorm, nn.BatchNorm1d):
    """Drop-in for `nn.BatchNorm1d`, on `[B, C]` or `[B, C, L]` (Ioffe 2017).

    Example:
        ```python
        normalised = uq.nn.BatchRenorm1d(16, r_max=3.0, d_max=5.0)(torch.randn(4, 16))
        ```
    """


class BatchRenorm2d(BatchRenorm, nn.BatchNorm2d):
    """Drop-in for `nn.BatchNorm2d`, on `[B, C, H, W]` (Ioffe 2017).

    Example:
        ```python
        normalised = uq.nn.BatchRenorm2d(16, r_max=3.0, d_max=5.0)(torch.randn(4, 16, 8, 8))
        ```
    """


class _BatchRenormAct2d(BatchRenorm2d):
    """The counterpart of timm's `BatchNormAct2d`, which holds its block's dropout and activation."""

    drop: nn.Module
    act: nn.Module

    def forward(self, input: Tensor) -> Tensor:
        return self.act(self.drop(super().forward(input)))


# By name, so that timm is imported only for its own networks.
_COUNTERPARTS = {"BatchNorm1d": BatchRenorm1d, "BatchNorm2d": BatchRenorm2d, "BatchNormAct2d": _BatchRenormAct2d}


def convert_batch_renorm(module: nn.Module) -> nn.Module:
    """Replace every batch normalisation layer, in place. Evaluation outputs and the state dict do not change.

    Example:
        ```python
        network = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.BatchNorm2d(8))
        assert isinstance(uq.nn.convert_batch_renorm(network)[1], uq.nn.BatchRenorm2d)
        ```
    """
    if isinstance(module, BatchRenorm):
        return module
    if not isinstance(module, _BatchNorm):
        for name, child in module.named_children():
            setattr(module, name, convert_batch_renorm(child))
        return module
    counterpart = _COUNTERPARTS.get(type(module).__name__)
    if counterpart is None:
        raise InputError(f"{type(module).__name__} cannot be converted to BatchRenorm. Set network.batch_renorm=false.")
    layer = counterpart(module.num_features, module.eps, module.momentum, module.affine, module.track_running_stats)
    for name in ("weight", "bias", "running_mean", "running_var", "num_batches_tracked", *module._modules):
        setattr(layer, name, getattr(module, name))
    return layer.train(module.training)


def renorm_limits(progress: float) -> tuple[float, float]:
    """Ayhan and Berens' (r_max, d_max) at a fraction of training: BatchNorm for the first 1%, then ever looser.

    Example:
        ```python
        assert uq.nn.renorm_limits(progress=0.0) == (1, 0)
        ```
    """
    if progress < 0.01:
        return 1.0, 0.0
    return math.exp(2 * progress), math.expm1(2.5 * progress)


def set_renorm_limits(module: nn.Module, r_max: float, d_max: float) -> None:
    """Set the limits of every BatchRenorm layer in `module`. `ClassifierModule` then leaves them as they are.

    Example:
        ```python
        network = uq.nn.SmallConvNet(widths=(4,), hidden=8).build(classes=3, shape=(3, 8, 8))
        uq.nn.set_renorm_limits(network, *uq.nn.renorm_limits(progress=0.5))  # before each training step
        ```
    """
    for layer in module.modules():
        if isinstance(layer, BatchRenorm):
            layer.r_max, layer.d_max = r_max, d_max


def schedule_renorm_limits(module: nn.Module, progress: float) -> None:
    """Move every limit that the user has not set to `renorm_limits(progress)`."""
    for layer in module.modules():
        if isinstance(layer, BatchRenorm):
            layer.scheduled_limits = renorm_limits(progress)
