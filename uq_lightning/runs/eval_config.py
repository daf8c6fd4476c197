"""`uq-eval`: testing a saved model on its own test split or on other data, or a table of anyone's predictions."""

import logging
from pathlib import Path
from typing import Annotated, Any, cast

from pydantic import Field

from uq_lightning.core.errors import InputError
from uq_lightning.core.files import Outputs, model_name, stamp
from uq_lightning.core.hardware import choose_device, choose_workers, hardware_note
from uq_lightning.core.runtime import rank_and_world
from uq_lightning.core.settings import rebuild, settings
from uq_lightning.data.catalogue import Source
from uq_lightning.data.image_set import ImageSet
from uq_lightning.evaluations.by_task import OF_A_RECORD
from uq_lightning.evaluations.context import Evaluation, EvaluationContext
from uq_lightning.evaluations.enrolment import patient_flow
from uq_lightning.evaluations.subgroups import groups_of
from uq_lightning.models.abilities import picture_folders
from uq_lightning.models.feature_store import cache_patches
from uq_lightning.models.inference import Inference
from uq_lightning.models.model import Model
from uq_lightning.models.suitability import require_suitable
from uq_lightning.posthoc.screening import require_named_columns, screening_rules
from uq_lightning.report.results import Results
from uq_lightning.runs.foreign_tables import apply_site_settings
from uq_lightning.runs.probing import raw_record
from uq_lightning.runs.table_evaluation import TableEvaluation
from uq_lightning.runs.unseen_data import UnseenData, catalogue_for, feature_store
from uq_lightning.storage.loading import load_for_command, model_file

log = logging.getLogger(__name__)


@settings
class EvalConfig(TableEvaluation):
    """The instantiated config of `uq-eval`; `conf/eval.yaml` says what each key means."""

    checkpoint: Path | None
    predictions: Path | None
    output_dir: Path
    cache: Path | None
    workers: Annotated[int, Field(ge=0)] | None
    data: Source | None
    keep_seen: bool
    repeat: bool
    task: dict[str, Any]
    by: str | tuple[str, ...]
    evaluations: dict[str, Evaluation | None]
    inference: Inference
    trainer: dict[str, Any]

    def run(self) -> Results:
        """Evaluate the model or the table, and write the report. Every process of the job runs this."""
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
        return self.of_table(path, self.output_dir, list(filter(None, (usual | self.evaluations).values())), self.by)

    def _of_model(self, checkpoint: Path) -> tuple[Outputs, Results]:
        if idle := [*self.reading, *["skip_unscored"] * self.skip_unscored]:
            raise InputError(
                f"{idle[0]} is for predictions=. A model has its own classes, and a label file's settings begin with "
                "data., as data.label_column does."
            )
        if self.reference:
            raise InputError("A model has its own rule, so reference= would do nothing.")
        device = choose_device(self.trainer["accelerator"])
        model = load_for_command(checkpoint).to(device).accelerated(self.inference)
        log.info(hardware_note(device, model.deployment.precision))
        apply_site_settings(model, self.screening)
        repeated = {name: rebuild(plain) for name, plain in model.provenance.evaluations.items() if self.repeat}
        evaluations = [evaluation for evaluation in (repeated | self.evaluations).values() if evaluation]
        require_suitable(model, evaluations)
        catalogue, workers = catalogue_for(model, self.data, self.task), choose_workers(self.workers, device)
        data = UnseenData.of(catalogue, model, self.rows, self.cache, workers, keep_seen=self.keep_seen)
        images, prints = data.surveyed.images, data.surveyed.fingerprints
        require_columns(model, images, cast(dict[str, Any], self.screening), self.by)
        outputs = self.outputs(
            self.output_dir, model_file(checkpoint), model, images, evaluations, self.by, self.inference
        )
        outputs.depend_on(images=prints)
        pictures = outputs.staging(images.ids, picture_folders(model.task, model.posthoc))
        store = feature_store(model, self.cache, self.inference)
        cache_patches(model, self.cache, prints, self.inference)
        context = EvaluationContext(
            model, images, known=model.apply_steps(raw_record(model, data.surveyed, store, pictures)), shared=True
        )
        results = Results.of(
            context, evaluations, prints, data.notes, data.warnings, self.by, left_out=data.seen_images
        )
        results.add(patient_flow(data.stages))
        results.stamp, results.pictures = stamp(model_name(model_file(checkpoint))), pictures
        return outputs, results


def require_columns(model: Model, images: ImageSet, screening: dict[str, Any], by: str | tuple[str, ...]) -> None:
    """Refuse a column that is named and absent, before any image is predicted."""
    for name in [by] if isinstance(by, str) else by:
        groups_of(images.columns, name)
    require_named_columns(images, screening)
    for rule in screening_rules(model.posthoc):
        rule.examinations(images)
