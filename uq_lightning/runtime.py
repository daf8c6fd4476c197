"""Running a network without side effects: modes, random streams, precision and batch sizes."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn


def derive_seed(*keys: int) -> int:
    """One seed from several integers, with unrelated streams for different keys."""
    return int(np.random.SeedSequence([len(keys), *keys]).generate_state(1, np.uint64)[0])


def reseed(device: torch.device, *keys: int) -> None:
    """Make torch's global random streams, on the CPU and on `device`, a function of `keys`."""
    seed = derive_seed(*keys)
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


@contextmanager
def seeded(device: torch.device, *keys: int) -> Iterator[None]:
    """`reseed` inside the block; the streams are put back afterwards."""
    with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
        reseed(device, *keys)
        yield


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Evaluation mode inside the block; each layer's own mode is put back afterwards."""
    training = [layer for layer in module.modules() if layer.training]
    if training:
        module.eval()
    try:
        yield
    finally:
        for layer in training:
            layer.training = True


def full_precision(device: torch.device) -> torch.autocast:
    """Switch mixed precision off inside the block."""
    return torch.autocast(device.type, enabled=False)


def device_of(module: nn.Module) -> torch.device:
    """Where the module's weights are."""
    return next(module.parameters(), torch.empty(0)).device


def passes_per_batch(images: Tensor) -> int:
    """How many images of this size to send through a network at once: a CPU is fastest on what fits its cache."""
    pixels = 2**18 if images.device.type == "cpu" else 2**23
    return max(4, pixels // max(images[0, 0].numel(), 256))
