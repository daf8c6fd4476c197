"""Running a job on one process or several.

Lightning's own launcher reruns the command line, which inside a Hydra sweep starts the whole sweep again.
"""

import os
import socket
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from multiprocessing.queues import SimpleQueue
from typing import Any

import torch
from torch import distributed, multiprocessing

from uq_lightning.cli import slurm
from uq_lightning.cli.command import MISTAKES, explain, messages, one_of_several
from uq_lightning.core.errors import InputError
from uq_lightning.core.hardware import choose_device
from uq_lightning.core.stopping import SIGNALS, Stopped, handling_stops


def launch(work: Callable[[], None], trainer: dict[str, Any]) -> None:
    """Run `work` once for each device. Where torchrun or srun has started the processes already, run it in this one."""
    device, devices, nodes = choose_device(trainer["accelerator"]), trainer["devices"], trainer["num_nodes"]
    available = torch.cuda.device_count() if device.type == "cuda" else None
    # With --gpus-per-task=1, each of a node's tasks sees only its own.
    is_bound = available == 1 and slurm.tasks() > 1 and "TORCHELASTIC_RUN_ID" not in os.environ
    if is_bound:
        available = slurm.tasks() // int(os.environ["SLURM_STEP_NUM_NODES"])
    devices = (available or 1) if devices in ("auto", -1) else devices
    # Not `validated`, whose message would leave out `auto`: it reports each side of a union as an error of its own.
    if type(devices) is not int or devices < 1 or devices > (available or devices):
        limit = f"from 1 to {available}" if available else "1 or more"
        raise InputError(f"trainer.devices must be auto or a whole number, {limit}, not {devices!r}.")
    if one_of_several():
        os.environ.update({} if "TORCHELASTIC_RUN_ID" in os.environ else slurm.place())
        started, here = os.environ["WORLD_SIZE"], os.environ["LOCAL_WORLD_SIZE"]
        if (started, here) != (str(devices * nodes), str(devices)):
            raise InputError(
                f"{started} processes were started, {here} on a node, for trainer.devices={devices} and "
                f"trainer.num_nodes={nodes}. Start one for each device."
            )
        if is_bound:  # Lightning takes a process's GPU from its local rank, so each is made a node of its own
            os.environ.update(LOCAL_RANK="0", LOCAL_WORLD_SIZE="1", NODE_RANK=os.environ["RANK"])
        _join(work, trainer["accelerator"])
    elif nodes != 1:
        raise InputError("trainer.num_nodes above 1 needs `-m hydra/launcher=slurm`, srun or torchrun.")
    elif devices == 1:
        with messages(), handling_stops():
            work()
    else:
        _spawn(work, trainer["accelerator"], devices)


def _join(work: Callable[[], None], accelerator: str) -> None:
    device = choose_device(accelerator)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    # The others wait while the first process decodes every image. If one dies, its launcher ends the rest.
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=timedelta(hours=12))
    with messages(distributed.get_rank()), handling_stops():
        work()
    distributed.barrier()
    distributed.destroy_process_group()


def _spawn(work: Callable[[], None], accelerator: str, count: int) -> None:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    mistakes = multiprocessing.get_context("spawn").SimpleQueue()
    threads = max(1, torch.get_num_threads() // count)
    job = multiprocessing.spawn(_process, (work, accelerator, count, port, threads, mistakes), count, join=False)

    received: list[int] = []

    def forward(number: int) -> None:
        received.append(number)
        for pid in job.pids():
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    try:
        with handling_stops(forward):
            # After a signal, the first process may take a while to close its loggers.
            while not job.join(timeout=0.2, grace_period=60 if received else 2):
                pass
    except (multiprocessing.ProcessExitedException, multiprocessing.ProcessRaisedException) as error:
        # One process's mistake breaks the others' connections, and theirs may be the error that is seen first.
        if not mistakes.empty():
            raise InputError(mistakes.get()) from error
        status = getattr(error, "exit_code", 0)
        if received := received or [number for number in SIGNALS if status in (128 + number, -number)]:
            raise Stopped(received[0]) from error
        raise


def _process(
    rank: int, work: Callable[[], None], accelerator: str, count: int, port: int, threads: int, mistakes: SimpleQueue
) -> None:
    place: dict[str, object] = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": count, "LOCAL_WORLD_SIZE": count}
    place |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    os.environ.update({name: str(value) for name, value in place.items()})
    torch.set_num_threads(threads)
    try:
        _join(work, accelerator)
    except MISTAKES as error:
        mistakes.put(explain(error))
        raise
