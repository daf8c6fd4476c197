"""`uq-eval`: testing a saved model on its own test split or on other data, or a table of anyone's predictions."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, cast

import numpy as np
from pydantic import Field

from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.files import Outputs
from uq_lightning.core.hardware import choose_device, choose_workers
from uq_lightning.core.runtime import rank_and_world
from uq_lightning.core.settings import describe, is_storable, rebuild, settings
from uq_lightning.data.catalogue import Catalogue, Source
from uq_lightning.data.classes import Classes
from uq_lightning.data.image_set import ImageSet
from uq_lightning.data.splits import require_separate_patients
from uq_lightning.evaluations.questions import OF_A_RECORD
from uq_lightning.evaluations.recording import need_images, trial_of_record
from uq_lightning.evaluations.trial import Evaluation, Trial
from uq_lightning.models.inference import Inference
from uq_lightning.models.model import Model
from uq_lightning.models.seen import unseen
from uq_lightning.models.storage import load_for_command, model_file
from uq_lightning.report.results import Results
from uq_lightning.report.tables import report_files
from uq_lightning.runs.splits import Surveyed
from uq_lightning.tasks.multiclass.prediction_file import read_predictions


@settings
class EvalConfig:
    """The instantiated config of `uq-eval`; `conf/eval.yaml` says what each key means."""

    checkpoint: Path | None
    predictions: Path | None
    label_column: str | None
    classes: Classes
    output_dir: Path
    cache: Path | None
    workers: Annotated[int, Field(ge=0)] | None
    data: Source | None
    rows: Literal["test", "val", "calibration", "train", "all"]
    keep_seen: bool
    repeat: bool
    task: dict[str, str | None]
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
        return results

    def _outputs(self, file: Path, model: Model, images: ImageSet, evaluations: list[Evaluation]) -> Outputs:
        named = [describe(each) if is_storable(each) else type(each).__name__ for each in evaluations]
        columns = None if images.columns is None else images.columns.astype(str).to_numpy()
        return Outputs(
            self.output_dir,
            report_files(self.output_dir, model.posthoc),
            model=file,
            settings=[named, self.by, self.inference, self.classes],
            data=[images.ids, images.labels, images.groups, columns],
        )

    @property
    def _reading(self) -> dict[str, str]:
        return {name: value for name, value in self.task.items() if value is not None}

    def _of_table(self, path: Path) -> tuple[Outputs, Results]:
        if self.data or self._reading or self.keep_seen or self.inference != Inference():
            raise InputError(
                "predictions= is evaluated as it is, so data=, task.*, keep_seen and inference.* would do nothing."
            )
        usual = {type(each).__name__.lower(): each for each in OF_A_RECORD if self.repeat}
        evaluations = [evaluation for evaluation in (usual | self.evaluations).values() if evaluation]
        if needy := [type(each).__name__ for each in evaluations if need_images([each])]:
            raise InputError(f"{listing(needy)} needs a model and its images, and predictions= has neither.")
        catalogue, record = read_predictions(path, self.classes, self.label_column)
        catalogue = self._given(catalogue)
        trial = trial_of_record(record.select(catalogue.rows.index.to_numpy()))
        trial.model.require_suitable(evaluations)
        outputs = self._outputs(path, trial.model, trial.images, evaluations)
        return outputs, Results.of(
            trial,
            evaluations,
            np.empty(0),
            [f"The probabilities are those of {path}.", *catalogue.notes],
            catalogue.warnings,
            self.by,
        )

    def _of_model(self, checkpoint: Path) -> tuple[Outputs, Results]:
        if self.label_column is not None:
            raise InputError("label_column is for predictions=. A label file's is data.label_column.")
        if self.classes != Classes():
            raise InputError("A model has its own classes. The classes settings are for predictions=.")
        device = choose_device(self.trainer["accelerator"])
        model = load_for_command(checkpoint).to(device).accelerated(self.inference)
        repeated = {name: rebuild(plain) for name, plain in model.provenance.evaluations.items() if self.repeat}
        evaluations = [evaluation for evaluation in (repeated | self.evaluations).values() if evaluation]
        model.require_suitable(evaluations)
        task = model.task
        if idle := [f"task.{name}" for name in self._reading if not (self.data and hasattr(task, name))]:
            raise InputError(f"{listing(idle)} would do nothing: it is for the data= of a model that has that setting.")
        if self.data:
            reader = rebuild(describe(task) | self._reading) if self._reading else task
            catalogue = reader.read(self.data.grouped_as(model.grouping))
            catalogue = model.provenance.found_again(catalogue) or catalogue
        else:
            catalogue = model.provenance.catalogue(task)
        catalogue = self._given(catalogue)
        surveyed = Surveyed.of(catalogue, model, self.cache, choose_workers(self.workers, device))
        images, prints, warnings = surveyed.images, surveyed.fingerprints, list(catalogue.warnings)
        if not self.keep_seen and self.rows in ("test", "all"):  # one who names another split means its images
            is_unseen, leak = unseen(prints, images.groups, model.provenance.seen, blank=surveyed.blank)
            if leak:
                images, prints, warnings = images.subset(is_unseen), prints[is_unseen], [leak, *warnings]
        outputs = self._outputs(model_file(checkpoint), model, images, evaluations)
        outputs.depend_on(images=prints)
        left_out = len(surveyed.images) - len(images)
        return outputs, Results.of(
            Trial(model, images), evaluations, prints, catalogue.notes, warnings, self.by, left_out=left_out
        )

    def _given(self, catalogue: Catalogue) -> Catalogue:
        rows = catalogue.rows
        if "split" not in rows and self.rows not in ("test", "all"):
            raise InputError(f"The data has no splits, so rows={self.rows} would do nothing.")
        if "split" not in rows or self.rows == "all":
            return replace(catalogue, notes=["All of the data's images were used.", *catalogue.notes])
        require_separate_patients(rows)
        chosen = rows[rows["split"] == self.rows]
        if chosen.empty:
            present = listing(sorted(set(rows["split"])))
            raise InputError(f"The data has no {self.rows} rows, only {present}. Choose with rows=val or rows=all.")
        return replace(catalogue, rows=chosen, notes=[f"The data's {self.rows} rows were used.", *catalogue.notes])
