"""Taking a network's outputs from the module's own step, so that they cost no second pass."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from uq_lightning.runtime import evaluating


class _Call(NamedTuple):
    part: nn.Module
    on_images: bool  # whether it was given the images that are listened for, and nothing else
    outputs: Tensor
    copy: Tensor  # since the outputs may be changed in place afterwards


class Listener:
    """Hears the calls of a network and of its direct parts, since steps call `self(x)` or `self.model(x)`.

    A call counts only if it was given the batch's images, in evaluation mode and with the network's own weights, and a
    part's only if the network does nothing but pass its images to that part. Anything else is left to a pass of its
    own.
    """

    def __init__(self, network: nn.Module) -> None:
        self.network = network
        self._calls: list[_Call] = []
        self._hooks = ExitStack()
        self._stand_ins: list[nn.Module] | None = None

    def start(self, images: Tensor) -> None:
        """`images` must be a copy that the step cannot change."""
        self._calls = self._hooks.enter_context(self._hearing(images))

    def stop(self) -> None:
        self._hooks.close()

    def outputs(self, images: Tensor) -> Tensor | None:
        """What the network gave for these images since `start`, if it was heard to, and always the same."""
        self.stop()
        calls, self._calls = self._calls, []
        whole = [call for call in calls if call.part is self.network]
        if calls and not whole:
            whole = [call for call in calls if call.part in self._parts_that_stand_in(images)]
        heard = [call.copy for call in whole if call.on_images]
        if whole and not heard:
            warnings.warn(
                "The module's step calls its network on other images than the batch's, and the callbacks call it on "
                "the batch's. If the step normalises them first, give the callbacks a function that does too, as in "
                "network=lambda module: lambda images: module(normalise(images)).",
                stacklevel=2,
            )
        return heard[0] if heard and all(_same(heard[0], other) for other in heard[1:]) else None

    def _parts_that_stand_in(self, images: Tensor) -> list[nn.Module]:
        if self._stand_ins is None:
            with evaluating(self.network), torch.no_grad(), self._hearing(images[:1]) as calls:
                whole = self.network(images[:1].clone())
            # The very tensor, and unchanged: equal values could be chance, as with an untrained network's.
            passed = [call for call in calls if call.on_images and call.outputs is whole and _same(call.copy, whole)]
            self._stand_ins = [call.part for call in passed if call.part is not self.network]
        return self._stand_ins

    def _parts(self) -> list[nn.Module]:
        """TorchScript takes no hooks."""
        parts = (self.network, *self.network.children())
        return [part for part in parts if not isinstance(part, torch.jit.ScriptModule)]

    @contextmanager
    def _hearing(self, images: Tensor) -> Iterator[list[_Call]]:
        calls: list[_Call] = []
        on_images: dict[nn.Module, bool] = {}
        weights = set(map(id, self.network.parameters()))

        def before(part: nn.Module, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
            # Judged now, since the call may change its input in place.
            if len(arguments) == 1 and not keywords and isinstance(arguments[0], Tensor):
                on_images[part] = _same(arguments[0], images)

        def after(part: nn.Module, _: tuple[Any, ...], outputs: Any) -> None:
            given = on_images.pop(part, None)
            if given is None or not isinstance(outputs, Tensor) or outputs.ndim > 3:
                return
            if not any(layer.training for layer in part.modules()) and weights.issuperset(map(id, part.parameters())):
                calls.append(_Call(part, given, outputs, outputs.detach().clone()))

        with ExitStack() as hooks:
            for part in self._parts():
                hooks.enter_context(part.register_forward_pre_hook(before, with_kwargs=True, prepend=True))
                hooks.enter_context(part.register_forward_hook(after))
            yield calls


def _same(first: Tensor, second: Tensor) -> bool:
    return first.device == second.device and first.equal(second)
