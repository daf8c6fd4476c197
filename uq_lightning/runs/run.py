"""Train, calibrate and test one model: `prepare`, `fit`, `test`. Every process of a distributed job runs all three."""

import logging
from dataclasses import dataclass, replace

from uq_lightning.core.files import model_name, stamp
from uq_lightning.core.record import Record
from uq_lightning.core.runtime import rank_and_world, reseed
from uq_lightning.data.datasets import require_as_files
from uq_lightning.evaluations.context import EvaluationContext
from uq_lightning.evaluations.section import ReportSection
from uq_lightning.models.feature_store import detach_caches
from uq_lightning.models.head_fitting import LeftOut
from uq_lightning.models.inference import Inference
from uq_lightning.models.model import Model
from uq_lightning.models.refit import Refit
from uq_lightning.report.results import Results
from uq_lightning.report.tables import write_csv, write_reference
from uq_lightning.runs.calibration import fit_posthoc, leak_warnings, prepare_predictor
from uq_lightning.runs.config import RunConfig
from uq_lightning.runs.dry_run import dry_run
from uq_lightning.runs.initial_model import make_method
from uq_lightning.runs.inputs import Inputs, read_inputs
from uq_lightning.runs.prepared import PreparedRun
from uq_lightning.runs.probe_fitting import fit_probe, prepare_patch_head
from uq_lightning.runs.probing import ProbeSettings, raw_record
from uq_lightning.runs.run_folder import RunFolder
from uq_lightning.storage.saving import save_in_run
from uq_lightning.training.loggers import log_results, logging_run
from uq_lightning.training.train import TrainingSummary, run_metrics, train

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fitted:
    """A finished model, its predictions of the held-out splits, and what the report says of how it was made."""

    model: Model
    held_out: dict[str, Record]
    training: TrainingSummary
    notes: list[str]
    warnings: list[str]


def run_once(config: RunConfig, folder: RunFolder, began: float) -> Results:
    """A run with one test split. `cross_validation.py` takes the same steps for each fold."""
    run = prepare(config, read_inputs(config, folder, began), folder)
    run.splits.log_notes()
    with run.claim_folder() as run_id, logging_run(config.logger, run_id, folder.config):
        fitted = fit(run)
        results = test(run, fitted)
        write_results(run, fitted, results)
    return results


def prepare(config: RunConfig, inputs: Inputs, folder: RunFolder) -> PreparedRun:
    """Make the model, split the data, and refuse whatever would fail once training has been paid for."""
    model = inputs.fresh_model()
    steps = config.steps_for(model)
    reseed(config.device, config.seed)
    method, module = make_method(config, model)
    features = inputs.features if isinstance(method, ProbeSettings) and method.has_closed_form else None
    run = PreparedRun(config, inputs, folder, method, module, features, steps)
    run.model.grouping = inputs.catalogue.grouping or model.grouping
    dry_run(run)
    _ = run.held_out  # it may refuse
    if not any(inputs.folder.path.rglob("*.ckpt")):  # a run that has begun may finish
        require_as_files(inputs.surveyed.images)
    run.model.provenance = run.provenance()
    return run


def fit(run: PreparedRun) -> Fitted:
    """Train or resume, and then fit the predictor's statistics and the post-hoc steps."""
    config = run.config
    training, left_out = _fit_weights(run)
    model = run.with_predictor().to(config.device).eval()
    detach_caches(model)
    predictor_notes = prepare_predictor(run, model)
    if not run.cached_features:
        model = model.accelerated(config.inference)
    run.cache_patches(model, config.inference)
    held_out = fit_posthoc(run, model, left_out)
    notes = [*run.splits.notes, *predictor_notes, *config.checkpoint_notes, *training.notes, config.hardware_note]
    return Fitted(model, held_out, training, notes, [*run.splits.warnings, *leak_warnings(model, run.splits)])


def test(run: PreparedRun, fitted: Fitted) -> Results:
    """Run the evaluations on the test split."""
    return Results.of(
        predict_test(run, fitted.model),
        run.config.chosen_evaluations.values(),
        run.splits["test"].fingerprints,
        [*fitted.notes, "Nothing was fitted or selected on the test split."],
        fitted.warnings,
        run.config.by,
        left_out=run.splits.left_out,
    )


def predict_test(run: PreparedRun, model: Model) -> EvaluationContext:
    log.info("Testing in %s.", model.deployment.precision)
    record = model.apply_steps(raw_record(model, run.splits["test"], run.cached_features, run.staging))
    return EvaluationContext(model, run.splits.images["test"], known=record, shared=True)


def write_results(run: PreparedRun, fitted: Fitted, results: Results) -> None:
    """Write the model, the predictions and the report, all or none."""
    results.sections.insert(-1, fitted.training.section)
    results.metrics |= fitted.training.metrics
    results.pictures = run.staging
    if rank_and_world()[0] == 0:
        with run.folder.outputs(run.steps, images=run.splits.digest).writing() as draft:
            save_in_run(fitted.model, draft)
            for name, record in fitted.held_out.items():
                write_csv(fitted.model.table(record), draft / f"{name}_predictions.csv")
            write_reference(fitted.model, fitted.held_out["calibration"], draft)
            log_results(run.config.logger, results, draft)
            results.stamp = stamp(model_name(draft / "model.pt"))
            results.write(draft, is_of_training=True)
        run.staging.discard()


def _fit_weights(run: PreparedRun) -> tuple[TrainingSummary, LeftOut | None]:
    """Train or fit the weights in place. A probe also gives its leave-one-patient-out training predictions."""
    if isinstance(run.method, Refit):
        return TrainingSummary(run_metrics(), ReportSection("Training", warnings=run.method.warnings)), None
    if isinstance(run.method, ProbeSettings) and not run.method.has_closed_form:
        assert run.module
        if not run.method.blocks:
            run.cache_patches(run.model.to(run.config.device), Inference())
        prepare_patch_head(
            run.model.to(run.config.device), run.splits.images["train"], is_new=not run.config.checkpoint_files
        )
        return train(run.trainer, run.module, run.data_module()), None
    if isinstance(run.method, ProbeSettings):
        assert run.features
        summary, left_out = fit_probe(run.model, run.method.penalty, run.features, run.splits["train"])
        if run.module:  # its last blocks go on from that head
            finetuning = train(run.trainer, run.module, run.data_module())
            summary = replace(finetuning, notes=[*summary.notes, *finetuning.notes])
        return replace(summary, metrics=summary.metrics | {"run/penalty": left_out.penalty}), left_out
    return train(run.trainer, run.method, run.data_module()), None
