"""Showing how training goes: on the terminal, and afterwards in the report."""

import sys
import time
from typing import Any

from lightning.pytorch import Callback, Trainer

from uq_lightning.core.runtime import progress
from uq_lightning.tasks.known import main_keys
from uq_lightning.training.checkpoints import validates_next


class Progress(Callback):
    """A bar over all steps, a line for each validation, and the seconds spent on training steps alone."""

    def __init__(self, metric: str | None) -> None:
        self.metric = metric
        self.seconds = 0.0
        self.seconds_at: dict[int, float] = {}  # by the step of each validation

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self.bar = progress("Training", trainer.max_steps, unit="step", initial=trainer.global_step)
        self.since = time.perf_counter()

    def on_train_batch_start(self, trainer: Trainer, module: Any, *_: Any) -> None:
        self.since = self.since or time.perf_counter()

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, *_: Any) -> None:
        if trainer.global_step % trainer.log_every_n_steps == 0 or validates_next(trainer):
            # Reading the loss waits for the device, so the time is that of finished steps.
            self.bar.set_postfix_str(f"loss {float(outputs['loss']):.3f}", refresh=False)
        now = time.perf_counter()
        self.seconds, self.since = self.seconds + now - self.since, now
        self.bar.update(trainer.global_step - self.bar.n)

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        self.since, self.seconds_at[trainer.global_step] = 0.0, self.seconds
        for logger in trainer.loggers:
            logger.log_metrics({"run/training_seconds": self.seconds}, trainer.global_step)
        if trainer.is_global_zero:
            shown = dict.fromkeys([*main_keys(module.latest, "val/"), self.metric])
            metrics = "  ".join(f"{key} {module.latest[key]:.3f}" for key in shown if key in module.latest)
            if sys.stderr.isatty():
                self.bar.clear()
            print(f"Step {trainer.global_step}/{trainer.max_steps}  {metrics}", flush=True)

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        self.bar.close()

    def on_exception(self, trainer: Trainer, module: Any, exception: BaseException) -> None:
        if hasattr(self, "bar"):
            self.bar.close()

    def state_dict(self) -> dict[str, Any]:
        return {"seconds": self.seconds, "seconds_at": self.seconds_at}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.seconds, self.seconds_at = state_dict["seconds"], state_dict.get("seconds_at", {})
