"""`uq-eval`: testing a saved model on its own test split or on other data, or a table of anyone's predictions."""

from pathlib import Path
from typing import Annotated, Any, cast

import numpy as np
from pydantic import Field

from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.files import Outputs, model_name, stamp
from uq_lightning.core.hardware import choose_device, choose_workers
from uq_lightning.core.runtime import rank_and_world
from uq_lightning.core.settings import describe, is_storable, rebuild, settings
from uq_lightning.data.catalogue import Source
from uq_lightning.data.image_set import ImageSet
from uq_lightning.evaluations.enrolment import patient_flow
from uq_lightning.evaluations.questions import OF_A_RECORD
from uq_lightning.evaluations.recording import need_images, trial_of_record
from uq_lightning.evaluations.subgroups import groups_of
from uq_lightning.evaluations.trial import Evaluation, Trial
from uq_lightning.models.inference import Inference
from uq_lightning.models.model import Model
from uq_lightning.models.patch_cache import cache_patches
from uq_lightning.models.storage import load_for_command, model_file
from uq_lightning.posthoc.screening import require_named_columns, screening_rules
from uq_lightning.report.results import Results
from uq_lightning.report.tables import report_files
from uq_lightning.runs.foreign_tables import ForeignTables, screened_across_folds, with_local_settings
from uq_lightning.runs.unseen_data import Rows, UnseenData, chosen_rows, feature_store, raw_record, read_for


@settings
class EvalConfig(ForeignTables):
    """The instantiated config of `uq-eval`; `conf/eval.yaml` says what each key means."""

    checkpoint: Path | None
    predictions: Path | None
    reference: Path | None
    output_dir: Path
    cache: Path | None
    workers: Annotated[int, Field(ge=0)] | None
    data: Source | None
    rows: Rows
    keep_seen: bool
    repeat: bool
    task: dict[str, Any]
    by: str | tuple[str, ...]
    evaluations: dict[str, Evaluation | None]
    inference: Inference
    trainer: dict[str, Any]

    def run(self) -> Results:
        """Every process of the job runs this."""
        if (self.checkpoint is None) == (self.predictions is None):
            raise InputError("Give either a model, as checkpoint=RUN, or a table of its output, as predictions=FILE.")
        outputs, results = (
            self._of_model(self.checkpoint) if self.checkpoint else self._of_table(cast(Path, self.predictions))
        )
        if rank_and_world()[0] == 0:
            with outputs.writing() as draft:
                results.write(draft)
            if results.pictures:
                results.pictures.discard()
        return results

    def _outputs(self, file: Path, model: Model, images: ImageSet, evaluations: list[Evaluation]) -> Outputs:
        named = [describe(each) if is_storable(each) else type(each).__name__ for each in evaluations]
        columns = None if images.columns is None else images.columns.astype(str).to_numpy()
        rule = self.screening if isinstance(self.screening, dict) else describe(self.screening)
        return Outputs(
            self.output_dir,
            report_files(self.output_dir, model.posthoc),
            model=[file, self.reference],
            settings=[named, self.by, self.inference, self.classes, self.score_columns, rule],
            data=[images.ids, images.labels, images.groups, columns],
        )

    def _of_table(self, path: Path) -> tuple[Outputs, Results]:
        if (
            self.data
            or any(each is not None for each in self.task.values())
            or self.keep_seen
            or self.inference != Inference()
        ):
            raise InputError(
                "predictions= is evaluated as it is, so data=, task.*, keep_seen and inference.* would do nothing."
            )
        usual = {type(each).__name__.lower(): each for each in OF_A_RECORD if self.repeat}
        evaluations = [evaluation for evaluation in (usual | self.evaluations).values() if evaluation]
        if needy := [type(each).__name__ for each in evaluations if need_images([each])]:
            raise InputError(f"{listing(needy)} needs a model and its images, and predictions= has neither.")
        if self.reference and (self.rule is None or self.rule.threshold is not None):
            raise InputError("reference= sets the threshold of screening=sensitivity, and would do nothing here.")
        catalogue, record = self.read(path)
        catalogue, stages = chosen_rows(catalogue, self.rows)
        record, notes = record.select(catalogue.rows.index.to_numpy()), list(catalogue.notes)
        warnings, rule = list(catalogue.warnings), None
        if self.rule and (self.reference or self.rule.threshold is not None):
            rule = self.rule_set_on(self.read(self.reference)[1] if self.reference else record, record)
            record = rule.apply(record)
            notes += [f"The threshold was set on {self.reference}."] if self.reference else []
        elif self.rule:
            rule, record = self.rule_set_on(record, record), screened_across_folds(self, record)
            warnings.append(
                "No threshold was given, so each tenth of these patients was decided by one that was set on the "
                "others. That shows what a local threshold would reach. To validate one that is in use, give "
                "screening.threshold=, or the table that it was set on as reference=."
            )
        trial = trial_of_record(record)
        trial.model.posthoc = (rule,) if rule else ()
        trial.model.require_suitable(evaluations)
        outputs = self._outputs(path, trial.model, trial.images, evaluations)
        notes.insert(0, f"The probabilities are those of {path}.")
        results = Results.of(trial, evaluations, np.empty(0), notes, warnings, self.by)
        results.add(patient_flow(stages))
        return outputs, results

    def _of_model(self, checkpoint: Path) -> tuple[Outputs, Results]:
        self.refuse_with_a_model("predictions=", "A label file's is data.label_column.")
        if self.reference:
            raise InputError("A model has its own rule, so reference= would do nothing.")
        device = choose_device(self.trainer["accelerator"])
        model = load_for_command(checkpoint).to(device).accelerated(self.inference)
        with_local_settings(model, self.screening)
        repeated = {name: rebuild(plain) for name, plain in model.provenance.evaluations.items() if self.repeat}
        evaluations = [evaluation for evaluation in (repeated | self.evaluations).values() if evaluation]
        model.require_suitable(evaluations)
        catalogue, workers = read_for(model, self.data, self.task), choose_workers(self.workers, device)
        data = UnseenData.of(catalogue, model, self.rows, self.cache, workers, keep_seen=self.keep_seen)
        images, prints = data.surveyed.images, data.surveyed.fingerprints
        require_columns(model, images, self.screening, self.by)
        outputs = self._outputs(model_file(checkpoint), model, images, evaluations)
        outputs.depend_on(images=prints)
        pictures = outputs.staging(images.ids, model.task.folders(model.posthoc))
        store = feature_store(model, self.cache, self.inference)
        cache_patches(model, self.cache, prints, self.inference)
        trial = Trial(model, images, known=model.apply_steps(raw_record(model, data.surveyed, store, pictures)))
        results = Results.of(trial, evaluations, prints, data.notes, data.warnings, self.by, left_out=data.seen_images)
        results.add(patient_flow(data.stages))
        results.stamp, results.pictures = stamp(model_name(model_file(checkpoint))), pictures
        return outputs, results


def require_columns(model: Model, images: ImageSet, screening: Any, by: str | tuple[str, ...]) -> None:
    """Refuse a column that is named and absent, before any image is predicted."""
    for name in [by] if isinstance(by, str) else by:
        groups_of(images.columns, name)
    require_named_columns(images, screening)
    for rule in screening_rules(model.posthoc):
        rule.examinations(images)
