"""`uq-train`."""

import json
import logging
import os
import signal
from functools import partial
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from uq_lightning.cli import slurm
from uq_lightning.cli.command import build, resolve, run_command, sweeping
from uq_lightning.errors import InputError
from uq_lightning.stopping import Stopped

log = logging.getLogger(__name__)


def main() -> None:
    run_command("train", train)


def train(composed: DictConfig) -> float | None:
    """Run one job, and return its monitored validation figure for Hydra's sweepers."""
    config = resolve(composed)
    if config["checkpoint"]:
        config |= {"network": None, "preprocessing": None}  # the model file's own are used
    for group in ("perturbation", "randomness", "solver"):
        if config.get(group) and group not in config["model"]:
            raise InputError(f"This model takes no {group}, so the setting would do nothing.")
    if not config["augmentation"] and (
        "augment" in (config["predictor"] or ()) or "augmentation" in config.get("callbacks", ())
    ):
        raise InputError(
            "Test-time augmentation needs an augmentation. Add predictor=one_pass callbacks=[calibration]."
        )
    # Imported only now, so that `--help` and a mistyped key do not wait for torch.
    from uq_lightning.cli.launch import launch
    from uq_lightning.jobs.run_folder import RunFolder

    if sweeping() and (direction := HydraConfig.get().sweeper.get("direction")):
        _require_same_direction(config["monitor"], str(direction))
    folder = RunFolder(Path(str(config["output_dir"])), config)
    if sweeping() and folder.finished():
        print(f"{folder.path} is finished already.")
    else:
        folder.require_unfinished()
        shared, saved = ("batch_size", "sigma", "radii", *HydraConfig.get().runtime.choices), folder.saved_at()
        try:
            launch(partial(_work, config, shared), config["trainer"])
        except Stopped as stop:
            # SIGTERM is a cancellation, or a preemption after which Slurm requeues the job itself.
            if stop.signal != signal.SIGTERM:
                slurm.requeue(progressed=folder.saved_at() != saved)
            raise
    if os.environ.get("RANK", "0") != "0":
        return None
    return json.loads((folder.path / "metrics.json").read_text(encoding="utf-8")).get(config["monitor"]["metric"])


def _require_same_direction(monitor: dict[str, Any], direction: str) -> None:
    from uq_lightning.training.checkpoints import Monitor

    if not monitor["metric"]:
        raise InputError("A search needs a figure to optimise, such as monitor.metric=val/nll.")
    wanted = "maximize" if Monitor(monitor["metric"], monitor["mode"]).highest else "minimize"
    if not direction.endswith(wanted):
        raise InputError(f"The search would find the worst {monitor['metric']}. Add hydra.sweeper.direction={wanted}.")


def _work(config: dict[str, Any], shared: tuple[str, ...]) -> None:
    from uq_lightning.jobs.job import Job
    from uq_lightning.jobs.run_folder import RunFolder
    from uq_lightning.runtime import from_first_process

    for name in ("lightning.pytorch", "lightning.fabric"):  # importing them has just set these to INFO
        logging.getLogger(name).setLevel(logging.WARNING)
    config = from_first_process(config.copy)  # under torchrun or srun each process has timestamped its own output_dir
    job = build(Job, config, shared)
    results = job.run(RunFolder(job.output_dir, config))
    log.info(
        "\n%s\n\nModel:  %s\nReport: %s", results.summary(), job.output_dir / "model.pt", job.output_dir / "report.html"
    )
