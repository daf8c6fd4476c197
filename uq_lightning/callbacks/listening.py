"""Taking a network's outputs from the module's own step, so that they cost no second pass."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from uq_lightning.runtime import evaluating


class _Call(NamedTuple):
    part: nn.Module
    images: Tensor
    outputs: Tensor
    copy: Tensor  # since the outputs may be changed in place afterwards


class Listener:
    """Hears the calls of a network and of its direct parts, since steps call `self(x)` or `self.model(x)`.

    A call counts only if it was given the batch's very images in evaluation mode, and a part's only if the network
    does nothing but pass its images to that part. Anything else is left to a pass of its own.
    """

    def __init__(self, network: nn.Module) -> None:
        self.network = network
        self._calls: list[_Call] = []
        self._hooks = ExitStack()
        self._stand_ins: list[nn.Module] | None = None

    def start(self) -> None:
        self._calls = self._hooks.enter_context(self._hearing())

    def stop(self) -> None:
        self._hooks.close()

    def outputs(self, images: Tensor) -> Tensor | None:
        """What the network gave for these images since `start`, if it was heard to."""
        self.stop()
        calls, self._calls = self._calls, []
        for call in reversed(calls):
            if _same(call.images, images) and (
                call.part is self.network or call.part in self._parts_that_stand_in(images)
            ):
                return call.copy
        return None

    def _parts_that_stand_in(self, images: Tensor) -> list[nn.Module]:
        if self._stand_ins is None:
            one = images[:1].clone()
            with evaluating(self.network), torch.no_grad(), self._hearing() as calls:
                whole = self.network(one)
            # The very tensors, and unchanged: equal values could be chance, as with an untrained network's.
            passed = [call for call in calls if call.images is one and call.outputs is whole]
            self._stand_ins = [call.part for call in passed if _same(one, images[:1]) and _same(call.copy, whole)]
        return self._stand_ins

    def _parts(self) -> list[nn.Module]:
        """TorchScript takes no hooks."""
        parts = (self.network, *self.network.children())
        return [part for part in parts if not isinstance(part, torch.jit.ScriptModule)]

    @contextmanager
    def _hearing(self) -> Iterator[list[_Call]]:
        calls: list[_Call] = []

        def hear(part: nn.Module, arguments: tuple[Any, ...], keywords: dict[str, Any], outputs: Any) -> None:
            plain = len(arguments) == 1 and not keywords and isinstance(arguments[0], Tensor)
            are_scores = isinstance(outputs, Tensor) and outputs.ndim <= 3
            if plain and are_scores and not any(layer.training for layer in part.modules()):
                calls.append(_Call(part, arguments[0], outputs, outputs.detach().clone()))

        with ExitStack() as hooks:
            for part in self._parts():
                hooks.enter_context(part.register_forward_hook(hear, with_kwargs=True))
            yield calls


def _same(first: Tensor, second: Tensor) -> bool:
    return first is second or (first.device == second.device and first.equal(second))
