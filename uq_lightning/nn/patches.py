"""Refusing an image size that is no multiple of a network's patches, since the edges would go unseen."""

from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from uq_lightning.core.errors import InputError
from uq_lightning.core.runtime import evaluating


class _Reached(Exception):
    """Ends a pass at the layer that cuts the patches, with that layer's stride and the sides of its input."""


def size_of(shape: tuple[int, ...]) -> int | tuple[int, ...]:
    """The side of a square image, or else its height and width."""
    return shape[1] if shape[1] == shape[2] else shape[1:]


def require_whole_patches(network: nn.Module, name: str, shape: tuple[int, ...]) -> None:
    stride, cells = _first_cut(network, shape)
    if any(count % stride for count in cells):
        patch = stride * max(round(shape[-1] / cells[-1]), 1)
        around = ([(side + up) // patch * patch for side in shape[1:]] for up in (0, patch - 1))
        nearest = [
            str(rows) if rows == columns else f"[{rows},{columns}]" for rows, columns in around if rows * columns
        ]
        raise InputError(
            f"{name} takes patches of {patch} px, so at {size_of(shape)} px it would not see the right and bottom "
            f"edges. Set {' or '.join(f'preprocessing.size={size}' for size in nearest)}."
        )


def _first_cut(network: nn.Module, shape: tuple[int, ...]) -> tuple[int, tuple[int, ...]]:
    """The patches' stride, and the sides that are cut. A network may first pad, resize or convolve its images."""
    layers = [layer for name, layer in network.named_modules() if _cuts_patches(name, layer)]
    if not layers:
        return 1, shape[-2:]

    def stop(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        raise _Reached(_stride(layer), inputs[0].shape[-2:])

    with ExitStack() as hooks, evaluating(network), torch.no_grad():
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(stop))
        try:
            network(next(network.parameters()).new_zeros(1, 3, *shape[1:]))
        except _Reached as reached:
            return reached.args[0], reached.args[1]
        except (AssertionError, RuntimeError):  # it refuses this size itself, without naming a better one
            if _takes_pixels(layers[0]):
                return _stride(layers[0]), shape[-2:]
    return 1, shape[-2:]


def _cuts_patches(name: str, layer: Any) -> bool:
    """Whether a layer is the patch embedding, and not a pooling between stages or inside attention."""
    if type(layer) not in (nn.Conv2d, nn.Unfold) or layer.padding not in (0, (0, 0)):  # a subclass may pad by itself
        return False
    if np.max(layer.kernel_size) % (stride := _stride(layer)):
        return False
    return stride > 1 if _takes_pixels(layer) else stride > 2 and "embed" in name


def _stride(layer: Any) -> int:
    return int(np.max(layer.stride))


def _takes_pixels(layer: nn.Module) -> bool:
    return isinstance(layer, nn.Conv2d) and layer.in_channels == 3
