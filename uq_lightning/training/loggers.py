"""What Lightning's common logger interface lacks: pictures, tables, and starting and ending a W&B run."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.loggers import WandbLogger

from uq_lightning.errors import InputError
from uq_lightning.evaluations.findings import Findings
from uq_lightning.files import replacing
from uq_lightning.report.charts import contact_sheet, picture, render
from uq_lightning.report.results import Results

log = logging.getLogger(__name__)

_UNCERTAIN = 32  # rows of the table


class WeightsAndBiases(WandbLogger):
    """One W&B run for a job, however often it is resumed.

    Args:
        images: Upload pictures of the data, and a flow's samples, which can copy them. They may show patients.
        model: Upload the finished `model.pt` as an artifact.
        options: Those of Lightning's `WandbLogger`, and so of `wandb.init`.
    """

    def __init__(self, images: bool = False, model: bool = False, **options: Any) -> None:
        super().__init__(**options)
        self.images, self.model = images, model

    def start(self, run_id: str) -> None:
        import wandb

        self._wandb_init["id"] = run_id
        try:
            online = not self._offline and wandb.setup().settings.mode == "online"
            if online and not wandb.login(prompt=False, verify=False):
                folder = Path(str(self.save_dir), "wandb")
                log.warning("No W&B login, so the run stays in %s. `wandb login`, then `wandb sync`, sends it.", folder)
                self._offline = True
            self._wandb_init |= {"mode": "offline"} if self._offline else {}
            self.experiment  # noqa: B018 - starts the run
        except wandb.Error as error:
            raise InputError(f"W&B did not start. Run `wandb login`, or set logger.offline=true. ({error})") from error

    def log_results(self, results: Results, model_file: Path, step: int) -> None:
        import wandb

        trial = results.trial
        table = trial.model.table(trial.predictions)
        score = next(name for name in ("uncertainty", "novelty", "bits_per_dim") if name in table)
        table = table.nlargest(_UNCERTAIN, score).filter(regex="^(?!p_)")
        if self.images and len(trial.images.shape) == 3:
            pixels = trial.images[table.index.to_numpy()].images.numpy()
            table.insert(0, "image", [wandb.Image(picture(image)) for image in pixels])
        self.log_table("test/most_uncertain", list(table), table.astype(object).to_numpy().tolist(), step=step)
        if self.model:
            self.experiment.log_artifact(str(model_file), f"model-{self.experiment.id}", "model")


def uploaders(trainer: Trainer) -> list[WeightsAndBiases]:
    return [logger for logger in trainer.loggers if isinstance(logger, WeightsAndBiases) and trainer.is_global_zero]


def log_pictures(trainer: Trainer, prefix: str, found: Findings) -> None:
    """Keep the latest of each chart and gallery as `charts/<prefix><name>.png`, and send it to W&B.

    Its key there also starts with `charts/`, or it would replace a figure of the same name.
    """
    if not trainer.is_global_zero:
        return
    charts = {name: render(chart, "png") for name, chart in found.charts.items()}
    sheets = {each.title.lower().replace(" ", "_"): contact_sheet(each.images) for each in found.galleries}
    for name, content in (charts | sheets).items():
        key = f"charts/{prefix}{name}"
        path = Path(trainer.default_root_dir, f"{key}.png")
        with replacing(path, durable=False) as file:
            file.write(content)
        for logger in uploaders(trainer):
            if logger.images or name not in sheets:
                logger.log_image(key, [str(path)], trainer.global_step)


@contextmanager
def logging_run(trainer: Trainer, run_id: str, config: dict[str, Any]) -> Iterator[None]:
    """Log the config, and close the loggers afterwards: a W&B run left open would swallow a sweep's next job."""
    status = "failed"
    for uploader in uploaders(trainer):
        uploader.start(run_id)
    try:
        for logger in trainer.loggers:
            logger.log_hyperparams(config)
        yield
        status = "success"
    finally:
        for logger in trainer.loggers:
            logger.finalize(status)
        for uploader in uploaders(trainer):
            uploader.experiment.finish(exit_code=int(status != "success"))
