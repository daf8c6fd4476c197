"""A number for each image."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from uq_lightning.core.errors import InputError
from uq_lightning.core.settings import settings, storable
from uq_lightning.tasks.task import Task, middle_pair


@storable
@settings
class Regression(Task):
    """Labels are numbers `[B]`. Outputs and draws `[B, 2]` are a mean and the logarithm of a variance, in their units.

    Attributes:
        decimal: The label file's decimal mark. It must be given where `1,234` could be read in both ways.
    """

    decimal: Literal[".", ","] | None = None

    kind = "regression"

    @property
    def size(self) -> int:
        return 2

    def encode(self, labels: Sequence[str]) -> np.ndarray:
        return np.array(labels, dtype=np.float64)

    def targets(self, labels: Tensor) -> Tensor:
        labels = labels[:, 0] if labels.ndim == 2 and labels.shape[1] == 1 else labels
        if labels.ndim != 1 or not labels.isfinite().all():
            raise InputError(
                f"A label must be one finite number. These are {list(labels.shape)}, and begin "
                f"{labels.flatten()[:4].tolist()}."
            )
        return labels if labels.dtype == torch.float64 else labels.float()

    def require_labels(self, labels: Tensor | np.ndarray, size: int) -> None:
        """Any finite number is one."""

    def outputs(self, given: object, count: int) -> Tensor:
        return self._table(given, count, "a mean and a log-variance [B, 2]", 2)

    def loss(self, outputs: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
        """The Gaussian NLL, with each image weighted by its standard deviation (Seitzer et al. 2022).

        Unweighted, a network explains its hard images away as noise and stops learning them.
        """
        if smoothing:
            raise InputError("A number has no label smoothing. Leave out model.label_smoothing.")
        mean, log_variance = self.link(outputs).unbind(1)
        weights = (log_variance.detach() / 2).exp()
        losses = (targets.to(mean) - mean).square() * (-log_variance).exp() + log_variance + math.log(2 * math.pi)
        return (weights * losses).sum() / weights.sum() / 2

    def curvature(self, outputs: Tensor, targets: Tensor | None) -> tuple[Tensor, Tensor]:
        precision = (-outputs[:, 1]).exp()
        return torch.stack([precision, torch.full_like(precision, 0.5)], 1), torch.zeros_like(outputs)

    def link(self, outputs: Tensor) -> Tensor:
        return outputs.to(torch.promote_types(outputs.dtype, torch.float32))

    def mean(self, draws: Tensor) -> Tensor:
        """The mixture's: the mean of the variances, and the variance of the means on top."""
        means, log_variances = draws.unbind(2)
        variance = log_variances.exp().mean(1) + means.var(1, correction=0)
        return torch.stack([means.mean(1), variance.log()], 1)

    def plain(self, pooled: Tensor) -> Tensor:
        return torch.stack([pooled[:, 0], pooled[:, 1].exp()], 1)

    def median(self, draws: Tensor) -> Tensor:
        """The median of the means, with the mixture's variance."""
        return torch.stack([middle_pair(draws[..., 0]).mean(1), self.mean(draws)[:, 1]], 1)
