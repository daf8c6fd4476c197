"""Running a network without side effects: modes, random streams, precision, batch sizes and processes."""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, distributed, nn
from tqdm import tqdm

T = TypeVar("T")


def derive_seed(*keys: int) -> int:
    """One seed from several integers, with unrelated streams for different keys."""
    return int(np.random.SeedSequence([len(keys), *keys]).generate_state(1, np.uint64)[0])


def reseed(device: torch.device, *keys: int) -> None:
    """Make torch's global random streams, on the CPU and on `device`, a function of `keys`."""
    seed = derive_seed(*keys)
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        with torch.accelerator.device_index(device.index):  # `manual_seed` acts on the current one
            torch.get_device_module(device).manual_seed(seed)


@contextmanager
def seeded(device: torch.device, *keys: int) -> Iterator[None]:
    """Seed torch's random streams by `keys` inside the block, and restore them afterwards."""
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


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """True float32 inside the block: no autocast, and no TF32 or bfloat16 inside convolutions and products.

    torch has two sets of switches for the latter, and reading the older set fails while they disagree. Other code
    reads either, so both are set.
    """
    backends: Any = torch.backends
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    switches = (backends.cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv, mkldnn.rnn)
    with ExitStack() as restoring:
        for switch in switches:
            restoring.callback(_set_precision, switch, switch.fp32_precision)
        with suppress(RuntimeError):
            restoring.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("highest")
        with suppress(RuntimeError):
            restoring.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
            cudnn.allow_tf32 = False
        for switch in switches:
            switch.fp32_precision = "ieee"
        with torch.autocast(device.type, enabled=False):
            yield


def _set_precision(switch: Any, precision: str) -> None:
    """Restore one backend's switch, leaving it to follow `torch.backends.fp32_precision` where it can."""
    switch.fp32_precision = "none"
    if switch.fp32_precision != precision:
        switch.fp32_precision = precision


def uncompiled() -> AbstractContextManager[Any]:
    """Run compiled code eagerly inside the block, so that it can be traced and is not compiled again."""
    return torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext()


def out_of_autocast(images: Tensor, network: nn.Module) -> Tensor:
    """Under autocast, cast images to the weights' type, which they need inside `full_precision`."""
    if not (torch.is_autocast_enabled(images.device.type) and images.is_floating_point()):
        return images
    return images.to(next((each for each in network.parameters() if each.is_floating_point()), images).dtype)


def upload(values: Tensor, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """Copy a tensor from the CPU to a device without waiting for the device's queued work."""
    return values.to(device, dtype, non_blocking=device.type not in ("cpu", "mps"))  # MPS would read it too late


def normal_draw(shape: Sequence[int], device: torch.device, *keys: int) -> Tensor:
    """Standard normal numbers that `keys` fix on any device. A GPU's own generator gives others than the CPU's."""
    generator = torch.Generator().manual_seed(derive_seed(*keys))
    return upload(torch.randn(shape, generator=generator, device="cpu"), device)


def device_of(module: nn.Module) -> torch.device:
    """The device of the module's weights."""
    return next(module.parameters(), torch.empty(0)).device


def passes_per_batch(shape: Sequence[int], device: torch.device) -> int:
    """How many images of this shape to send through a network at once: a CPU is fastest on what fits its cache."""
    pixels = 2**18 if device.type == "cpu" else 2**23
    return max(4, pixels // max(math.prod(shape[-2:]), 256))


def rank_and_world() -> tuple[int, int]:
    """This process's rank, and the number of processes."""
    return (distributed.get_rank(), distributed.get_world_size()) if distributed.is_initialized() else (0, 1)


def from_first_process(compute: Callable[[], T]) -> T:
    """Compute a value on rank 0, and broadcast it to the other processes."""
    shared: list[Any] = [compute() if rank_and_world()[0] == 0 else None]
    if distributed.is_initialized():
        distributed.broadcast_object_list(shared)
    return shared[0]


def progress(title: str, total: int | None, *, unit: str = "image", initial: int = 0) -> tqdm:
    """A progress bar on the first process, shown once the work has taken a second; in a log file, twice a minute.

    Without a title there is none.
    """
    interval = 0.2 if sys.stderr.isatty() else 30
    quiet = rank_and_world()[0] > 0 or not title
    return tqdm(None, title, total, False, unit=unit, initial=initial, delay=1, mininterval=interval, disable=quiet)
