"""A fixed first step of a flow, which gives the data the centre and the scale of the Gaussian."""

import torch
from torch import Tensor, distributed, nn


class Standardisation(nn.Module):
    """(x − centre) / scale for each channel of an image, or each coordinate of a vector."""

    centre: Tensor
    scale: Tensor
    is_fitted: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        each = (shape[0], *[1] * (len(shape) - 1))
        self.register_buffer("centre", torch.zeros(each))
        self.register_buffer("scale", torch.ones(each))
        self.register_buffer("is_fitted", torch.tensor(False))

    def fit_once(self, points: Tensor) -> None:
        """From the first batch that it is shown, on the first process. Later calls change nothing."""
        if self.is_fitted:
            return
        values = points.detach().transpose(0, 1).flatten(1)
        spread = values.std(1, correction=0)
        self.centre.copy_(values.mean(1).view_as(self.centre))
        self.scale.copy_(torch.where(spread > 0, spread, 1).view_as(self.scale))
        self.is_fitted.fill_(True)
        if distributed.is_initialized():
            distributed.broadcast(self.centre, 0)
            distributed.broadcast(self.scale, 0)

    def forward(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The points, and the logarithm of the step's determinant."""
        return (points - self.centre) / self.scale, -self.scale.log().expand_as(points[0]).sum()

    def inverse(self, points: Tensor) -> Tensor:
        return points * self.scale + self.centre
