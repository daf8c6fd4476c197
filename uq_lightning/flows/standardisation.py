"""A fixed first step of a flow, which gives the data the centre and the scale of the Gaussian."""

from typing import Any

import torch
from torch import Tensor, distributed, nn


class Standardisation(nn.Module):
    """(x − centre) / scale, for each coordinate or else for each channel. It is the identity until it is fitted.

    The statistics keep the precision of the points that they were fitted on: single precision could not tell apart
    the values of a column such as 10⁹ ± 1.
    """

    centre: Tensor
    scale: Tensor
    is_fitted: Tensor

    def __init__(self, shape: tuple[int, ...], *, by_channel: bool = False) -> None:
        super().__init__()
        self.by_channel = by_channel and len(shape) > 1
        each = (shape[0], *[1] * (len(shape) - 1)) if by_channel else shape
        self.register_buffer("centre", torch.zeros(each))
        self.register_buffer("scale", torch.ones(each))
        self.register_buffer("is_fitted", torch.tensor(False))

    def fit_once(self, points: Tensor) -> None:
        """From the first points that it is shown, on the first process. Later calls change nothing."""
        if self.is_fitted:
            return
        points = points.detach().to(self.centre.device)
        values = points.transpose(0, 1).flatten(1) if self.by_channel else points.flatten(1).T
        spread = values.std(1, correction=0)
        self.centre = values.mean(1).view_as(self.centre)
        self.scale = torch.where(spread > 0, spread, 1).view_as(self.scale)
        self.is_fitted.fill_(True)
        if distributed.is_initialized():
            distributed.broadcast(self.centre, 0)
            distributed.broadcast(self.scale, 0)

    def forward(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The points, and the logarithm of the step's determinant."""
        return (points - self.centre) / self.scale, -self.scale.log().expand_as(points[0]).sum()

    def inverse(self, points: Tensor, share: Tensor | float = 1.0) -> Tensor:
        """Undo the step, or only a `share` of it."""
        return points * self.scale**share + self.centre * share

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *others: Any) -> None:
        """An MLP of 0.2 or earlier has no statistics, and was trained on the points as they are."""
        identity = {"centre": torch.zeros(self.centre.shape), "scale": torch.ones(self.scale.shape)}
        for name, value in (identity | {"is_fitted": torch.tensor(True)}).items():
            setattr(self, name, getattr(self, name).to(state.setdefault(prefix + name, value).dtype))
        super()._load_from_state_dict(state, prefix, *others)
