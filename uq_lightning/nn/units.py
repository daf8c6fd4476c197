"""The last layer of a regression network, which undoes the standardisation of its targets."""

import numpy as np
import torch
from torch import Tensor, nn


class Units(nn.Module):
    """A mean and a log-variance `[B, 2]` in standard deviations of the training labels, to the labels' own units."""

    follows_head = True
    centre: Tensor
    scale: Tensor
    is_fitted: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("centre", torch.tensor(0.0))
        self.register_buffer("scale", torch.tensor(1.0))
        self.register_buffer("is_fitted", torch.tensor(False))

    def fit_once(self, labels: np.ndarray) -> None:
        """Weights that have been trained keep the scale that they were trained for."""
        if not self.is_fitted:
            self.centre.fill_(labels.mean())
            self.scale.fill_(labels.std())
            self.is_fitted.fill_(True)

    def forward(self, outputs: Tensor) -> Tensor:
        if outputs.shape[1:] != (2,):  # for the Task to refuse
            return outputs
        mean, log_variance = outputs.to(self.scale.dtype).unbind(1)
        return torch.stack([self.centre + self.scale * mean, log_variance + 2 * self.scale.log()], 1)
