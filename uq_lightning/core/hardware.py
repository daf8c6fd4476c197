"""Choosing the device and the precision."""

import os

import torch

from uq_lightning.core.errors import InputError
from uq_lightning.core.runtime import rank_and_world

# The variables in which a user or a scheduler lists a job's GPUs. The first that is set decides.
_GPU_LISTS = (
    "CUDA_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "SLURM_STEP_GPUS",
    "SLURM_JOB_GPUS",
)


def choose_device(accelerator: str = "auto") -> torch.device:
    """This process's device. `auto` is its GPU, and the CPU only where the job was given no GPU."""
    if accelerator not in ("auto", "cpu", "cuda", "gpu"):
        raise InputError(f"The accelerator must be auto, cpu or gpu, not {accelerator!r}.")
    if accelerator == "cpu":
        return torch.device("cpu")
    if torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    sign = _sign_of_gpus() if accelerator == "auto" else f"accelerator={accelerator}"
    if sign:
        raise InputError(
            f"This job is meant for a GPU ({sign}), and PyTorch {torch.__version__} can use none: {_cuda_failure()}\n"
            "Install a build of PyTorch that suits the driver. Or run on the CPU, with trainer.accelerator=cpu in "
            "uq-train and uq-eval, and accelerator=cpu in the other commands."
        )
    return torch.device("cpu")


def _sign_of_gpus() -> str | None:
    """What shows that this job was given GPUs, whether or not they work."""
    for name in _GPU_LISTS:
        if (listed := os.environ.get(name)) is not None:
            return None if listed in ("", "-1", "NoDevFiles") else f"{name}={listed}"
    # A build for CUDA counts them by asking the driver, even one that is too old for it.
    return "the driver lists it" if torch.cuda.device_count() else None


def _cuda_failure() -> str:
    try:
        torch.cuda.init()
    except (AssertionError, RuntimeError) as error:  # the first from a build without CUDA
        return str(error)
    return "it finds none."


def hardware_note(device: torch.device, precision: str) -> str:
    """A line that names the device, the number of processes if there are several, and the precision."""
    name = f"{device.type} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else device.type
    processes = rank_and_world()[1]
    several = f", in {processes} processes" if processes > 1 else ""
    return f"Device: {name}{several}. Precision: {precision}."


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware has native bfloat16. Emulated, it is many times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if not hasattr(torch.cpu, "get_capabilities"):  # an older torch
        return torch.cpu._is_avx512_bf16_supported()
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
