"""`uq-predict`. It does not import Lightning, which would double its start-up time."""

import logging
from dataclasses import replace
from pathlib import Path

from hydra.utils import instantiate
from omegaconf import DictConfig

from uq_lightning.cli.command import Names, importing, messages, resolve, run_command, validated
from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.files import Hashed, Outputs, digest_of, model_name, require_no_run, stamp
from uq_lightning.core.stopping import Stopped, handling_stops

log = logging.getLogger(__name__)

_OF_THE_TABLE = (
    "table",
    "image_column",
    "patient_column",
    "patient_pattern",
    "independent",
    "encoding",
    "sheet",
    "patient_case",
)


def main() -> None:
    run_command("predict", predict)


@messages()
def predict(composed: DictConfig) -> None:
    config = validated(resolve(composed), imports=Names)
    folder = Path(str(config["output_dir"]))
    require_no_run(folder)
    with importing():
        import pandas as pd

        from uq_lightning.core.hardware import choose_device, choose_workers, hardware_note
        from uq_lightning.core.imports import import_named
        from uq_lightning.data.folders import Unlabelled
        from uq_lightning.data.image_set import ImageSet
        from uq_lightning.data.points import Points, Vectors
        from uq_lightning.models.abilities import picture_folders
        from uq_lightning.models.deciding import decided, image_rows
        from uq_lightning.posthoc.screening import screening_rules
        from uq_lightning.report.tables import patient_files, write_csv
        from uq_lightning.runs.predict import PARTS, forget_parts, predict_in_parts
        from uq_lightning.storage.loading import load_for_command, model_file

        given = Path(str(config["input"]))
        device = choose_device(config["accelerator"])
        import_named(config["imports"])
        model = load_for_command(Path(str(config["checkpoint"]))).to(device)
    model = model.accelerated(instantiate(config["inference"]))
    log.info(hardware_note(device, model.deployment.precision))
    if are_points := isinstance(model.preprocessing, Vectors):
        if idle := [key for key in _OF_THE_TABLE if config[key] and key not in ("encoding", "sheet")]:
            raise InputError(f"This model takes a table of points, so {listing(idle)} would do nothing.")
        points = Points(given, **{key: config[key] for key in ("decimal", "encoding", "sheet")})
        catalogue = points.read_for(model.preprocessing)
    elif config["decimal"]:
        raise InputError("This model takes images, so decimal would do nothing.")
    else:
        catalogue = Unlabelled(given, **{key: config[key] for key in _OF_THE_TABLE}).grouped_as(model.grouping).read()
    images = ImageSet.of(catalogue, model.preprocessing, None)
    images = replace(images, tolerant=True, workers=choose_workers(config["workers"], device))
    for rule in screening_rules(model.posthoc):
        rule.examinations(images)  # refuses now what the rule would refuse once every image had been predicted
    file = digest_of(model_file(Path(str(config["checkpoint"]))))
    files = () if are_points else zip(images.ids, map(Path, images.items), strict=True)
    digests = {name: Hashed(digest_of(path)) for name, path in files}
    identity = f"{file} {config['inference']}"
    outputs = Outputs(
        folder,
        ["scores.csv", *patient_files(folder, model.posthoc), "predictions.csv"],
        model=file,
        images=given if are_points else digests,
        table=config["table"] and Path(str(config["table"])),
        settings={key: config[key] for key in ("inference", *_OF_THE_TABLE) if key != "table"},
    )
    pictures = outputs.staging(images.ids, picture_folders(model.task, model.posthoc))
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with handling_stops():
            raw = (
                model.predict_raw(images)
                if are_points
                else predict_in_parts(model, images, folder, identity, digests, pictures)
            )
    except Stopped as stop:
        advice = f" The same command with output_dir={folder} resumes." if (folder / PARTS).exists() else ""
        log.warning("Stopped by %s.%s", stop.signal.name, advice)
        raise

    record, patients = decided(model, raw, images)
    table, scores = image_rows(model, record, images), model.scores(record)
    made = stamp(model_name(Hashed(file)))
    with outputs.writing() as draft:
        if scores:
            write_csv(table[["id"]].merge(pd.DataFrame({"id": record.ids} | scores), how="left"), draft / "scores.csv")
        if patients is not None:
            write_csv(patients.assign(**made), draft / "patients.csv")
        if (features := model.site_features(record)) is not None:
            write_csv(features, draft / "site_features.csv")
        write_csv(table.assign(**made), draft / "predictions.csv")
        pictures.copy_into(draft)
    if not are_points:
        forget_parts(folder, images, identity)
    pictures.discard()

    shown = (
        table[[column for column in table if not column.startswith(("p_", "area_"))]] if patients is None else patients
    )
    text = shown.head(12).astype(object).where(shown.head(12).notna(), "").map(_cell).to_string(index=False)
    log.info("%s%s", text, "\n…" if len(shown) > 12 else "")
    for note in (*catalogue.notes, *record.notes):
        log.info("\n%s", note)
    for warning in filter(None, (*catalogue.warnings, *record.warnings, *(step.warning() for step in model.posthoc))):
        log.warning("Warning: %s", warning)
    log.info("\nReferred: %d of %d\nPredictions: %s", table["refer"].sum(), len(table), folder / "predictions.csv")
    if pictures.kinds:
        log.info("Pictures: %s", ", ".join(str(folder / kind) for kind in pictures.kinds))
    if patients is not None:
        counts = ", ".join(
            f"{(patients['decision'] == name).sum():,} {name}" for name in ("positive", "negative", "review")
        )
        log.info("Patients: %s, in %s", counts, folder / "patients.csv")


def _cell(value: object) -> str:
    return f"{value:.3f}" if isinstance(value, float) else str(value)
