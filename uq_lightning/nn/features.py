"""Penultimate features: a network's embedding before its head."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn

from uq_lightning.core.errors import InputError
from uq_lightning.core.runtime import evaluating


def features(network: nn.Module, images: Tensor) -> Tensor:
    """The penultimate features `[B, D]`: the head's input in evaluation mode, which is timm's `pre_logits`.

    The head is the last linear layer or convolution that the network lists, or any layer whose
    `takes_features` is true. A map is averaged over the image.

    Example:
        ```python
        network = uq.nn.SmallConvNet(hidden=16).build(classes=10, shape=(3, 8, 8))
        assert uq.nn.features(network, torch.rand(4, 3, 8, 8)).shape == (4, 16)
        ```
    """
    keep_graph = torch.is_grad_enabled() and images.requires_grad
    with head_inputs(network) as inputs, evaluating(network), torch.set_grad_enabled(keep_graph):
        network(images)
    return as_features(inputs, len(images))


def weighted_layers(network: nn.Module) -> list[nn.Conv2d | nn.Linear]:
    """The convolutions and linear layers, in the order in which the network lists them."""
    return [layer for layer in network.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]


def head_of(network: nn.Module) -> nn.Conv2d | nn.Linear:
    if not (layers := weighted_layers(network)):
        raise InputError("This network has no linear layer or convolution, so it has no head and no features.")
    return layers[-1]


def after_head(network: nn.Module) -> nn.Sequential:
    """The layers that follow the head in this package's networks: ordinal cut points, or a regressor's units."""
    return nn.Sequential(*(layer for layer in network.modules() if getattr(layer, "follows_head", False)))


@contextmanager
def head_inputs(network: nn.Module) -> Iterator[list[Tensor]]:
    """Collect the head's input of each call inside the block, so that features need no pass of their own.

    It is left empty if another layer with weights runs last, since that one is then the head.
    """
    inputs: list[Tensor] = []
    if marked := [layer for layer in network.modules() if getattr(layer, "takes_features", False)]:
        with marked[0].register_forward_pre_hook(lambda _, given: inputs.append(given[0]), prepend=True):
            yield inputs
        return
    head, called = head_of(network), []

    def note(layer: nn.Module, given: tuple[Tensor, ...]) -> None:
        called.append(layer)
        if layer is head:
            inputs.append(given[0])

    with ExitStack() as hooks:
        for layer in weighted_layers(network):
            # First among the hooks, so that it is taken before any dropout that was added to the head.
            hooks.enter_context(layer.register_forward_pre_hook(note, prepend=True))
        yield inputs
    if called and called[-1] is not head:
        inputs.clear()


def as_features(inputs: list[Tensor], count: int) -> Tensor:
    """The features of one pass over `count` images, from its `head_inputs`."""
    if not inputs or inputs[0].shape[:1] != (count,) or inputs[0].ndim not in (2, 4):
        raise InputError(
            "The last linear layer or convolution that this network lists is not its head: it does not run last, on "
            "one vector or map for each image. Define the head last."
        )
    return inputs[0] if inputs[0].ndim == 2 else inputs[0].mean((2, 3))
