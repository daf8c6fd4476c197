"""`uq-adapt`: a model for another site, and a report of its rules beside the old ones."""

import logging
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import yaml
from pydantic import Field

from uq_lightning.core.accounting import account_for
from uq_lightning.core.errors import InputError
from uq_lightning.core.files import Outputs, model_name, stamp, write_text
from uq_lightning.core.hardware import choose_device, choose_workers, hardware_note
from uq_lightning.core.settings import describe, is_storable, rebuild, settings
from uq_lightning.data.catalogue import Catalogue, Source
from uq_lightning.data.splits import require_separate_patients
from uq_lightning.evaluations.context import Evaluation, EvaluationContext
from uq_lightning.evaluations.enrolment import patient_flow
from uq_lightning.evaluations.recording import need_images
from uq_lightning.evaluations.section import ReportSection
from uq_lightning.evaluations.subgroups import main_metrics
from uq_lightning.models.feature_store import cache_patches
from uq_lightning.models.inference import Inference
from uq_lightning.models.model import Model
from uq_lightning.models.provenance import Provenance, column_digest
from uq_lightning.nn.patch_probe import PatchProbe
from uq_lightning.report.paired import Paired
from uq_lightning.report.results import Results, with_required_evaluations
from uq_lightning.report.runs import Run
from uq_lightning.report.tables import patient_files, report_files, write_csv, write_reference
from uq_lightning.runs.adaptation import Adaptation, require_enough_patients
from uq_lightning.runs.eval_config import require_columns
from uq_lightning.runs.foreign_tables import apply_site_settings
from uq_lightning.runs.probing import raw_record
from uq_lightning.runs.splits import Surveyed
from uq_lightning.runs.unseen_data import UnseenData, catalogue_for, feature_store
from uq_lightning.storage.loading import load, model_file
from uq_lightning.storage.saving import save_in_run

log = logging.getLogger(__name__)
_METHOD = (
    "Every patient here helped to fit model.pt. The metrics are cross-fitted: each tenth of the patients was decided "
    "by an adaptation to the others, and the settings below are those of model.pt. Calibration and thresholds share "
    "their patients, so what a rule promises is a close estimate, and no guarantee."
)


@settings
class AdaptConfig:
    """The instantiated config of `uq-adapt`; `conf/adapt.yaml` says what each key means."""

    checkpoint: Path
    data: Source
    site: Annotated[str, Field(min_length=1)]
    output_dir: Path
    cache: Path | None
    workers: Annotated[int, Field(ge=0)] | None
    accelerator: str
    task: dict[str, Any]
    screening: dict[str, Any]
    by: str | tuple[str, ...]

    def run(self, config: dict[str, Any]) -> Results:
        """Adapt the model, and write it with its report. `config` is saved beside it as `config.yaml`."""
        file, device = model_file(self.checkpoint), choose_device(self.accelerator)
        old = load(file, device)
        log.info(hardware_note(device, old.deployment.precision))
        store = feature_store(old, self.cache)
        old = old if store else old.accelerated()
        if not (old.posthoc or store or isinstance(old.network, PatchProbe)):
            raise InputError("This model has no calibration, rule or probe's head that could be adapted.")
        apply_site_settings(old, self.screening)
        catalogue, workers = catalogue_for(old, self.data, self.task), choose_workers(self.workers, device)
        data = self._without_test_split(catalogue, old, workers)
        local, images = data.surveyed, data.surveyed.images
        require_columns(old, images, self.screening, self.by)
        require_enough_patients(old, local)
        outputs = self._outputs(file, old, local)

        cache_patches(old, self.cache, local.fingerprints, Inference())
        raw = raw_record(old, local, store)
        adaptation = Adaptation.of(old, local, raw, store)
        model, fitted_on = adaptation.fitted_on(np.ones(len(images), bool))
        if lacking := [text for step in model.posthoc if step.targets() and (text := step.warning())]:
            raise InputError(f"Too few patients are graded, so no model was written. {' '.join(lacking)}")
        changes_weights = any(
            not ours.equal(theirs) for ours, theirs in zip(model.parameters(), old.parameters(), strict=True)
        )
        evaluations = [rebuild(plain) for plain in old.provenance.evaluations.values()]
        evaluations = with_required_evaluations((each for each in evaluations if not need_images([each])), old)
        notes = [*data.notes, _METHOD, f"The head was {'corrected too' if changes_weights else 'left as it was'}."]
        context = EvaluationContext(model, images, known=adaptation.cross_fitted())
        results = Results.of(
            context, evaluations, np.empty(0), notes, data.warnings, self.by, left_out=data.seen_images
        )
        before = EvaluationContext(old, images, known=old.apply_steps(raw))
        comparison = _before_and_after(results, before, evaluations)
        results.sections.insert(0, comparison)
        results.metrics |= comparison.flat("test/")
        results.add(patient_flow(data.stages))

        model.provenance = self._provenance(old.provenance, local, changes_weights)
        model.grouping = catalogue.grouping or old.grouping
        with outputs.writing() as draft:
            save_in_run(model, draft)
            write_text(draft / "config.yaml", yaml.safe_dump(config, sort_keys=False, allow_unicode=True))
            write_csv(model.table(fitted_on), draft / "calibration_predictions.csv")
            write_reference(model, fitted_on, draft)
            results.stamp = stamp(model_name(draft / "model.pt"))
            results.write(draft, is_of_training=True)
        return results

    def _without_test_split(self, catalogue: Catalogue, model: Model, workers: int) -> UnseenData:
        """The site's data without its test split, which is kept so that `uq-eval` can judge the new model."""
        rows = catalogue.rows
        if "split" not in rows or not (is_test := rows["split"] == "test").any():
            return UnseenData.of(catalogue, model, "all", self.cache, workers, keep_seen=False)
        if is_test.all():
            raise InputError("All of the data is a test split, which is never adapted on. Give some rows another.")
        require_separate_patients(rows)
        rest = replace(catalogue, rows=rows[~is_test])
        data = UnseenData.of(rest, model, "all", self.cache, workers, keep_seen=False)
        chosen = rest.stages[-1]._replace(key="other_splits", cause="in the test split")
        note = account_for("Images to adapt on", rows.index, rest.rows.index, {"in the test split": rows.index})
        stages = [*catalogue.stages, chosen, *data.stages[len(rest.stages) :]]
        return replace(data, notes=[note, *catalogue.notes], stages=stages)

    def _outputs(self, file: Path, model: Model, local: Surveyed) -> Outputs:
        folder, images = self.output_dir, local.images
        names = ["provenance.pt", "model.pt", "config.yaml", "calibration_predictions.csv"]
        names += [*patient_files(folder, model.posthoc, "calibration_"), *report_files(folder, model.posthoc)]
        columns = None if images.columns is None else images.columns.astype(str).to_numpy()
        return Outputs(
            folder,
            names,
            command="uq-adapt",
            model=file,
            settings=[self.site, self.screening, self.by, describe(model.task)],
            data=[local.fingerprints, images.labels, images.groups, columns],
        )

    def _provenance(self, earlier: Provenance, local: Surveyed, changes_weights: bool) -> Provenance:
        learnt = local.fingerprints if changes_weights else np.empty(0, np.int64)
        return replace(
            earlier,
            source=self.data if is_storable(self.data) else None,
            splitting=None,
            test_digest=column_digest(np.empty(0)),
            trained=np.unique(np.r_[earlier.trained, learnt]),
            seen=np.unique(np.r_[earlier.seen, local.fingerprints]),
            count=earlier.count + len(learnt),
            site=self.site,
        )


def _before_and_after(results: Results, before: EvaluationContext, evaluations: list[Evaluation]) -> ReportSection:
    """The report's comparison: `before/<key>` is the old model's metric, and `change/<key>` the paired change."""
    found = ReportSection("Before and after")
    with tempfile.TemporaryDirectory() as name:
        runs = {}
        for group, context in {"before": before, "after": results.context}.items():
            Results(context, [], {}).write_tables(Path(name, group), is_of_training=True)
            runs[group] = [Run(Path(name, group), None, results.metrics)]
        changes = {each.key.removeprefix("test/"): each.metric for each in Paired.of(runs).differences}
    old, new = main_metrics(before, evaluations), main_metrics(results.context, evaluations)
    plain = []
    for key in (key for key in new if key in old):
        title, metric = new[key]
        found.add(f"before/{key}", old[key][1], title, "The old model")
        found.add(key, metric, title, "Adapted")
        if key in changes:
            change = found.add(
                f"change/{key}", replace(changes[key], format="+" + metric.format.lstrip("+")), title, "Change"
            )
            if key.startswith("patient/"):
                plain.append(f"{title.partition(',')[0]} goes from {old[key][1]} to {metric}, by {change.in_full}.")
    found.in_short += [f"By patient, from the old rule to the new: {' '.join(plain)}"] if plain else []
    found.notes.append(
        "Both are judged on the same patients, so a change has a paired 95% interval. It covers the choice of "
        "patients who are judged, and not of those who set the new rule, which the next patients will feel too."
    )
    return found
