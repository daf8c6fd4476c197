"""Lightning's Trainer, set up for step-based training in processes that are already running."""

import math
import os
from pathlib import Path
from typing import Annotated, Any

import torch
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import Timer
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import LightningEnvironment
from pydantic import BaseModel, Field, StrictInt
from torch import nn

from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.hardware import choose_precision
from uq_lightning.core.runtime import rank_and_world
from uq_lightning.training.checkpoints import AtomicCheckpointIO
from uq_lightning.training.synced_norms import require_syncable

__all__ = ["Callback", "Trainer", "TrainerOptions", "make_trainer", "most_seconds"]

_Count = Annotated[StrictInt, Field(ge=1)]

_FIXED = {
    "max_epochs": -1,
    "check_val_every_n_epoch": None,
    "limit_train_batches": None,
    "num_sanity_val_steps": 0,
    "enable_checkpointing": False,
    "enable_model_summary": False,
    "enable_progress_bar": False,
    "use_distributed_sampler": False,
    "inference_mode": False,  # attacks and flows need gradients during validation
}


# Set here from other settings, or with no meaning for a run that is tested and saved.
_REFUSED = (
    "callbacks",
    "logger",
    "plugins",
    "default_root_dir",
    "overfit_batches",
    "fast_dev_run",
    "barebones",
    "min_epochs",
    "limit_test_batches",
    "limit_predict_batches",
    "reload_dataloaders_every_n_epochs",
)


class TrainerOptions(BaseModel, extra="allow", frozen=True):
    """The arguments of Lightning's Trainer that are read here. Any other is passed on, for Lightning to check."""

    accelerator: Any
    num_nodes: _Count
    precision: Any
    max_steps: Annotated[StrictInt, Field(ge=0)]
    val_check_interval: _Count | Annotated[float, Field(gt=0, le=1, strict=True)]
    log_every_n_steps: _Count
    accumulate_grad_batches: _Count
    max_time: Any = None


def most_seconds(options: TrainerOptions) -> float:
    """`max_time`, which Lightning would take for the end of training, and not for a pause."""
    try:
        seconds = Timer(options.max_time).time_remaining()
    except (MisconfigurationException, TypeError) as error:
        raise InputError(
            f"trainer.max_time must be days:hours:minutes:seconds, as in 00:12:00:00. ({error})"
        ) from error
    return math.inf if seconds is None else seconds


def make_trainer(
    options: TrainerOptions,
    network: nn.Module,
    device: torch.device,
    callbacks: list[Callback],
    logger: Logger | None,
    folder: Path,
) -> Trainer:
    """A fractional `val_check_interval` is a share of `max_steps`."""
    given = dict(options)
    if fixed := sorted(set(given) & set(_FIXED)):
        raise InputError(f"trainer.{listing(fixed)} cannot be set. The length of training is trainer.max_steps.")
    if refused := sorted(set(given) & set(_REFUSED)):
        raise InputError(f"trainer.{listing(refused)} is not supported. For a short trial, lower trainer.max_steps.")
    if given.get("limit_val_batches") == 0:
        raise InputError("trainer.limit_val_batches=0 would skip validation, after which the checkpoints are written.")
    steps, interval = options.max_steps, options.val_check_interval
    if given.get("sync_batchnorm"):
        require_syncable(network)
        if device.type == "cpu" and rank_and_world()[1] > 1:
            raise InputError("trainer.sync_batchnorm needs GPUs: PyTorch does not have it for CPUs.")
    interval = min(interval, steps) if isinstance(interval, int) else math.ceil(interval * steps - 1e-9)
    world = rank_and_world()[1]
    # The launcher may present each process as a node of its own.
    devices = min(world, int(os.environ.get("LOCAL_WORLD_SIZE", world // options.num_nodes)))
    derived = {
        "accelerator": device.type,
        "devices": devices,
        "num_nodes": world // devices,
        "precision": choose_precision(options.precision, device),
        "val_check_interval": max(interval, 1) * options.accumulate_grad_batches,
        "callbacks": [_ValidateLastStep(), *callbacks],
        "logger": logger or False,
        "max_time": None,
        "default_root_dir": folder,
        # Named, or Lightning would infer the ranks from any Slurm allocation that the command happens to run in.
        "plugins": [AtomicCheckpointIO(), LightningEnvironment()],
    }
    arguments: dict[str, Any] = {
        "strategy": "ddp" if world > 1 else "auto",
        **given,
        **_FIXED,
        **derived,
    }
    try:
        return Trainer(**arguments)
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise InputError(f"trainer: {error}") from error


class _ValidateLastStep(Callback):
    """Lightning validates only at multiples of its interval, so the steps after the last multiple would be lost."""

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if trainer.global_step == trainer.max_steps:
            trainer.val_check_batch = 1
