"""`uq-eval`."""

import logging
from functools import partial
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from uq_lightning.cli.command import build, importing, resolve, run_command
from uq_lightning.core.files import require_no_run

log = logging.getLogger(__name__)


def main() -> None:
    run_command("eval", evaluate)


def evaluate(composed: DictConfig) -> None:
    if composed.predictions is not None and OmegaConf.is_missing(composed, "checkpoint"):
        composed.checkpoint = None
    config = resolve(composed)
    require_no_run(Path(str(config["output_dir"])))
    with importing():
        from uq_lightning.cli.launch import launch

    launch(partial(_work, config), config["trainer"])


def _work(config: dict[str, Any]) -> None:
    with importing():
        from uq_lightning.runs.eval_config import EvalConfig

    evaluation = build(EvalConfig, {"data": None} | config, shared=("sigma", "radii", "corruptions"))
    log.info("%s\n\nReport: %s", evaluation.run().summary(), evaluation.output_dir / "report.html")
