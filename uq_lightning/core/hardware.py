"""Choosing the device and the precision."""

import os

import torch

from uq_lightning.core.errors import InputError


def choose_device(accelerator: str = "auto") -> torch.device:
    """This process's device: its GPU if there is one and the CPU is not asked for."""
    if accelerator not in ("auto", "cpu", "cuda", "gpu"):
        raise InputError(f"The accelerator must be auto, cpu or gpu, not {accelerator!r}.")
    if accelerator != "cpu" and torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    if accelerator in ("cuda", "gpu"):
        raise InputError("A GPU was asked for, and PyTorch finds none.")
    return torch.device("cpu")


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware has native bfloat16. Emulated, it is many times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))


def choose_precision(precision: object, device: torch.device) -> str:
    """Lightning's name for `trainer.precision`. `auto` is mixed bfloat16 on hardware that has it."""
    if precision == "auto":
        return "bf16-mixed" if has_bfloat16(device) else "32-true"
    full = {"32": "32-true", "16": "16-mixed", "bf16": "bf16-mixed"}.get(str(precision), str(precision))
    if full not in ("32-true", "16-mixed", "bf16-mixed"):
        raise InputError(f"trainer.precision must be auto, 32-true, bf16-mixed or 16-mixed, not {precision}.")
    # Lightning does the same, with a warning.
    return "bf16-mixed" if full == "16-mixed" and device.type == "cpu" else full


def own_cores() -> int:
    """This process's share of the cores. It is not torch's number of threads, which torchrun sets to 1."""
    given = os.environ
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    task = min(cores, int(given.get("SLURM_CPUS_PER_TASK", cores)))
    is_own_task = int(given.get("SLURM_STEP_NUM_TASKS", 1)) > 1 and "TORCHELASTIC_RUN_ID" not in given
    if is_own_task and "SLURM_CPUS_PER_TASK" in given:
        return task
    return max(1, task // int(given.get("LOCAL_WORLD_SIZE", 1)))


def choose_workers(workers: int | None, device: torch.device) -> int:
    """The number of loader workers. By default none on a CPU, where they would take cores from the network."""
    return workers if workers is not None else 0 if device.type == "cpu" else min(8, own_cores())
