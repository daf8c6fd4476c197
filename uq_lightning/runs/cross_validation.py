"""`split.folds`: a model for each fold, one report from their pooled predictions, and a final model."""

import json
import logging
import re
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.files import write_text
from uq_lightning.core.record import Record
from uq_lightning.core.runtime import from_first_process, rank_and_world
from uq_lightning.evaluations.context import Evaluation, EvaluationContext, evaluate
from uq_lightning.evaluations.recording import need_images
from uq_lightning.evaluations.section import Metric, ReportSection
from uq_lightning.evaluations.subgroups import main_metrics
from uq_lightning.io.tables.names import class_key
from uq_lightning.models.model import Model
from uq_lightning.models.provenance import are_seen, column_digest
from uq_lightning.models.tensor_files import read_tensors
from uq_lightning.patients.examinations import eye_header
from uq_lightning.posthoc.screening import ScreeningRule
from uq_lightning.report.results import Results, with_required_evaluations
from uq_lightning.runs.config import RunConfig
from uq_lightning.runs.inputs import Inputs, read_inputs
from uq_lightning.runs.run import Fitted, fit, predict_test, prepare, write_results
from uq_lightning.runs.run_folder import RunFolder
from uq_lightning.storage.loading import load
from uq_lightning.storage.record_file import load_record, save_record
from uq_lightning.storage.saving import FORMAT_VERSION, PROVENANCE, is_ours, save_in_run
from uq_lightning.training.loggers import logging_run

log = logging.getLogger(__name__)

MakeConfig = Callable[[dict[str, Any]], RunConfig]


@dataclass
class Fold:
    """One fold's held-out predictions. Only the first fold's model stays in memory."""

    name: str
    record: Record
    seen: int
    warnings: list[str]
    model: Model | None


def cross_validate(make_config: MakeConfig, folder: RunFolder, began: float) -> Results | None:
    """Run the folds that are not finished, and then the final model. With `split.fold`, run that fold alone.

    Each fold's config is instantiated afresh, since callbacks, loggers and steps all keep state.
    """
    config = make_config(folder.config)
    inputs = read_inputs(config, folder, began)
    names = sorted(set(inputs.folds) - {""}, key=lambda name: (len(name), name))
    if config.split.fold is not None:
        if not config.trains:
            raise InputError("Nothing is trained here, so all folds take moments. Leave out split.fold.")
        if class_key(config.split.fold) not in names:
            raise InputError(f"split.fold must be one of {listing(names)}, not {config.split.fold}.")
        _run_fold(make_config, folder, inputs, class_key(config.split.fold), keep_model=False)
        return None
    final = prepare(config, inputs, folder)
    final.splits.log_notes()
    with final.claim_folder() as run_id:
        done = [_run_fold(make_config, folder, inputs, name, keep_model=name == names[0]) for name in names]
        log.info("\nThe final model")
        with logging_run(config.logger, run_id, folder.config):  # only now: a process has one W&B run at a time
            fitted = fit(final)
            results = _pooled_results(config, inputs, fitted, done)
            write_results(final, fitted, results)
    return results


def _run_fold(make_config: MakeConfig, parent: RunFolder, inputs: Inputs, name: str, *, keep_model: bool) -> Fold:
    folder = parent.of_fold(name)
    config = make_config(folder.config)
    if config.trains and from_first_process(lambda: _is_done(folder, config, inputs, name)):
        log.info("Fold %s is finished already.", name)
        seen = json.loads((folder.path / "metrics.json").read_bytes())["test/seen_images"]
        record = load_record(folder.path / "record.pt")
        model: Model = (
            load(folder.path, config.device).accelerated(config.inference) if keep_model else load(folder.path)
        )
    else:
        log.info("\nFold %s", name)
        run = prepare(config, inputs, folder)
        with ExitStack() as stack:
            if config.trains:  # only then is there work that is worth a folder of its own
                run_id = stack.enter_context(run.claim_folder())
                stack.enter_context(logging_run(config.logger, run_id, folder.config))
            fitted = fit(run)
            record, model = predict_test(run, fitted.model).predictions, fitted.model
            seen = int(are_seen(run.splits["test"].fingerprints, model.provenance.seen, record.blank).sum())
            if config.trains and rank_and_world()[0] == 0:
                save_in_run(model, folder.path)
                save_record(record, folder.path / "record.pt")
                write_text(folder.path / "data.sha256", _data_digest(config, inputs) + "\n")
                write_text(folder.path / "visits.sha256", _visits_digest(config, inputs) + "\n")
                summary = fitted.training.metrics | {"test/images": len(record.ids), "test/seen_images": seen}
                write_text(folder.path / "metrics.json", json.dumps(summary, indent=2, sort_keys=True) + "\n")
    warnings = [text for step in model.posthoc if (text := step.warning())]
    return Fold(name, record, seen, warnings, model if keep_model else None)


def _is_done(folder: RunFolder, config: RunConfig, inputs: Inputs, name: str) -> bool:
    """Whether a fold's saved results can be used. If not, they are made again from its checkpoint.

    That is so if they are damaged, another fold's, decided by other visits, or of an earlier format, whose rules were
    fitted otherwise than the other folds' and the final model's.
    """
    if not folder.finished():
        return False
    has_other_data = False
    with suppress(OSError, ValueError):
        json.loads((folder.path / "metrics.json").read_bytes())
        stored = read_tensors(folder.path / "model.pt")
        read_tensors(folder.path / PROVENANCE)
        is_current = is_ours(stored, folder.path / "model.pt") and stored["format_version"] == FORMAT_VERSION
        has_other_data = (folder.path / "data.sha256").read_bytes().strip() != _data_digest(config, inputs).encode()
        own = inputs.surveyed.images.ids[inputs.folds == name]
        visits = (folder.path / "visits.sha256").read_bytes().strip()
        is_current = is_current and visits == _visits_digest(config, inputs).encode()
        if is_current and not has_other_data and set(load_record(folder.path / "record.pt").ids) <= set(own):
            return True
    if has_other_data:
        raise InputError(
            f"The images, labels or patients have changed since fold {name} was run. Start in a new output_dir."
        )
    (folder.path / "metrics.json").unlink()
    return False


def _data_digest(config: RunConfig, inputs: Inputs) -> str:
    """A hash of the images, labels, patients, eyes and folds on which a fold's results rest."""
    images = inputs.surveyed.images
    eyes = eye_header(images.columns, getattr(config.screening, "eye_column", None))
    sides = None if eyes is None or images.columns is None else images.columns[eyes].to_numpy()
    return column_digest(images.ids, inputs.surveyed.fingerprints, images.labels, images.groups, sides, inputs.folds)


def _visits_digest(config: RunConfig, inputs: Inputs) -> str:
    """A hash of which images are decided together. No weights rest on that, so a change costs no training."""
    rule = config.screening
    return column_digest(rule.examinations(inputs.surveyed.images).numbers if isinstance(rule, ScreeningRule) else None)


def _pooled_results(config: RunConfig, inputs: Inputs, final: Fitted, done: list[Fold]) -> Results:
    everything, folds = inputs.surveyed.images, inputs.folds
    of_each = [(folds == fold.name) & pd.Index(everything.ids).isin(fold.record.ids) for fold in done]
    is_scored = np.any(of_each, 0)
    left_out = int(((folds != "") & ~is_scored).sum())
    record = Record.of_folds([fold.record for fold in done], of_each)
    images = everything.subset(is_scored)
    assert images.columns is not None
    images = replace(images, columns=images.columns.assign(fold=folds[is_scored]))
    context = EvaluationContext(final.model, images, known=record, shared=True).on(images)
    first = done[0]
    assert first.model is not None
    of_first = EvaluationContext(first.model, everything.subset(of_each[0]), known=first.record, shared=True)

    def without_the_final_model(evaluation: Evaluation) -> Evaluation:
        """Run an Evaluation that needs images on the first fold, since the final model has seen them all."""

        def on_first_fold(_: EvaluationContext) -> ReportSection:
            found = evaluate(evaluation, of_first)
            if found.cells or found.galleries:
                found.notes.append(f"These are of fold {first.name} alone, and of the model that did not see it.")
            return found

        return on_first_fold if need_images([evaluation]) else evaluation

    evaluations = with_required_evaluations(config.chosen_evaluations.values(), final.model)
    notes = [
        *final.notes,
        f"Every metric is from the pooled predictions of {len(done)} models, each on the fold that it never saw. A "
        "fold's calibration and thresholds were fitted without it too. model.pt is one more model, made in the same "
        "way from all the folds: the metrics estimate how it will do, and the settings below are its own.",
    ]
    results = Results.of(
        context,
        evaluations,
        np.empty(0),
        notes,
        final.warnings,
        config.by,
        redirect=without_the_final_model,
        left_out=left_out,
    )
    results.add(_between_folds(context, evaluations, [fold.name for fold in done]))
    results.metrics |= {"test/seen_images": sum(fold.seen for fold in done), "run/folds": len(done)}
    results.folds = folds[is_scored]
    warnings = results.sections[-1].warnings
    warnings += _new_warnings(done, warnings)
    if left_out:
        warnings.append(
            f"{left_out:,} images were left out of the metrics: their patients have an image that is identical to one "
            "that their fold's model learnt from."
        )
    if seen := results.metrics["test/seen_images"]:
        warnings.append(f"{seen:,} images are identical to ones in another fold, so the metrics flatter the model.")
    return results


def _new_warnings(folds: list[Fold], known: list[str]) -> list[str]:
    """The folds' warnings that differ from the `known` ones by more than their numbers, each given once."""

    def kind(text: str) -> str:
        return re.sub(r"\d[\d.,]*", "", text)

    found: dict[str, list[tuple[str, str]]] = {}
    for fold in folds:
        for text in fold.warnings:
            if kind(text) not in map(kind, known):
                found.setdefault(kind(text), []).append((fold.name, text))
    return [
        f"Fold {name}: {text}" + (f" Likewise in fold {listing([each for each, _ in others])}." if others else "")
        for (name, text), *others in found.values()
    ]


def _between_folds(context: EvaluationContext, evaluations: list[Evaluation], names: list[str]) -> ReportSection:
    """The report's table by fold: `folds/<fold>/<key>`, and `folds/sd/<key>` for the standard deviation."""
    found = ReportSection("Between folds")
    found.notes.append(
        "Each fold is small, so its metrics vary more than the pooled ones are uncertain. The folds' models share most "
        "of their training patients, so this spread is no confidence interval."
    )
    assert context.images.columns is not None
    by_key: dict[str, list[tuple[str, Metric]]] = {}
    for name in names:
        fold = replace(context.select(context.images.columns["fold"].to_numpy() == name), resamples=0)
        for key, (title, metric) in main_metrics(fold, evaluations).items():
            found.add(f"folds/{name}/{key}", metric, title, f"Fold {name}")
            by_key.setdefault(key, []).append((title, metric))
    for key, metrics in by_key.items():
        values, (title, first) = [metric.value for _, metric in metrics if metric.value is not None], metrics[0]
        deviation = Metric(None, reason="it is undefined in some folds")
        if len(values) == len(names):
            deviation = Metric(float(np.std(values, ddof=1)), format=first.format)
        found.add(f"folds/sd/{key}", deviation, title, "Standard deviation")
    return found
