"""`uq-train`."""

import json
import logging
import os
import signal
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from uq_lightning.cli import slurm
from uq_lightning.cli.command import importing, job_name, resolve, run_command, sweeping
from uq_lightning.cli.given import given_settings
from uq_lightning.cli.smoothing import with_own_loss, with_teacher
from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.stopping import Stopped

if TYPE_CHECKING:
    from uq_lightning.runs.run_folder import RunFolder

log = logging.getLogger(__name__)


def main() -> None:
    run_command("train", train)


def train(composed: DictConfig) -> float | None:
    """Run one job, and return its monitored validation metric for Hydra's sweepers."""
    given = given_settings()
    config = checked_config(composed, given)
    # Imported only now, so that `--help` and a mistyped key do not wait for torch.
    with importing():
        from uq_lightning.cli.launch import launch
        from uq_lightning.runs.run_folder import RunFolder

    folder, defaults = with_earlier_defaults(RunFolder(Path(str(config["output_dir"])), config), composed, given)
    config = folder.config
    if sweeping() and (direction := HydraConfig.get().sweeper.get("direction")):
        _require_same_direction(config["monitor"], str(direction))
    if defaults:
        print(f"An earlier release began {folder.path}, which keeps its defaults for {listing(defaults, 20)}.")
    if sweeping() and folder.finished():
        print(f"{folder.path} is finished already.")
    else:
        folder.require_free()
        shared, saved = shared_keys(), folder.saved_at()
        try:
            launch(partial(_work, config, given, shared), config["trainer"])
        except Stopped as stop:
            if stop.signal in (signal.SIGUSR1, signal.SIGUSR2):
                slurm.requeue(progressed=folder.saved_at() != saved)
            # Any other SIGTERM is a cancellation, or a preemption after which Slurm requeues the job itself.
            if stop.signal == signal.SIGTERM and slurm.in_grace_time():
                slurm.requeue(progressed=True)
            if stop.signal == signal.SIGINT:
                print(
                    f"Interrupted. The same command with output_dir={folder.path} goes on from what is saved.",
                    file=sys.stderr,
                )
            raise
    if os.environ.get("RANK", "0") != "0" or config["split"].get("fold") is not None:
        return None
    return json.loads((folder.path / "metrics.json").read_text(encoding="utf-8")).get(config["monitor"]["metric"])


def with_earlier_defaults(
    folder: "RunFolder", composed: DictConfig, given: list[str]
) -> tuple["RunFolder", dict[str, Any]]:
    """The folder with a config that keeps the defaults of an earlier release that began it; and those defaults."""
    if defaults := folder.earlier_defaults(given):
        for key, value in defaults.items():  # before resolving, so that each copy of a setting follows it
            OmegaConf.update(composed, key, value, merge=False)
        folder = replace(folder, config=checked_config(composed, given))
    return folder, defaults


def checked_config(composed: DictConfig, given: list[str]) -> dict[str, Any]:
    """The job's config as plain containers. Settings that would do nothing are refused."""
    config = resolve(composed)
    if config["checkpoint"]:  # the model file's own are used, and one that the user gives is only checked against it
        config |= {
            group: None for group in ("network", "preprocessing") if not any(key.startswith(group) for key in given)
        }
    if "_target_" not in (config["screening"] or ()) and not any(key.startswith("screening.") for key in given):
        config["screening"] = None  # screening=none, on which an experiment has still set its onset
    for group in ("perturbation", "randomness", "solver", "margin"):
        if config.get(group) and group not in config["model"] and config[group] not in config["model"].values():
            raise InputError(f"This model takes no {group}, so the setting would do nothing.")
    draws_augment = "augment" in (config["predictor"] or ())
    if not config["augmentation"] and (draws_augment or "augmentation" in config.get("callbacks", ())):
        raise InputError(
            "Test-time augmentation needs an augmentation. Add predictor=one_pass callbacks=[calibration]."
        )
    config = with_own_loss(with_teacher(config, given), given)
    if config["split"].get("fold") is not None and sweeping():  # its jobs are the parts of one run
        from uq_lightning.runs.run_folder import moved

        return moved(config, HydraConfig.get().sweep.dir)
    return config | {"name": job_name(config["name"], without=["seed"])}  # a comparison joins a name's seeds


def shared_keys() -> tuple[str, ...]:
    """Those that are there only for other keys to refer to, or for the command itself."""
    return "batch_size", "sigma", "radii", "teacher", "name", *HydraConfig.get().runtime.choices


def _require_same_direction(monitor: dict[str, Any], direction: str) -> None:
    from uq_lightning.training.checkpoints import Monitor

    if not monitor["metric"]:
        raise InputError("A search needs a metric to optimise, such as monitor.metric=val/nll.")
    wanted = "maximize" if Monitor(monitor["metric"], monitor["mode"]).highest else "minimize"
    if not direction.endswith(wanted):
        raise InputError(f"The search would find the worst {monitor['metric']}. Add hydra.sweeper.direction={wanted}.")


def _work(config: dict[str, Any], given: list[str], shared: tuple[str, ...]) -> None:
    with importing():
        from uq_lightning.cli.run_config import run_config
        from uq_lightning.core.runtime import from_first_process
        from uq_lightning.runs.cross_validation import cross_validate
        from uq_lightning.runs.run import run_once
        from uq_lightning.runs.run_folder import RunFolder
        from uq_lightning.runs.teacher import of_teacher, teachers_folder

    for name in ("lightning.pytorch", "lightning.fabric"):  # importing them has just set these to INFO
        logging.getLogger(name).setLevel(logging.WARNING)
    config = from_first_process(config.copy)  # under torchrun or srun each process has timestamped its own output_dir
    folder = RunFolder(Path(str(config["output_dir"])), config)
    began = time.monotonic()  # once, since a teacher's time counts towards trainer.max_time too
    if config["teacher"]:
        teacher = RunFolder(teachers_folder(config), of_teacher(config))
        if not from_first_process(teacher.finished):
            verb = "Loading" if "weights" in config["teacher"] else "Training"
            log.info("%s the teacher, in %s.", verb, teacher.path)
            run_once(run_config(teacher.config, (), shared), teacher, began)
            from_first_process(dict)  # the others wait until its model is written
        config = config | {"checkpoint": str(teacher.path)}
    if config["split"].get("folds"):
        results = cross_validate(partial(run_config, given=given, shared=shared), folder, began)
    else:
        results = run_once(run_config(config, given, shared), folder, began)
    if results is None:
        log.info("Once every fold is done, the same command without split.fold pools them and makes the final model.")
    else:
        log.info(
            "\n%s\n\nModel:  %s\nReport: %s", results.summary(), folder.path / "model.pt", folder.path / "report.html"
        )
