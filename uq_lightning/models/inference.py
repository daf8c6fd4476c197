"""Ways to make a trained classifier's predictions cheaper."""

from typing import Literal

import torch
from torch import nn

from uq_lightning.core.errors import InputError
from uq_lightning.core.hardware import has_bfloat16
from uq_lightning.core.link import link_of
from uq_lightning.core.memory import Halving
from uq_lightning.core.runtime import device_of, full_precision, passes_per_batch
from uq_lightning.core.settings import settings
from uq_lightning.data.gathering import LARGEST_BATCH
from uq_lightning.nn.folding import Compiled, HalfPrecision, fold_norms
from uq_lightning.nn.lipschitz import lipschitz_in

ADAPTIVE_TOLERANCE = 0.02


@settings
class Inference:
    """Settings for faster prediction. The defaults change a prediction by rounding alone.

    Attributes:
        precision: The network's arithmetic. `auto` is bfloat16 on hardware that has it, and else float32.
        compile: Use `torch.compile`, which takes about half a minute, and on a CPU needs a C++ compiler.
        adaptive: Give test-time augmentation a `tolerance` of 0.02, unless it has one, so that an image can stop early.
    """

    precision: Literal["float32", "bfloat16", "float16", "auto"] = "float32"
    compile: bool = False
    adaptive: bool = False

    def precision_on(self, device: torch.device) -> str:
        if self.precision != "auto":
            return self.precision
        return "bfloat16" if has_bfloat16(device) else "float32"

    def prepare(self, network: nn.Module, shape: tuple[int, ...]) -> nn.Module:
        """A copy of the network for images of `shape`, with its norm layers folded and these settings applied."""
        if lipschitz := lipschitz_in(network):
            return lipschitz.verified()
        device, fast = device_of(network), fold_norms(network, shape)
        if (precision := self.precision_on(device)) != "float32":
            fast = HalfPrecision(fast, getattr(torch, precision))
        if self.compile:
            try:
                with full_precision(device):
                    fast = _compiled_to_fit(fast, shape, device)
            except RuntimeError as error:
                cause = str(error).strip().splitlines()[0]
                raise InputError(f"torch.compile failed. Set inference.compile=false. ({cause})") from error
        fast.task = link_of(network)  # type: ignore[assignment]
        return fast.eval()


def _compiled_to_fit(network: nn.Module, shape: tuple[int, ...], device: torch.device) -> Compiled:
    """The network, compiled for the largest batch that fits the memory."""

    def tried(rows: slice) -> Compiled:
        compiled = Compiled(network, rows.stop)
        compiled(torch.zeros(rows.stop, *shape, device=device))
        return compiled

    return next(Halving().parts(tried, min(passes_per_batch(shape, device), LARGEST_BATCH)))


class Deployment:
    """The network that predicts, kept apart from the one that is trained, saved and attacked."""

    def __init__(self, source: nn.Module, copy: nn.Module | None = None, precision: str = "float32") -> None:
        self._source, self._copy, self.precision = source, copy, precision
        self._copied = self._versions()

    @property
    def network(self) -> nn.Module:
        if self._copy is None:
            return self._source
        if self._versions() != self._copied:
            raise InputError("The weights have changed or moved since `accelerated` was called. Call it again.")
        return self._copy

    def _versions(self) -> list[tuple[int, int]]:
        """Each weight's address and count of changes in place, which PyTorch keeps outside inference mode."""
        tensors = (*self._source.parameters(), *self._source.buffers())
        return [(each.data_ptr(), 0 if each.is_inference() else each._version) for each in tensors]
