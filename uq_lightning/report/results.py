"""A model's results on a test split, and the files that hold them."""

import json
import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from uq_lightning.core.files import write_text
from uq_lightning.core.runtime import rank_and_world
from uq_lightning.core.staging import Staging
from uq_lightning.evaluations import CertifiedAccuracy, Familiarity, Screening
from uq_lightning.evaluations.acceleration import acceleration, is_accelerated
from uq_lightning.evaluations.context import Evaluation, EvaluationContext, evaluate
from uq_lightning.evaluations.section import ReportSection
from uq_lightning.evaluations.subgroups import groups_of, subgroups
from uq_lightning.evaluations.verdict import verdict
from uq_lightning.models.model import Model
from uq_lightning.models.provenance import are_seen
from uq_lightning.posthoc.screening import screening_rules
from uq_lightning.report.curve_file import write_curves
from uq_lightning.report.page import opening, page
from uq_lightning.report.tables import write_csv


def with_required_evaluations(evaluations: Iterable[Evaluation], model: Model) -> list[Evaluation]:
    """The Evaluations, plus those for any screening rule, familiarity check, radius or acceleration of the model."""
    chosen, screens = list(evaluations), bool(screening_rules(model.posthoc))
    if model.gives_radius and not any(isinstance(each, CertifiedAccuracy) for each in chosen):
        chosen.append(CertifiedAccuracy())
    if screens and not any(isinstance(each, Screening) for each in chosen):
        chosen.insert(0, Screening())
    if model.familiarity and not any(isinstance(each, Familiarity) for each in chosen):
        chosen.insert(1 if screens else len(chosen), Familiarity())
    if is_accelerated(model) and acceleration not in chosen:
        chosen.append(acceleration)
    return chosen


@dataclass
class Results:
    """The sections and metrics of one test, ready to be written.

    Attributes:
        folds: In a cross-validation, the fold that predicted each image.
        stamp: The columns that name the model and the time, for the results of a model file.
        pictures: Any masks that were written as the images were predicted.
    """

    context: EvaluationContext
    sections: list[ReportSection]
    metrics: dict[str, float | None]
    folds: np.ndarray | None = None
    stamp: dict[str, str] = field(default_factory=dict)
    pictures: Staging | None = None

    @classmethod
    def of(
        cls,
        context: EvaluationContext,
        evaluations: Iterable[Evaluation],
        fingerprints: np.ndarray,
        notes: Sequence[str],
        warnings: Sequence[str] = (),
        by: str | Sequence[str] = (),
        redirect: Callable[[Evaluation], Evaluation] = lambda evaluation: evaluation,
        left_out: int = 0,
    ) -> Self:
        """Run the Evaluations, and those that the model requires.

        Args:
            fingerprints: The hashes of the context's images, which tell whether the model has seen them.
            notes: Where the images came from.
            by: Columns, for each value of which the main metrics are given too.
            redirect: Wraps each Evaluation before it runs, as a cross-validation does to keep its final model out.
            left_out: How many images are not in the context because the model has learnt from their patients.
        """
        by = [by] if isinstance(by, str) else by
        for name in by:
            groups_of(context.images.columns, name)  # refuses a wrong one before any image is predicted
        evaluations = with_required_evaluations(evaluations, context.model)
        steps = context.model.posthoc
        method = ReportSection("How these metrics were made", notes=[*notes, *(step.explain() for step in steps)])
        method.warnings += warnings
        unit = "patient" if context.predictions.has_patients else "image"
        method.notes.append(
            f"Ranges in brackets are 95% intervals, whose unit is the {unit}. They cover the choice of test images, "
            "not of training run, nor another camera or site."
        )
        blank = context.predictions.blank if len(fingerprints) == len(context.images) else None
        if seen := int(are_seen(fingerprints, context.model.provenance.seen, blank).sum()):
            method.warnings.append(
                f"{seen:,} of these {len(context.images):,} images are identical to ones that trained, selected or "
                "calibrated this model, so the results flatter it."
            )
        if not context.model.provenance.is_whole:
            method.warnings.append(
                "It is not known whether any of these images trained this model, and would flatter it: that is in the "
                "provenance.pt of the run that trained it, and model.pt was used without it."
            )
        if context.model.provenance.foreign:
            method.warnings.append(
                "The weights were trained elsewhere. If on any of these images, the results flatter them."
            )
        method.warnings += filter(None, (step.warning() for step in steps))
        method.notes += context.predictions.notes  # every process must take part in predicting
        method.warnings += context.predictions.warnings
        sections = [evaluate(redirect(evaluation), context) for evaluation in evaluations]
        sections.append(verdict(context, sections))
        sections += [subgroups(context, evaluations, name) for name in by]
        metrics = {key: value for section in sections for key, value in section.flat("test/").items()}
        metrics |= {f"posthoc/{name}": value for step in steps for name, value in step.fitted().items()}
        metrics |= {
            "test/images": len(context.images),
            "test/seen_images": seen,
            "test/left_out_images": left_out,
            "run/processes": rank_and_world()[1] if context.shared else 1,
        }
        return cls(context, [*sections, method], metrics)

    def add(self, section: ReportSection) -> None:
        """Add a section, before the last one on how the metrics were made."""
        self.sections.insert(-1, section)
        self.metrics |= section.flat("test/")

    def write(self, folder: Path, *, is_of_training: bool = False) -> None:
        """Write the `report_files` into `folder`, which is the draft of an `Outputs`."""
        self.write_tables(folder, is_of_training=is_of_training)
        write_curves(self.sections, folder)
        if self.pictures:
            self.pictures.copy_into(folder)
        write_text(folder / "report.html", page("Model report", self.subject, self.sections))
        write_text(folder / "metrics.json", json.dumps(self.metrics, indent=2, sort_keys=True, allow_nan=False) + "\n")

    def write_tables(self, folder: Path, *, is_of_training: bool = False) -> None:
        """Write the CSV tables. A training run's predictions get no stamp, so one seed always gives the same bytes."""
        model, record, ids = self.context.model, self.context.predictions, self.context.images.ids
        table = model.table(record)
        if self.folds is not None:
            table.insert(table.columns.get_loc("refer") + 1, "fold", self.folds)
        write_csv(table if is_of_training else table.assign(**self.stamp), folder / "predictions.csv")
        if record.screening is not None:
            write_csv(record.patients().assign(**self.stamp), folder / "patients.csv")
        if not is_of_training and (features := model.site_features(record)) is not None:
            write_csv(features, folder / "site_features.csv")
        others = {
            name: list(map(values.get, ids)) for section in self.sections for name, values in section.scores.items()
        }
        if scores := model.scores(record) | others:
            write_csv(pd.DataFrame({"id": ids} | scores), folder / "scores.csv")

    @property
    def subject(self) -> str:
        images = self.context.images
        patients = len(np.unique(images.groups))
        return f"Tested on {len(images):,} images" + (f" of {patients:,} patients." if patients < len(images) else ".")

    def summary(self) -> str:
        """The top of the report, for a terminal."""
        lines = [self.subject, *(textwrap.fill(text, 110) for section in self.sections for text in section.verdicts)]
        lines += (f"Warning: {warning}" for section in self.sections for warning in section.warnings)
        lines += (textwrap.fill(text, 110) for section in self.sections for text in section.in_short)
        for section in opening(self.sections):
            lines += (f"  {title}: {metric.in_full}\n      {detail}" for title, metric, detail in section.headlines)
        return "\n".join(lines)
