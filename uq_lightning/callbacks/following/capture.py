"""Taking a network's outputs from the module's own step, so that they cost no second pass."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, ref

import torch
from torch import Tensor, nn

from uq_lightning.callbacks.following.tracing import untraced
from uq_lightning.core.runtime import evaluating
from uq_lightning.nn.outputs import main_output

# Where `Module.__call__` looks first. Unlike a hook, what is put there runs outside the code of `Module.compile`.
_CALL = "_compiled_call_impl"
# Calls that are made from compiled code. Each new interceptor there would have it compiled again.
_OUT_OF_REACH: WeakKeyDictionary[nn.Module, set[str]] = WeakKeyDictionary()


class Call(NamedTuple):
    part: nn.Module
    on_images: bool  # whether it was given the images of the batch, and nothing else
    outputs: "ref[Tensor]"
    copy: Tensor  # since the outputs may be changed in place afterwards


class OutputCapture:
    """Captures the calls of a network and of its direct parts: `self(x)`, `self.forward(x)` and `self.model(x)`.

    A call counts only if it was given the batch's images, in evaluation mode and with the network's own weights, and a
    part's only if the network does nothing but pass its images to that part.

    Args:
        most_axes: The most axes that logits or draws have. Outputs with more are features, and are not copied.

    Attributes:
        missed: Whether the network was last called on other images alone.
    """

    def __init__(self, network: nn.Module, most_axes: int) -> None:
        self.network, self.missed, self._most_axes = network, False, most_axes
        self._stand_ins: list[nn.Module] | None = None

    @contextmanager
    def capturing(self, images: Tensor) -> Iterator[list[Call]]:
        """Record the network's calls inside the block. `images` must be a copy that the step cannot change."""
        calls: list[Call] = []
        network, weights = self.network, set(map(id, self.network.parameters()))
        ways = [(part, _CALL, getattr(part, _CALL) or part._call_impl) for part in (network, *network.children())]
        if not (network._forward_hooks or network._forward_pre_hooks or isinstance(network, torch.jit.ScriptModule)):
            ways.append((network, "forward", network.forward))
        with ExitStack() as stack:
            for part, name, function in ways:
                if name not in _OUT_OF_REACH.get(part, ()):
                    interceptor = _Interceptor(part, function, images, weights, calls, self._most_axes)
                    stack.enter_context(replaced(part, name, interceptor.call))
                    stack.callback(interceptor.leave, name)
            yield calls

    def outputs(self, calls: list[Call], images: Tensor) -> Tensor | None:
        """The network's outputs for these images, or None if no call was captured or two calls disagree."""
        whole = [call for call in calls if call.part is self.network]
        if calls and not whole:
            whole = [call for call in calls if call.part in self._parts_that_stand_in(images)]
        captured = [call.copy for call in whole if call.on_images]
        self.missed = bool(whole) and not captured
        return captured[0] if captured and all(_same(captured[0], other) for other in captured[1:]) else None

    def _parts_that_stand_in(self, images: Tensor) -> list[nn.Module]:
        if self._stand_ins is None:
            self._stand_ins = []
            try:
                with evaluating(self.network), torch.no_grad(), self.capturing(images[:1]) as calls:
                    whole = main_output(self.network(images[:1].clone()))
            except Exception:  # it may take whole batches only; if it takes none, its next pass will say so
                return []
            # The very tensor, and unchanged: equal values could be chance, as with an untrained network's.
            same = [call for call in calls if call.outputs() is whole]
            passed = [call for call in same if call.on_images and _same(call.copy, whole)]
            self._stand_ins = [call.part for call in passed if call.part is not self.network]
        return self._stand_ins


@dataclass(eq=False)
class _Interceptor:
    """Wraps a module's `__call__` or `forward`, and records each call."""

    part: nn.Module
    function: Callable[..., Any]
    images: Tensor
    weights: set[int]
    calls: list[Call]
    most_axes: int
    was_compiled: bool = False

    def call(self, *arguments: Any, **keywords: Any) -> Any:
        if torch.compiler.is_compiling():
            self.was_compiled = True
            return self.function(*arguments, **keywords)
        given = [*arguments, *keywords.values()]
        if len(given) != 1 or not isinstance(given[0], Tensor):
            return self.function(*arguments, **keywords)
        with untraced():
            on_images = _same(given[0], self.images)  # judged now, since the call may change its input in place
        outputs = self.function(*arguments, **keywords)
        with untraced():
            main = main_output(outputs)
            if isinstance(main, Tensor) and main.ndim <= self.most_axes and self._is_plain():
                self.calls.append(Call(self.part, on_images, ref(main), main.detach().clone()))
        return outputs

    def _is_plain(self) -> bool:
        is_training = any(layer.training for layer in self.part.modules())
        return not is_training and self.weights.issuperset(map(id, self.part.parameters()))

    def leave(self, name: str) -> None:
        if self.was_compiled:
            _OUT_OF_REACH.setdefault(self.part, set()).add(name)


@contextmanager
def replaced(owner: object, name: str, method: Callable[..., Any]) -> Iterator[None]:
    """Replace a method of one object inside the block."""
    attributes = vars(owner)
    before = {name: attributes[name]} if name in attributes else {}
    attributes[name] = method
    try:
        yield
    finally:
        attributes.pop(name, None)
        attributes.update(before)


def _same(first: Tensor, second: Tensor) -> bool:
    return first.device == second.device and first.equal(second)
