"""Taking logits from a user's network, and refusing one that gives probabilities."""

from collections.abc import Callable, Mapping
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from uq_lightning.core.errors import InputError
from uq_lightning.core.link import link_of, sum_to_one
from uq_lightning.core.runtime import evaluating

_GIVE_LOGITS: WeakSet[nn.Module] = WeakSet()  # each is looked at once, since a look waits for the device


def main_output(given: Any) -> Any:
    """The logits among several outputs: under `logits` as Hugging Face has them, or `out` as torchvision does."""
    if isinstance(given, Mapping):
        return next((given[key] for key in ("logits", "out") if key in given), given)
    return given if isinstance(given, Tensor) else getattr(given, "logits", given)


def logits_of(network: nn.Module, images: Tensor) -> Tensor:
    """The network's checked outputs `[B, C]` from one pass, in whichever mode it is."""
    return link_of(network).outputs(main_output(network(images)), len(images))


def require_logits(network: nn.Module, images: Tensor, outputs: Tensor | None = None) -> None:
    """Refuse a network that gives probabilities."""
    if gives_probabilities(network, images, outputs):
        raise InputError(
            "This network gives probabilities, and logits are needed. Leave out its last softmax or sigmoid, or take "
            "the logarithm of the softmax."
        )


def gives_probabilities(network: nn.Module, images: Tensor, outputs: Tensor | None = None) -> bool:
    """Whether a network ends in a softmax or sigmoid, by its `outputs` or else by a pass over two images.

    Logits can look like probabilities by chance, so a suspect network is tried on noise before it is accused.
    """
    if network in _GIVE_LOGITS:
        return False
    if outputs is None:
        with evaluating(network), torch.no_grad():
            outputs = logits_of(network, images[:2].clone())
    if outputs.min() >= 0 and outputs.max() <= 1 and _gives_probabilities_on_noise(network, images, outputs):
        return True
    _GIVE_LOGITS.add(network)
    return False


def _gives_probabilities_on_noise(network: nn.Module, images: Tensor, outputs: Tensor) -> bool:
    noise = torch.rand(8, *images.shape[1:], generator=torch.Generator().manual_seed(0)).to(images)
    with evaluating(network), torch.no_grad(), _LastSigmoid() as sigmoid:
        given = main_output(network(noise))
    if sigmoid.result is not None and torch.equal(sigmoid.result.flatten().to(given), given.flatten()):
        return True
    return given.ndim > 1 and given.numel() > len(noise) and sum_to_one(given) and sum_to_one(outputs)


class _LastSigmoid(TorchFunctionMode):
    """Records the last sigmoid's result, which values alone cannot tell from small logits between 0 and 1."""

    result: Tensor | None = None

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if getattr(func, "__name__", "").strip("_") in ("sigmoid", "expit", "special_expit"):
            self.result = result
        return result
