"""`uq-predict`. It does not import Lightning, which would double its start-up time."""

import atexit
import gc
import hashlib
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from hydra.utils import instantiate
from omegaconf import DictConfig

from uq_lightning.cli.command import messages, resolve, run_command
from uq_lightning.errors import InputError
from uq_lightning.files import require_no_run
from uq_lightning.stopping import Stopped, handling_stops

log = logging.getLogger(__name__)

_OF_THE_TABLE = ("table", "image_column", "patient_column", "patient_pattern", "encoding", "sheet")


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
    _require_free(folder, config["table"])
    with _long_lived():
        import pandas as pd

        from uq_lightning.data.folders import Unlabelled
        from uq_lightning.data.image_set import ImageSet
        from uq_lightning.hardware import choose_device, choose_workers
        from uq_lightning.imports import import_named
        from uq_lightning.models.storage import load_for_command, model_file
        from uq_lightning.posthoc.screening import ScreeningRule
        from uq_lightning.report.predicting import PARTS, forget_parts, image_rows, patient_rows, predict_in_parts
        from uq_lightning.report.tables import remove_stale_patients, write_csv

        source = Unlabelled(Path(str(config["input"])), **{key: config[key] for key in _OF_THE_TABLE})
        catalogue, device = source.read(patients_from_names=True), choose_device(config["accelerator"])
        import_named(config["imports"])
        model = load_for_command(Path(str(config["checkpoint"]))).to(device)
    model = model.accelerated(instantiate(config["inference"]))
    images = ImageSet.of(catalogue, model.preprocessing, None)
    images = replace(images, tolerant=True, workers=choose_workers(config["workers"], device))
    for step in model.posthoc:
        for rule in getattr(step, "copies", {"": step}).values():
            if isinstance(rule, ScreeningRule):
                rule.check_eyes(images)
    with model_file(Path(str(config["checkpoint"]))).open("rb") as file:
        identity = f"{hashlib.file_digest(file, 'sha256').hexdigest()} {config['inference']}"
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with handling_stops():
            record = predict_in_parts(model, images, folder, identity)
    except Stopped as stop:
        advice = f" The same command with output_dir={folder} resumes." if (folder / PARTS).exists() else ""
        log.warning("Stopped by %s.%s", stop.signal.name, advice)
        raise

    table, scores = image_rows(model, record, images), model.scores(record)
    patients = None if getattr(record, "screening", None) is None else patient_rows(record, images)
    if scores:
        write_csv(table[["id"]].merge(pd.DataFrame({"id": record.ids} | scores), how="left"), folder / "scores.csv")
    if patients is None:
        remove_stale_patients(folder)
    else:
        write_csv(patients, folder / "patients.csv")
    write_csv(table, folder / "predictions.csv")
    forget_parts(folder)

    shown = table[[column for column in table if not column.startswith("p_")]] if patients is None else patients
    text = shown.head(12).astype(object).where(shown.head(12).notna(), "").map(_cell).to_string(index=False)
    log.info("%s%s", text, "\n…" if len(shown) > 12 else "")
    for note in (*catalogue.notes, *record.notes):
        log.info("\n%s", note)
    for warning in filter(None, (*catalogue.warnings, *record.warnings, *(step.warning() for step in model.posthoc))):
        log.warning("Warning: %s", warning)
    log.info("\nReferred: %d of %d\nPredictions: %s", table["refer"].sum(), len(table), folder / "predictions.csv")
    if patients is not None:
        counts = ", ".join(
            f"{(patients['decision'] == name).sum():,} {name}" for name in ("positive", "negative", "review")
        )
        log.info("Patients: %s, in %s", counts, folder / "patients.csv")


def _cell(value: object) -> str:
    return f"{value:.3f}" if isinstance(value, float) else str(value)


def _require_free(folder: Path, table: object) -> None:
    require_no_run(folder)
    if (folder / "report.html").exists() or (folder / "metrics.json").exists():
        raise InputError(f"{folder} holds a report, whose predictions would be replaced. Choose another output_dir.")
    written = {(folder / name).resolve() for name in ("predictions.csv", "patients.csv", "scores.csv")}
    if table and Path(str(table)).resolve() in written:
        raise InputError(f"{table} would be replaced by the results. Choose another output_dir.")
