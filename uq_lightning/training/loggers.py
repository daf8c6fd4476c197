"""What Lightning's common logger interface lacks: pictures, and starting and ending a W&B run."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.loggers import WandbLogger

from uq_lightning.errors import InputError
from uq_lightning.evaluations.findings import Chart
from uq_lightning.files import replacing
from uq_lightning.report.charts import render


def log_chart(trainer: Trainer, key: str, chart: Chart, folder: Path) -> None:
    """Keep the latest chart of each key as `charts/<key>.png`, and send it to W&B."""
    if not trainer.is_global_zero:
        return
    path = folder / "charts" / f"{key}.png"
    with replacing(path, durable=False) as file:
        file.write(render(chart, "png"))
    for logger in trainer.loggers:
        if isinstance(logger, WandbLogger):
            logger.log_image(key, [str(path)], trainer.global_step)


@contextmanager
def logging_run(trainer: Trainer, config: dict[str, Any]) -> Iterator[None]:
    """Log the config, and close the loggers afterwards: a W&B run left open would swallow a sweep's next job."""
    status = "failed"
    runs = [_start(logger) for logger in trainer.loggers if isinstance(logger, WandbLogger) and trainer.is_global_zero]
    try:
        for logger in trainer.loggers:
            logger.log_hyperparams(config)
        yield
        status = "success"
    finally:
        for logger in trainer.loggers:
            logger.finalize(status)
        for run in runs:
            run.finish(exit_code=int(status != "success"))


def _start(logger: WandbLogger) -> Any:
    import wandb

    try:
        return logger.experiment
    except wandb.Error as error:
        raise InputError(f"W&B did not start. Run `wandb login`, or set logger.offline=true. ({error})") from error
