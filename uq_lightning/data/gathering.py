"""Running a function over batches of images on each process, and gathering its per-image values once."""

import math
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from functools import partial
from multiprocessing import forkserver, resource_tracker
from multiprocessing.context import BaseContext

import numpy as np
import torch
from torch import Tensor, distributed
from torch.utils.data import DataLoader

from uq_lightning.core.errors import InputError, NothingReadError, listing
from uq_lightning.core.memory import Halving
from uq_lightning.core.runtime import full_precision, passes_per_batch, progress, rank_and_world
from uq_lightning.core.stopping import SIGNALS, on_stop
from uq_lightning.data.image_set import Batch, ImageSet
from uq_lightning.data.samplers import Batches

Measure = Callable[[Batch], dict[str, Tensor]]
Values = dict[str, np.ndarray]

LARGEST_BATCH = 256


def loader(images: ImageSet, batches: Batches | list[np.ndarray], device: torch.device) -> DataLoader[Batch]:
    """A DataLoader over the given batches of positions, for a network on `device`."""
    workers = min(images.workers, len(batches))
    return DataLoader(
        images,
        None,
        sampler=batches,
        num_workers=workers,
        multiprocessing_context=_workers_context() if workers and sys.platform == "linux" else None,
        pin_memory=device.type == "cuda",
        worker_init_fn=partial(_outlive_stop_signals, os.getpid()),
        generator=torch.Generator(),  # so that it takes nothing from the global random stream
    )


def _workers_context() -> BaseContext:
    """Choose how workers start. Spawned ones would each import torch, and a fork under NCCL may deadlock."""
    if not (distributed.is_initialized() and "nccl" in distributed.get_backend()):
        return multiprocessing.get_context("fork")
    server = multiprocessing.get_context("forkserver")
    server.set_forkserver_preload([__name__, "uq_lightning.tasks"])
    # A scheduler signals every process of the job, and torch's workers quit once their parent has gone. These two
    # inherit the blocked signals, and end with this process. Starting the first unblocks some, so each has its turn.
    for start in (resource_tracker.ensure_running, forkserver.ensure_running):
        earlier = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
        try:
            start()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, earlier)
    return server


def _outlive_stop_signals(owner: int, _: int) -> None:
    """Make a worker survive a scheduler's stop signal for long enough that training can save.

    The same signal from a worker's own process means that it is exiting, and waits for the worker to go.
    """

    def wait() -> None:
        while signal.sigwaitinfo({signal.SIGTERM}).si_pid != owner:
            signal.alarm(120)
        os._exit(0)

    if sys.platform == "linux":
        on_stop(lambda _: None)
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        threading.Thread(target=wait, daemon=True).start()


def shard(images: ImageSet, device: torch.device, rank: int, world: int, most: int = LARGEST_BATCH) -> list[np.ndarray]:
    """One process's batches. Images are repeated to give every process as many; `gather` drops the repeats."""
    positions = np.arange(rank, math.ceil(len(images) / world) * world, world) % len(images)
    if images.holders is not None:
        positions = np.flatnonzero(images.holders == rank)
    size = min(passes_per_batch(images.shape, device), most, LARGEST_BATCH)
    return [positions[start : start + size] for start in range(0, len(positions), size)]


def measured(measure: Measure, batch: Batch) -> Values:
    """Run `measure` on a batch, in full precision and without gradients. Gives its values and `index` as arrays."""
    with torch.no_grad(), full_precision(batch.images.device):
        values = measure(batch) | {"index": batch.positions}
    return {name: value.detach().cpu().numpy().copy() for name, value in values.items()}


def measured_in_parts(measure: Measure, batch: Batch, halving: Halving) -> Values:
    """As `measured`, on as many of the batch's images at once as fit the memory."""

    def of_rows(rows: slice) -> Values:
        return measured(measure, Batch(*(each[rows] for each in batch)))

    parts = list(halving.parts(of_rows, len(batch.images)))
    return parts[0] if len(parts) == 1 else {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def gather(parts: list[Values], images: ImageSet | None, *, shared: bool) -> Values:
    """Join the batches' values, with `shared` those of all processes, in the set's order and once for each image.

    The parts are emptied as they are joined.
    """
    if shared and distributed.is_initialized():
        everyone: list[list[Values]] = [[] for _ in range(distributed.get_world_size())]
        distributed.all_gather_object(everyone, parts)
        parts = [part for theirs in everyone for part in theirs]
    if not parts:
        raise NothingReadError("None of the images could be read.")
    index, first = np.unique(np.concatenate([part["index"] for part in parts]), return_index=True)
    values = {name: np.concatenate([part.pop(name) for part in parts])[first] for name in list(parts[0])}
    for value in values.values():
        if (broken := np.isnan(value).reshape(len(value), -1).any(1)).any():
            names = index[broken] if images is None else images.ids[index[broken]]
            raise InputError(f"The network's output is NaN for the images {listing(names)}.")
    return values


def collect(
    measure: Measure,
    images: ImageSet,
    device: torch.device,
    title: str,
    *,
    shared: bool = False,
    most: int = LARGEST_BATCH,
) -> Values:
    """Measure every image, `most` at a time. With `shared`, all processes must call it, and they divide the work."""
    batches = shard(images, device, *(rank_and_world() if shared else (0, 1)), most)
    parts, halving = [], Halving()
    with progress(title, sum(map(len, batches))) as bar:
        for positions, batch in zip(batches, loader(images, batches, device), strict=True):
            if len(batch.images):
                parts.append(measured_in_parts(measure, batch.to(device), halving))
            bar.update(len(positions))
    return gather(parts, images, shared=shared)
