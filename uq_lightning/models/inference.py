"""Ways to make a trained classifier's predictions cheaper."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import nn

from uq_lightning.data.gathering import LARGEST_BATCH
from uq_lightning.errors import InputError
from uq_lightning.hardware import has_bfloat16
from uq_lightning.nn.folding import Compiled, HalfPrecision, fold_norms
from uq_lightning.runtime import device_of, full_precision, passes_per_batch
from uq_lightning.settings import settings


@settings
class Inference:
    """The defaults change a prediction by rounding alone.

    Attributes:
        precision: Of the network. `auto` is bfloat16 on hardware that has it, and else float32.
        compile: Use `torch.compile`, which takes about half a minute, and on a CPU needs a C++ compiler.
        adaptive: Stop augmenting an image once its prediction, referral and prediction set are settled.
    """

    precision: Literal["float32", "bfloat16", "float16", "auto"] = "float32"
    compile: bool = False
    adaptive: bool = False

    def precision_on(self, device: torch.device) -> str:
        if self.precision != "auto":
            return self.precision
        return "bfloat16" if has_bfloat16(device) else "float32"

    def prepare(self, network: nn.Module, shape: tuple[int, ...]) -> nn.Module:
        """A copy for images of `shape`, with its norm layers folded."""
        device, fast = device_of(network), fold_norms(network, shape)
        if (precision := self.precision_on(device)) != "float32":
            fast = HalfPrecision(fast, getattr(torch, precision))
        if self.compile:
            fast = Compiled(fast, min(passes_per_batch(shape, device), LARGEST_BATCH))
            try:
                with full_precision(device):
                    fast(torch.zeros(fast.size, *shape, device=device))
            except RuntimeError as error:
                cause = str(error).strip().splitlines()[0]
                raise InputError(f"torch.compile failed. Set inference.compile=false. ({cause})") from error
        return fast.eval()


@dataclass(frozen=True)
class Deployment:
    """The network that predicts, kept apart from the one that is trained, saved and attacked."""

    network: nn.Module
    precision: str = "float32"
    adaptive: bool = False
