"""1-Lipschitz layers, which never increase an ℓ₂ distance. Images pass through them as `[B, H, W, C]`.

Only `Orthogonal` has weights. It acts on each position's channels, and the other layers rearrange or reflect, so a
whole network's bound is a product of small matrices' norms. Between `Patches` and `Shift`, it is a convolution.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from uq_lightning.core.runtime import full_precision


class Orthogonal(nn.Module):
    """A linear layer whose rows, or columns if those are fewer, are orthonormal.

    Its matrix is L⁻¹ V, for the free weights V and Cholesky's V Vᵀ = L Lᵀ (Hu et al. 2024).
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.free = nn.Parameter(nn.init.orthogonal_(torch.empty(outputs, inputs)))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def matrix(self) -> Tensor:
        is_tall = self.free.shape[0] > self.free.shape[1]
        with full_precision(self.free.device):
            rows = self.free.T if is_tall else self.free
            products = rows @ rows.T
            # The ridge keeps the factor defined when rows come to depend on each other, and can only shrink the result.
            ridge = 1e-5 * products.detach().diagonal().mean()
            identity = torch.eye(len(rows), device=rows.device, dtype=rows.dtype)
            factor, _ = torch.linalg.cholesky_ex(products + ridge * identity)
            rows = torch.linalg.solve_triangular(factor, identity, upper=False) @ rows
        return (rows.T if is_tall else rows).contiguous()

    def forward(self, values: Tensor) -> Tensor:
        return F.linear(values, self.matrix(), self.bias)


class Fold(nn.Module):
    """The absolute value of half of the channels. Up to a rotation, this is the MaxMin of Anil et al. (2019)."""

    def forward(self, values: Tensor) -> Tensor:
        count = values.shape[-1]
        floors = torch.where(torch.arange(count, device=values.device) < count // 2, -1.0, 1.0).to(values.dtype)
        return values * values.detach().maximum(floors).sign_()  # much faster to train than `abs` on a slice


class ChannelsLast(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return images.permute(0, 2, 3, 1)


class Patches(nn.Module):
    """Makes each 2 × 2 patch one position with four times the channels. An odd side is first padded with zeros."""

    def forward(self, values: Tensor) -> Tensor:
        if values.shape[1] % 2 or values.shape[2] % 2:
            values = F.pad(values, (0, 0, 0, values.shape[2] % 2, 0, values.shape[1] % 2))
        return values.unflatten(2, (-1, 2)).unflatten(1, (-1, 2)).transpose(2, 3).flatten(3)


class Shift(nn.Module):
    """Moves an eighth of the channels by one position in each direction, around the edges."""

    def forward(self, values: Tensor) -> Tensor:
        count = values.shape[3]
        down, up, still, right, left = values.split([count // 8] * 2 + [count - count // 8 * 4] + [count // 8] * 2, 3)
        return torch.cat([down.roll(1, 1), up.roll(-1, 1), still, right.roll(1, 2), left.roll(-1, 2)], 3)
