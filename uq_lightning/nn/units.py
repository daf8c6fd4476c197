"""The last layer of a regression network, which undoes the standardisation of its targets."""

import numpy as np
import torch
from torch import Tensor, nn


class Units(nn.Module):
    """Converts standardised means, and then any log-variances, to the labels' own units.

    Args:
        shape: Of one image's label: empty for a single number.
    """

    follows_head = True
    centre: Tensor
    scale: Tensor
    is_fitted: Tensor

    def __init__(self, shape: tuple[int, ...] = ()) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(shape))
        self.register_buffer("scale", torch.ones(shape))
        self.register_buffer("is_fitted", torch.tensor(False))

    def fit_once(self, labels: np.ndarray) -> None:
        """Take the labels' mean and deviation, unless they are set: trained weights rely on their own scale."""
        if not self.is_fitted:
            self.centre.copy_(torch.as_tensor(labels.mean(0)))
            self.scale.copy_(torch.as_tensor(labels.std(0)))
            self.is_fitted.fill_(True)

    def forward(self, outputs: Tensor) -> Tensor:
        count = self.scale.numel()
        outputs = outputs[:, None] if outputs.ndim == 1 else outputs
        if outputs.shape[1:] not in ((count,), (2 * count,)):  # for the Task to refuse
            return outputs
        means, *log_variances = outputs.to(self.scale.dtype).split(count, 1)
        return torch.cat(
            [self.centre + self.scale * means, *(each + 2 * self.scale.log() for each in log_variances)], 1
        )
