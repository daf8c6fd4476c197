"""What Lightning's common logger interface lacks: tables, starting and ending a W&B run, and surviving a failure."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger, WandbLogger

from uq_lightning.callbacks.loggers import ChartFolder, forgiving, has_failed, log_charts, with_plain_keys
from uq_lightning.core.errors import InputError
from uq_lightning.core.runtime import rank_and_world
from uq_lightning.report.charts import as_pil
from uq_lightning.report.private import without_paths
from uq_lightning.report.results import Results

log = logging.getLogger(__name__)

__all__ = ["Logger", "WeightsAndBiases", "log_results", "logging_run"]

_UNCERTAIN = 32  # rows of the table
_WORDS = ("label", "prediction", "set", "reason")  # its only columns of text: any other may name someone
_SENDING = ("log_hyperparams", "log_metrics", "log_graph", "save", "after_save_checkpoint", "finalize")

# By itself W&B sends what is printed, the command line, the host, the working folder and its git repository.
_UNTOLD = {
    "console": "off",
    "x_disable_meta": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
    "disable_git": True,
    "save_code": False,
    "host": "",
}


class WeightsAndBiases(WandbLogger):
    """One W&B run for a job, however often it is resumed. It is told nothing that names a patient, an image or a path.

    Args:
        images: Upload images from the data, and a flow's samples, which can copy them. They may show patients.
        model: Upload the finished `model.pt` as an artifact.
        options: Those of Lightning's `WandbLogger`, and so of `wandb.init`.
    """

    def __init__(self, images: bool = False, model: bool = False, **options: Any) -> None:
        if isinstance(settings := options.get("settings") or {}, dict):
            options["settings"] = _UNTOLD | settings
        super().__init__(**options)
        self.images, self.model = images, model

    def start(self, run_id: str) -> None:
        import wandb

        self._wandb_init["id"] = run_id
        try:
            online = not self._offline and wandb.setup().settings.mode == "online"
            if online and not wandb.login(prompt=False, verify=False):
                self._stay_offline("No W&B login", "`wandb login`, then `wandb sync`, sends it.")
            try:
                self._begin()
            except wandb.errors.CommError as error:  # as on a compute node without internet
                self._stay_offline(f"W&B's server did not take the run ({error})", "`wandb sync` sends it later.")
                wandb.teardown()
                self._begin()
        except wandb.Error as error:
            raise InputError(f"W&B did not start. Run `wandb login`, or set logger.offline=true. ({error})") from error

    def _stay_offline(self, cause: str, remedy: str) -> None:
        log.warning("%s, so the run stays in %s. %s", cause, Path(str(self.save_dir), "wandb"), remedy)
        self._offline = True

    def _begin(self) -> None:
        self._wandb_init |= {"mode": "offline"} if self._offline else {}
        self.experiment  # noqa: B018 - starts the run

    def finish(self, exit_code: int) -> None:
        import wandb

        with forgiving(self):
            self.experiment.finish(exit_code=exit_code)
        if has_failed(self):  # a sweep's next job must get a new run, and a new process for W&B
            wandb.run = None
            with forgiving(self), suppress(SystemExit):  # it passes on that process's exit status
                wandb.teardown()

    def log_results(self, results: Results, model_file: Path, step: int) -> None:
        import wandb

        context = results.context
        table = context.model.table(context.predictions)
        score = next(name for name in ("uncertainty", "novelty", "bits_per_dim") if name in table)
        table = table.nlargest(_UNCERTAIN, score).filter(regex="^(?!p_)")
        names = {"id", "patient", *table.select_dtypes(exclude=["number", "bool"])} - {*_WORDS}
        table = table.drop(columns=[*names], errors="ignore")
        table.insert(0, "row", table.index + 1)  # of predictions.csv, which stays in the run's folder
        if self.images and len(context.images.shape) == 3:
            pixels = context.images[table.index.to_numpy()].images.numpy()
            table.insert(0, "image", [wandb.Image(as_pil(image)) for image in pixels])
        self.log_table("test/most_uncertain", list(table), table.astype(object).to_numpy().tolist(), step=step)
        if self.model:
            self.experiment.log_artifact(str(model_file), f"model-{self.experiment.id}", "model")


def log_results(logger: Logger | None, results: Results, folder: Path) -> None:
    """Send a finished run's metrics and charts to the logger, and keep the charts in the folder."""
    step = int(results.metrics["run/steps"] or 0)
    final = {key: value for key, value in results.metrics.items() if value is not None and not key.startswith("val/")}
    if isinstance(logger, WandbLogger):  # in its history, each would get a panel of one point
        withheld = _of_one_patient(final)
        final = {key: value for key, value in final.items() if not key.startswith(withheld)}
        with forgiving(logger):
            logger.experiment.summary.update(with_plain_keys(final, [logger]))
    elif logger:
        logger.log_metrics(final, step)
    for section in results.sections:
        key = "train/curve_{}" if section.title == "Training" else "test/{}"
        log_charts([ChartFolder(folder), logger], section, key, step)
    if isinstance(logger, WeightsAndBiases):
        with forgiving(logger):
            logger.log_results(results, folder / "model.pt", step)


def _of_one_patient(metrics: dict[str, float]) -> tuple[str, ...]:
    """How the keys of subgroups begin, for each column of `by` of which some value singles out a patient."""
    alone = [key for key, value in metrics.items() if re.fullmatch(r"(?s)test/by/.*/patients", key) and value == 1]
    return tuple(key.partition("=")[0] + "=" for key in alone)


@contextmanager
def logging_run(logger: Logger | None, run_id: str, config: dict[str, Any]) -> Iterator[None]:
    """Log the config, and close the logger afterwards: a W&B run left open would swallow a sweep's next job.

    From here on, a failure of the logger is a warning. A scheduler's SIGTERM ends W&B's own process before the
    checkpoint is written.
    """
    if logger is None or rank_and_world()[0] > 0:
        yield
        return
    status = "failed"
    if isinstance(logger, WeightsAndBiases):
        logger.start(run_id)
    for name in _SENDING:  # Lightning calls these, and has no place to catch what they raise
        setattr(logger, name, forgiving(logger)(getattr(logger, name)))
    try:
        logger.log_hyperparams(without_paths(config) if isinstance(logger, WandbLogger) else config)
        yield
        status = "success"
    finally:
        logger.finalize(status)
        if isinstance(logger, WeightsAndBiases):
            logger.finish(exit_code=int(status != "success"))
