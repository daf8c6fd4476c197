"""Training a module as the commands do: by steps, resumably, and ending with its best weights."""

import logging
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from lightning.pytorch import Callback, Trainer

from uq_lightning.callbacks.loggers import ChartFolder
from uq_lightning.core.runtime import from_first_process
from uq_lightning.evaluations.section import ReportSection
from uq_lightning.nn.weights import set_weights
from uq_lightning.training.checkpoints import KeepBest, Monitor, SaveLast
from uq_lightning.training.curves import training_curves
from uq_lightning.training.data import SplitsModule
from uq_lightning.training.module import TrainingModule
from uq_lightning.training.progress import Progress

log = logging.getLogger(__name__)

C = TypeVar("C", bound=Callback)


@dataclass(frozen=True)
class TrainingSummary:
    """How a model got its weights, for `metrics.json` and the report."""

    metrics: dict[str, float | None]
    section: ReportSection
    notes: list[str] = field(default_factory=list)


def run_metrics(steps: int = 0, best_step: int | None = None, seconds: float = 0.0) -> dict[str, float | None]:
    return {"run/steps": steps, "run/best_step": best_step, "run/training_seconds": seconds}


def run_callbacks(monitor: Monitor, folder: Path, checkpoint: Path, deadline: float) -> list[Callback]:
    """Those that `train` needs its Trainer to have, after any others."""
    return [ChartFolder(folder), KeepBest(monitor), Progress(monitor.metric), SaveLast(checkpoint, deadline=deadline)]


def train(trainer: Trainer, module: TrainingModule, data: SplitsModule) -> TrainingSummary:
    """Train or resume, and leave the module's network with the weights that the monitor selects."""
    checkpoint = _callback(trainer, SaveLast).path
    resumed = from_first_process(lambda: checkpoint if checkpoint.exists() else None)
    if resumed:
        log.info("Resuming at step %d", trainer.strategy.checkpoint_io.load_checkpoint(resumed)["global_step"])
    if trainer.max_steps:
        place = {name: os.environ[name] for name in ("WORLD_SIZE",) if name in os.environ}
        trainer.fit(module, datamodule=data, ckpt_path=resumed, weights_only=True)
        os.environ.update(place)  # Lightning deletes it, and the next fold or job needs it
    selection, progress = _callback(trainer, KeepBest), _callback(trainer, Progress)
    best, monitor = selection.best, selection.monitor
    metrics = best["figures"] | run_metrics(trainer.global_step, best["step"], progress.seconds)
    summary = TrainingSummary(metrics, training_curves(module.history, monitor.metric, progress.seconds_at))
    summary.section.warnings += module.warnings_for(best["figures"])
    if best["weights"]:
        set_weights(module.network, best["weights"])
        extreme = "highest" if monitor.highest else "lowest"
        summary.notes.append(
            f"The weights are those of step {best['step']:,}, which had the {extreme} {monitor.metric}."
        )
    return summary


def _callback(trainer: Any, kind: type[C]) -> C:
    return next(callback for callback in reversed(trainer.callbacks) if isinstance(callback, kind))
