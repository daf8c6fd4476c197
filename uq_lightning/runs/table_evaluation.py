"""Testing any model by its table of predictions, for `uq-eval` and `uq-compare`."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.files import Outputs
from uq_lightning.core.settings import describe, is_storable, settings
from uq_lightning.data.image_set import ImageSet
from uq_lightning.evaluations.by_task import Screening
from uq_lightning.evaluations.context import Evaluation, EvaluationContext, evaluate
from uq_lightning.evaluations.enrolment import patient_flow
from uq_lightning.evaluations.recording import context_of_record, need_images
from uq_lightning.evaluations.section import ReportSection
from uq_lightning.models.inference import Inference
from uq_lightning.models.model import Model
from uq_lightning.models.suitability import require_suitable
from uq_lightning.report.results import Results
from uq_lightning.report.tables import report_files
from uq_lightning.runs.foreign_tables import ForeignTables, are_scored, screened, screened_across_folds
from uq_lightning.runs.unseen_data import Rows, chosen_rows
from uq_lightning.tasks.multiclass.prediction_file import IMAGE

log = logging.getLogger(__name__)


@settings
class TableEvaluation(ForeignTables):
    """The settings of `uq-eval predictions=`; `conf/eval.yaml` says what each key means."""

    reference: Path | None
    rows: Rows
    skip_unscored: bool

    def of_table(
        self, path: Path, folder: Path, evaluations: Sequence[Evaluation], by: str | tuple[str, ...] = ()
    ) -> tuple[Outputs, Results]:
        if needy := [type(each).__name__ for each in evaluations if need_images([each])]:
            raise InputError(f"{listing(needy)} needs a model and its images, and predictions= has neither.")
        if self.reference and (self.rule is None or self.rule.threshold is not None):
            raise InputError("reference= sets the threshold of screening=sensitivity, and would do nothing here.")
        if self.skip_unscored and self.rule:
            raise InputError("Patients without a score count against a screening rule, so skip_unscored is refused.")
        catalogue, record = self.read(path, skip_unscored=self.skip_unscored)
        log.info("%s", catalogue.notes[0])
        catalogue, stages = chosen_rows(catalogue, self.rows)
        record, notes = record.select(catalogue.rows.index.to_numpy()), list(catalogue.notes)
        warnings, rule, run = list(catalogue.warnings), None, evaluations
        if len(unscored := record.ids[~are_scored(record)]):
            if not self.rule:
                raise InputError(
                    f"{path} has no score for {len(unscored):,} of {len(record):,} rows: {listing(unscored)}. Under "
                    "screening=sensitivity they count as not screened, and skip_unscored=true leaves them out."
                )
            warnings.append(f"{len(unscored):,} rows have no score, and count only in the metrics of screening.")
            run = [each if isinstance(each, Screening) else _OfScored(each) for each in evaluations]
        if self.rule and (self.reference or self.rule.threshold is not None):
            reference = record
            if self.reference:
                earlier, reference = self.read(self.reference)
                notes.append(f"The threshold was set on {self.reference}. {earlier.notes[0]}")
            rule = self.rule_set_on(reference, record)
            record = screened(rule, record)
        elif self.rule:
            rule, record = self.rule_set_on(record, record), screened_across_folds(self, record)
            warnings.append(
                "No threshold was given, so each tenth of these patients was decided by one that was set on the "
                "others. That shows what a local threshold would reach. To validate one that is in use, give "
                "screening.threshold=, or the table that it was set on as reference=."
            )
        context = context_of_record(record)
        context.model.posthoc = (rule,) if rule else ()
        require_suitable(context.model, evaluations)
        outputs = self.outputs(folder, path, context.model, context.images, evaluations, by)
        notes.insert(0, f"The probabilities are those of {path}.")
        results = Results.of(context, run, np.empty(0), notes, warnings, by)
        results.add(patient_flow(stages))
        return outputs, results

    def outputs(
        self,
        folder: Path,
        file: Path,
        model: Model,
        images: ImageSet,
        evaluations: Sequence[Evaluation],
        by: str | tuple[str, ...],
        inference: Inference = Inference(),  # noqa: B008 - it is frozen
    ) -> Outputs:
        """The report's files, and what they depend on. `file` is the model's, or its table."""
        named = [describe(each) if is_storable(each) else type(each).__name__ for each in evaluations]
        columns = None if images.columns is None else images.columns.drop(columns=IMAGE, errors="ignore")
        rule = self.screening if isinstance(self.screening, dict) or not self.screening else describe(self.screening)
        return Outputs(
            folder,
            report_files(folder, model.posthoc),
            model=[file, self.reference],
            settings=[named, by, inference, self.classes, self.score_columns, rule],
            data=[images.ids, images.labels, images.groups, columns if columns is None else columns.astype(str).values],
        )


@dataclass(frozen=True)
class _OfScored:
    """An Evaluation of the probabilities, on the rows that have them."""

    evaluation: Evaluation
    needs_images = False

    def __call__(self, context: EvaluationContext) -> ReportSection:
        if not (is_scored := are_scored(context.predictions)).any():
            return ReportSection("Without a score")
        return evaluate(self.evaluation, context.select(is_scored))
