"""Flow matching: training a flow without solving its ODE (Lipman et al. 2023)."""

import torch
from torch import Tensor, nn

from uq_lightning.core.errors import InputError
from uq_lightning.flows.stack import Stack


def matching_loss(stack: Stack, points: Tensor, power: float) -> Tensor:
    """The mean of (f(t, (1 − t) x + t n) − (n − x))², for Gaussian n and t = u^`power` with uniform u.

    Its minimum is a field that carries the points' density to the Gaussian, whatever the power. A higher one spends
    more of training near the data, where the likelihood is decided.
    """
    points, _ = stack.standardised(points)
    # Evenly spaced from a random start, which is uniform too and has less variance.
    spaced = (torch.arange(len(points), device=points.device) + torch.rand((), device=points.device)) / len(points)
    time, noise = spaced.to(points).pow(power).view(-1, *[1] * (points.ndim - 1)), torch.randn_like(points)
    return (only_field(stack)(time, torch.lerp(points, noise, time)) - (noise - points)).square().mean()


def only_field(stack: Stack) -> nn.Module:
    if len(stack.scales) or len(stack.last) != 1:
        raise InputError(
            "Flow matching trains one velocity field, and this flow has several blocks. Use network=flow_residual or "
            "network=flow_unet."
        )
    return stack.last[0].dynamics
