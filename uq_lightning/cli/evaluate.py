"""`uq-eval`."""

import logging
from functools import partial
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from uq_lightning.cli.command import build, require_no_run, resolve, run_command

log = logging.getLogger(__name__)


def main() -> None:
    run_command("eval", evaluate)


def evaluate(composed: DictConfig) -> None:
    config = resolve(composed)
    require_no_run(Path(str(config["output_dir"])))
    from uq_lightning.cli.launch import launch

    launch(partial(_work, config), config["trainer"])


def _work(config: dict[str, Any]) -> None:
    from uq_lightning.training.assessment import Assessment

    assessment = build(Assessment, {"data": None} | config, shared=("sigma", "radii", "corruptions"))
    log.info("%s\n\nReport: %s", assessment.run().summary(), assessment.output_dir / "report.html")
