"""Inference-only copies of a trained network: batch norm folding, mixed precision and compilation."""

import copy
from collections import Counter
from contextlib import ExitStack, suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_weights

from uq_lightning.core.runtime import device_of, evaluating, full_precision

# By name, so that timm is imported only for its own networks. A subclass may compute something else.
_NORMS = ("BatchNorm2d", "BatchRenorm2d", "BatchNormAct2d", "_BatchRenormAct2d")
_ROUNDING = 1e-4  # as a share of the largest logit


@torch.inference_mode(False)
def fold_norms(network: nn.Module, shape: tuple[int, ...]) -> nn.Module:
    """A copy for images of `shape`, in which each batch normalisation is part of the convolution that feeds it.

    The outputs are those of evaluation mode, up to rounding. That is checked on a batch, and where a network reads a
    convolution in a way that folding changes, the copy is a plain one.
    """
    images = torch.rand(2, *shape, generator=torch.Generator().manual_seed(0)).to(device_of(network))
    with evaluating(network), full_precision(images.device), suppress(RuntimeError, AttributeError):
        folded = _folded(network, shape)
        with torch.no_grad():
            ours, theirs = folded(images), network(images)
        if (ours - theirs).abs().max() <= _ROUNDING * theirs.abs().max():
            return folded
    return _frozen_copy(network)


def _frozen_copy(network: nn.Module) -> nn.Module:
    return copy.deepcopy(network).eval().requires_grad_(False)


def _folded(network: nn.Module, shape: tuple[int, ...]) -> nn.Module:
    folded = _frozen_copy(network)
    pairs = _pairs(folded, shape)
    for norm, convolution in pairs.items():
        statistics = (norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias)
        convolution.weight, convolution.bias = fuse_conv_bn_weights(convolution.weight, convolution.bias, *statistics)
    for name, layer in list(folded.named_modules(remove_duplicate=False)):
        if layer in pairs:
            folded.set_submodule(name, nn.Sequential(*layer.children()))  # timm's hold their block's activation
    return folded.eval().to(memory_format=torch.channels_last)


def _pairs(network: nn.Module, shape: tuple[int, ...]) -> dict[Any, Any]:
    """Map each norm layer to the convolution that it alone reads, from the autograd graph of one pass."""
    made, read, calls = {}, {}, Counter[nn.Module]()

    def note(layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        calls[layer] += 1
        if isinstance(layer, nn.Conv2d):
            made[output.grad_fn] = layer
        elif layer.track_running_stats and inputs[0].grad_fn:
            read[layer] = inputs[0].grad_fn

    with ExitStack() as hooks, torch.enable_grad():
        for layer in network.modules():
            if type(layer) is nn.Conv2d or type(layer).__name__ in _NORMS:
                hooks.enter_context(layer.register_forward_hook(note))
        waiting = [network(torch.zeros(1, *shape, device=device_of(network), requires_grad=True)).grad_fn]
    readers = Counter(waiting)
    while waiting:
        for node, _ in getattr(waiting.pop(), "next_functions", ()):
            readers[node] += 1
            if readers[node] == 1:
                waiting.append(node)
    return {
        norm: made[node]
        for norm, node in read.items()
        if node in made and readers[node] == calls[norm] == calls[made[node]] == 1
    }


class HalfPrecision(nn.Module):
    """Converts a network in place to run in mixed precision. Its last layer stays float32, or logits would tie."""

    def __init__(self, network: nn.Module, dtype: torch.dtype) -> None:
        super().__init__()
        self.network, self.dtype = network, dtype
        layers = [(name, layer) for name, layer in network.named_modules() if isinstance(layer, nn.Conv2d | nn.Linear)]
        for name, layer in layers:
            if layer is layers[-1][1] and isinstance(layer, nn.Linear):
                network.set_submodule(name, _SinglePrecision(layer))
            else:
                layer.to(dtype)  # or autocast would convert the weights at every call

    def forward(self, images: Tensor) -> Tensor:
        with torch.autocast(images.device.type, self.dtype):
            return self.network(images).float()


class _SinglePrecision(nn.Sequential):
    def forward(self, input: Tensor) -> Tensor:
        with torch.autocast(input.device.type, enabled=False):
            return super().forward(input.float())


class Compiled(nn.Module):
    """A network compiled for one batch size. A smaller remainder runs eagerly, since it would compile again."""

    def __init__(self, network: nn.Module, size: int) -> None:
        super().__init__()
        self.network, self.size = network, size
        self.compiled = torch.compile(network.forward, dynamic=False)

    @torch.no_grad()
    def forward(self, images: Tensor) -> Tensor:
        parts = images.split(self.size)
        return torch.cat([(self.compiled if len(part) == self.size else self.network)(part) for part in parts])
