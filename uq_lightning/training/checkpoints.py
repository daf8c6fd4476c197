"""Keeping the best weights, and a checkpoint to resume from."""

import logging
import math
import signal
import time
from collections.abc import Collection
from pathlib import Path
from typing import Any, Literal

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.plugins.io import TorchCheckpointIO
from torch import distributed, nn

from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.settings import settings
from uq_lightning.core.stopping import on_stop, stop
from uq_lightning.models.tensor_files import read_tensors, write_tensors
from uq_lightning.storage.saving import FORMAT_VERSION, is_ours, without_weights
from uq_lightning.tasks.known import higher_is_better

log = logging.getLogger(__name__)

_MOST_STEPS_TO_AGREE = 50


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own write is not atomic across filesystems, and can fail in silence."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        write_tensors(checkpoint | {"format_version": FORMAT_VERSION}, Path(path))

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        content = read_tensors(Path(path))
        if not is_ours(content, path):
            raise InputError(f"{path} is not a checkpoint of uq-lightning.")
        return content


@settings
class Monitor:
    """The validation metric that selects the weights. With no `metric`, training ends with its last weights.

    Without a `mode`, the task declares which way is better.
    """

    metric: str | None = "val/nll"
    mode: Literal["min", "max"] | None = None

    @property
    def highest(self) -> bool:
        """Not settled when it is made, since a user's task may not have been imported by then."""
        if self.mode or not self.metric:
            return self.mode == "max"
        if (is_higher_better := higher_is_better(self.metric)) is None:
            raise InputError(f"Say whether {self.metric} should be low or high: monitor.mode=min or monitor.mode=max.")
        return is_higher_better

    def require_among(self, keys: Collection[str]) -> None:
        if self.metric and self.metric not in keys:
            raise InputError(
                f"monitor.metric={self.metric} must be logged, and defined, at every validation. "
                f"These are: {listing(sorted(keys), 30)}."
            )


class KeepBest(Callback):
    """Holds the best weights in its state, so that one checkpoint file holds all that a resumed run needs."""

    def __init__(self, monitor: Monitor) -> None:
        self.monitor, self.sign = monitor, -1 if monitor.highest else 1
        # Checkpoints hold these keys. "figures" are the validation metrics of that step.
        self.best: dict[str, Any] = {"score": math.inf, "step": None, "figures": {}, "weights": None}

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        metric = self.monitor.metric
        self.monitor.require_among(module.latest)
        if metric is None:
            self.best |= {"step": trainer.global_step, "figures": dict(module.latest)}
        elif (score := module.latest[metric] * self.sign) <= self.best["score"]:
            weights = {name: value.to("cpu", copy=True) for name, value in module.model.network.state_dict().items()}
            self.best = {
                "score": score,
                "step": trainer.global_step,
                "figures": dict(module.latest),
                "weights": weights,
            }

    def state_dict(self) -> dict[str, Any]:
        return self.best

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best = state_dict


class SaveLast(Callback):
    """Saves after each validation and every ten minutes between them. On a stop signal it saves, and the job exits.

    Attributes:
        deadline: On the monotonic clock, after which it stops as if it had been sent SIGTERM.
    """

    def __init__(self, path: Path, deadline: float = math.inf) -> None:
        self.path, self.deadline = path, deadline
        self.received, self.saved_at, self.step = 0, time.monotonic(), 0

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        # This replaces Lightning's handler, which saves nothing and exits 0. Lightning puts back the original.
        on_stop(lambda number: setattr(self, "received", number))
        self.step = trainer.global_step

    def on_save_checkpoint(self, trainer: Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint |= {"stopped_early": trainer.should_stop, "model": without_weights(module.model)}

    def on_load_checkpoint(self, trainer: Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        trainer.should_stop = checkpoint.get("stopped_early", False)

    def on_train_batch_end(self, trainer: Any, module: Any, *_: Any) -> None:
        stepped, self.step = trainer.global_step > self.step, trainer.global_step
        # A checkpoint made just before a validation would resume just after it.
        if not stepped or validates_next(trainer):
            return
        # Processes agree through their devices, and on a GPU that is a wait.
        waits = trainer.world_size > 1 and module.device.type != "cpu"
        if waits and self.step % min(trainer.log_every_n_steps, _MOST_STEPS_TO_AGREE):
            return
        self._save_if(trainer, time.monotonic() - self.saved_at > 10 * 60)

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        self._save_if(trainer, True)

    def on_fit_end(self, trainer: Trainer, module: Any) -> None:
        if self.received:  # while the last checkpoint was being written
            stop(self.received)

    def _save_if(self, trainer: Trainer, due: bool) -> None:
        is_late = time.monotonic() > self.deadline
        is_over = trainer.should_stop or trainer.global_step == trainer.max_steps
        stopping = self.received or (signal.SIGTERM if is_late and not is_over else 0)
        flags = [int(due), int(stopping)]
        if distributed.is_initialized():
            shared = torch.tensor(flags, dtype=torch.int32, device=trainer.strategy.root_device)
            distributed.all_reduce(shared, distributed.ReduceOp.MAX)
            flags = shared.tolist()
        received = flags[1]
        if any(flags):
            if _has_nan(trainer.lightning_module):
                raise InputError(f"Step {trainer.global_step} made the weights NaN. Any earlier checkpoint is kept.")
            trainer.save_checkpoint(self.path, weights_only=False)
            self.saved_at = time.monotonic()
        if received:
            name = "trainer.max_time" if is_late and not self.received else signal.Signals(received).name
            log.warning("Stopped by %s and saved at step %d. The same command resumes.", name, trainer.global_step)
            stop(received)


def validates_next(trainer: Any) -> bool:
    """Whether a validation follows the step that has just ended."""
    return (trainer.global_step * trainer.accumulate_grad_batches) % trainer.val_check_batch == 0


def _has_nan(module: nn.Module) -> bool:
    """A buffer may be infinite by design, as an attention mask is."""
    found = [~each.isfinite().all() for each in module.parameters()] + [each.isnan().any() for each in module.buffers()]
    return bool(torch.stack(found).any())
