"""`uq-predict`. It does not import Lightning, which would double its start-up time."""

import atexit
import gc
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from hydra.utils import instantiate
from omegaconf import DictConfig

from uq_lightning.cli.command import messages, resolve, run_command
from uq_lightning.files import require_no_run

log = logging.getLogger(__name__)


def main() -> None:
    run_command("predict", predict)


@contextmanager
def _long_lived() -> Iterator[None]:
    """Keep the garbage collector off the libraries' objects, now and at exit: it is a quarter of a short command."""
    atexit.register(gc.freeze)
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.unfreeze()  # into the oldest generation, without a scan
        gc.enable()


@messages()
def predict(composed: DictConfig) -> None:
    config = resolve(composed)
    folder = Path(str(config["output_dir"]))
    require_no_run(folder)
    with _long_lived():
        import pandas as pd

        from uq_lightning.data.folders import Unlabelled
        from uq_lightning.data.image_set import ImageSet
        from uq_lightning.hardware import choose_device, choose_workers
        from uq_lightning.models.storage import load
        from uq_lightning.report.tables import write_csv

        catalogue, device = Unlabelled(Path(str(config["input"]))).read(), choose_device(config["accelerator"])
        model = load(str(config["checkpoint"]), device, imports=config["imports"])
    model = model.accelerated(instantiate(config["inference"]))
    images = ImageSet.of(catalogue, model.preprocessing, None)
    folder.mkdir(parents=True, exist_ok=True)
    record = model.predict(replace(images, tolerant=True, workers=choose_workers(config["workers"], device)))
    # An unreadable image keeps its row, and a person must look at it.
    everything = pd.DataFrame({"id": images.ids})
    table = everything.merge(model.table(record), how="left").fillna({"refer": 1}).astype({"refer": int})
    write_csv(table, folder / "predictions.csv")
    if scores := model.scores(record):
        write_csv(everything.merge(pd.DataFrame({"id": record.ids} | scores), how="left"), folder / "scores.csv")
    shown = table[[column for column in table if not column.startswith("p_")]]
    log.info(
        shown.head(12).to_string(index=False, na_rep="", float_format="{:.3f}".format)
        + ("\n…" if len(table) > 12 else "")
    )
    for note in record.notes:
        log.info("\n%s", note)
    for warning in filter(None, (step.warning() for step in model.posthoc)):
        log.warning("Warning: %s", warning)
    log.info("\nReferred: %d of %d\nPredictions: %s", table["refer"].sum(), len(table), folder / "predictions.csv")
