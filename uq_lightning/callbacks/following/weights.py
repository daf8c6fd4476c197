"""The weights that a step validated, which weight averaging swaps out again before or after a callback's turn."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain

import torch
from torch import Tensor, nn


class Weights:
    """A copy of a network's parameters and buffers as they are now."""

    def __init__(self, network: nn.Module) -> None:
        self.network = network
        self._copies = {name: tensor.detach().clone() for name, tensor in self._tensors()}

    def forget_unchanged(self) -> None:
        """Free the copies that still equal the network's own tensors."""
        self._copies = {name: copy for name, _, copy in self._changed()}

    def leave_device(self) -> None:
        self._copies = {name: copy.cpu() for name, copy in self._copies.items()}

    @contextmanager
    def restored(self) -> Iterator[None]:
        """Put the copied weights into the network inside the block."""
        changed = [(tensor, tensor.detach().clone(), copy) for _, tensor, copy in self._changed()]
        try:
            for tensor, _, copy in changed:
                _assign(tensor, copy)
            yield
        finally:
            for tensor, before, _ in changed:
                _assign(tensor, before)

    def _changed(self) -> Iterator[tuple[str, Tensor, Tensor]]:
        for name, tensor in self._tensors() if self._copies else ():
            copy = self._copies.get(name)
            if copy is not None and copy.shape == tensor.shape and not tensor.equal(copy.to(tensor.device)):
                yield name, tensor, copy

    def _tensors(self) -> Iterator[tuple[str, Tensor]]:
        named = chain(self.network.named_parameters(), self.network.named_buffers())
        return ((name, each) for name, each in named if not nn.parameter.is_lazy(each) and not each.is_sparse)


def _assign(tensor: Tensor, values: Tensor) -> None:
    with torch.inference_mode():  # a buffer that the step has replaced can be changed in no other mode
        tensor.data.copy_(values)
