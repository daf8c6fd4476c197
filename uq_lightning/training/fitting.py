"""Training a module as the commands do: by steps, resumably, and keeping its best weights."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback

from uq_lightning.callbacks.evaluate import Evaluate
from uq_lightning.callbacks.pictures import ChartFolder
from uq_lightning.core.errors import InputError
from uq_lightning.core.runtime import from_first_process
from uq_lightning.evaluations.findings import Findings
from uq_lightning.nn.weights import set_weights
from uq_lightning.training.checkpoints import KeepBest, Monitor, SaveLast
from uq_lightning.training.data import SplitsModule
from uq_lightning.training.loggers import Logger
from uq_lightning.training.module import TrainingModule
from uq_lightning.training.progress import Progress, training_curves
from uq_lightning.training.trainer import make_trainer, most_seconds

log = logging.getLogger(__name__)

__all__ = ["Callback", "Fitting", "Learning"]


@dataclass
class Learning:
    """How a model got its weights, for `metrics.json` and the report."""

    metrics: dict[str, float | None]
    section: Findings = field(default_factory=lambda: Findings("Training"))
    notes: list[str] = field(default_factory=list)


class Fitting:
    """One module and its Trainer. `options` are the Trainer's arguments, and `checkpoint` is where it saves.

    `max_time` counts from `began`, on the monotonic clock, so that all folds of a run share it.
    """

    def __init__(
        self,
        module: TrainingModule,
        options: dict[str, Any],
        device: torch.device,
        monitor: Monitor,
        callbacks: Sequence[Callback],
        logger: Logger | None,
        checkpoint: Path,
        began: float,
    ) -> None:
        self.module, self.device, self.monitor, self.callbacks = module, device, monitor, callbacks
        self.checkpoint, folder = checkpoint, checkpoint.parents[1]
        self.best, self.progress = KeepBest(monitor), Progress(monitor.metric)
        own = [
            *callbacks,
            ChartFolder(folder),
            self.best,
            self.progress,
            SaveLast(checkpoint, deadline=began + most_seconds(options)),
        ]
        self.trainer = make_trainer(options, module.model, device, own, logger, folder)

    def rehearse(self, data: SplitsModule) -> None:
        """A validation of two images and a look at the first batch, so that what would stop training stops it now."""
        images = data.val.sample(2)
        try:
            keys = self.module.to(self.device).rehearse(images)
        except (AssertionError, RuntimeError) as error:
            shape = " × ".join(map(str, images.shape))
            raise InputError(f"The network fails on {shape} input; check preprocessing.size. ({error})") from error
        self.module.check(data.first_batch(self.device), self.trainer.max_steps)
        for callback in self.callbacks:
            if isinstance(callback, Evaluate):
                keys |= callback.rehearse(self.module.model, images)
        if all(isinstance(callback, Evaluate) for callback in self.callbacks):  # another may log the figure
            self.monitor.require_among(keys)

    def run(self, data: SplitsModule) -> Learning:
        """Train or resume, and leave the module's network with the weights that the monitor picks."""
        trainer, module = self.trainer, self.module
        resumed = from_first_process(lambda: self.checkpoint if self.checkpoint.exists() else None)
        if resumed:
            log.info("Resuming at step %d", trainer.strategy.checkpoint_io.load_checkpoint(resumed)["global_step"])
        if trainer.max_steps:
            place = {name: os.environ[name] for name in ("WORLD_SIZE",) if name in os.environ}
            trainer.fit(module, datamodule=data, ckpt_path=resumed, weights_only=True)
            os.environ.update(place)  # Lightning deletes it, and the next fold or job needs it
        best = self.best.best
        run = {
            "run/steps": trainer.global_step,
            "run/best_step": best["step"],
            "run/training_seconds": self.progress.seconds,
        }
        learning = Learning(best["figures"] | run, training_curves(module.history, self.monitor.metric))
        learning.section.warnings += module.concerns(best["figures"])
        if best["weights"]:
            set_weights(module.network, best["weights"])
            extreme = "highest" if self.monitor.highest else "lowest"
            learning.notes.append(
                f"The weights are those of step {best['step']:,}, which had the {extreme} {self.monitor.metric}."
            )
        return learning
