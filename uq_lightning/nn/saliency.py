"""Saliency maps: which regions of an image drove a score."""

from collections.abc import Callable
from contextlib import ExitStack

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from uq_lightning.core.runtime import evaluating
from uq_lightning.nn.architectures import Network
from uq_lightning.nn.backbone import Probe
from uq_lightning.nn.outputs import logits_of


def saliency_maps(network: nn.Module, images: Tensor, score: Callable[[Tensor], Tensor]) -> Tensor:
    """Maps `[B, H, W]` in [0, 1] of how much each place raised `score(logits)` `[B]`, over the largest.

    It is the gradient times the activation, summed over the channels of the network's last feature map (HiResCAM,
    Draelos and Carin 2020). For a probe, whose head is linear in the means and deviations of its patches, that is
    each patch's exact share of them. A map shows where the network looked, not that it was right to.
    """
    probe = getattr(network, "body", None)
    with evaluating(network), torch.inference_mode(False), torch.enable_grad():
        if isinstance(network, Network) and isinstance(probe, Probe) and probe.trunk.stages:
            parts = _by_patch(probe, network.normalised(images), score)
        else:
            parts = [_by_last_map(network, images, score)]
    total = torch.stack([_enlarged(part, images.shape[2:]) for part in parts]).sum(0).clamp(min=0)
    return total / total.amax((1, 2), keepdim=True).clamp(min=1e-30)


def _by_patch(probe: Probe, normalised: Tensor, score: Callable[[Tensor], Tensor]) -> list[Tensor]:
    with torch.no_grad():
        own, maps = probe.trunk.maps(normalised)
    patches = [each.detach().requires_grad_() for each, _ in maps]
    gradients = torch.autograd.grad(score(probe.head(probe.trunk.pooled(own, patches))).sum(), patches)
    parts = []
    for each, gradient, (_, mask) in zip(patches, gradients, maps, strict=True):
        shares = (gradient * each.detach()).sum(2)
        part = shares.new_zeros(len(shares), *mask.shape)
        part[:, mask] = shares - shares.mean(1, keepdim=True)  # what all patches share belongs to no region
        parts.append(part)
    return parts


def _by_last_map(network: nn.Module, images: Tensor, score: Callable[[Tensor], Tensor]) -> Tensor:
    last = [images.detach().clone().requires_grad_()]

    def note(_: nn.Module, __: object, output: object) -> None:
        is_map = isinstance(output, Tensor) and output.ndim == 4 and output.requires_grad and len(output) == len(images)
        # Some networks keep channels last. A map has the image's own proportions.
        if is_map and isinstance(output, Tensor) and min(output.shape[2:]) > 1 and _same_proportions(output, images):
            last.append(output)

    with ExitStack() as hooks:
        for layer in network.modules():
            if not isinstance(layer, torch.jit.ScriptModule):
                hooks.enter_context(layer.register_forward_hook(note))
        scores = score(logits_of(network, last[0].clone()))
    gradient = torch.autograd.grad(scores.sum(), last[-1], allow_unused=True)[0] if scores.requires_grad else None
    return torch.zeros_like(images[:, 0]) if gradient is None else (gradient * last[-1].detach()).sum(1)


def _same_proportions(grid: Tensor, images: Tensor) -> bool:
    return abs(grid.shape[2] * images.shape[3] / images.shape[2] - grid.shape[3]) <= 1


def _enlarged(part: Tensor, size: torch.Size) -> Tensor:
    """Resize a map to the image as a density, so that a coarse map's cells count no more than a fine one's."""
    density = part.float() * part[0].numel()
    return F.interpolate(density[:, None], size, mode="bilinear", align_corners=False)[:, 0]
