"""The labelled images that a saved model is validated or adapted on, and the flow of patients that led to them."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.settings import describe, rebuild
from uq_lightning.data.catalogue import Catalogue, Source, Stage, read_catalogue
from uq_lightning.data.label_map import with_answers
from uq_lightning.data.splits import patients, require_separate_patients
from uq_lightning.models.feature_store import FeatureStore
from uq_lightning.models.inference import Inference
from uq_lightning.models.model import Model
from uq_lightning.models.provenance import unseen_mask
from uq_lightning.posthoc.screening import screening_rules
from uq_lightning.runs.probing import is_plain_probe
from uq_lightning.runs.splits import Surveyed

Rows = Literal["test", "val", "calibration", "train", "all"]


@dataclass(frozen=True)
class UnseenData:
    """Labelled images that a model has not learnt from. `stages` are the patient flow that led to them."""

    surveyed: Surveyed
    notes: list[str]
    warnings: list[str]
    stages: list[Stage]

    @classmethod
    def of(
        cls, catalogue: Catalogue, model: Model, rows: Rows, cache: Path | None, workers: int, *, keep_seen: bool
    ) -> Self:
        """The catalogue's `rows`, less the patients who have an image that the model has learnt from."""
        if model.classes and screening_rules(model.posthoc):
            catalogue = with_answers(catalogue, model.classes)
        catalogue, stages = chosen_rows(catalogue, rows)
        surveyed, warnings = Surveyed.of(catalogue, model, cache, workers), list(catalogue.warnings)
        if not keep_seen and rows in ("test", "all"):  # one who names another split means its images
            images, seen = surveyed.images, model.provenance.seen
            is_unseen, leak = unseen_mask(surveyed.fingerprints, images.groups, seen, blank=surveyed.blank)
            if leak:
                surveyed, warnings = surveyed.subset(is_unseen), [leak, *warnings]
                left = len(surveyed.images), len(np.unique(surveyed.images.groups))
                stages.append(Stage("seen", "the model has learnt from them", *left))
        return cls(surveyed, catalogue.notes, warnings, stages)

    @property
    def seen_images(self) -> int:
        """How many images were left out because the model has learnt from their patients."""
        return self.stages[-2].images - self.stages[-1].images if self.stages[-1].key == "seen" else 0


def catalogue_for(model: Model, source: Source | None, reading: dict[str, Any]) -> Catalogue:
    """Read the source, or without one the model's own data. `reading` overrides the task's label settings."""
    task, changes = model.task, {name: value for name, value in reading.items() if value is not None}
    if idle := [f"task.{name}" for name in changes if not (source and hasattr(task, name))]:
        raise InputError(f"{listing(idle)} would do nothing: it is for the data= of a model that has that setting.")
    if source is None:
        return model.provenance.catalogue(task)
    catalogue = read_catalogue(
        rebuild(describe(task) | changes) if changes else task, source.grouped_as(model.grouping)
    )
    return model.provenance.found_again(catalogue) or catalogue


def chosen_rows(catalogue: Catalogue, wanted: Rows) -> tuple[Catalogue, list[Stage]]:
    """One split of a catalogue, or all of it, and the stages from everyone in its source to that."""
    rows, stages = catalogue.rows, catalogue.stages
    if "split" not in rows and wanted not in ("test", "all"):
        raise InputError(f"The data has no splits, so rows={wanted} would do nothing.")
    if "split" not in rows or wanted == "all":
        return replace(catalogue, notes=["All of the data's images were used.", *catalogue.notes]), stages
    require_separate_patients(rows)
    chosen = rows[rows["split"] == wanted]
    if chosen.empty:
        present = listing(sorted(set(rows["split"])))
        raise InputError(f"The data has no {wanted} rows, only {present}. Choose with rows=val or rows=all.")
    stages.append(Stage("other_splits", "in another split", len(chosen), patients(chosen).nunique()))
    return replace(catalogue, rows=chosen, notes=[f"The data's {wanted} rows were used.", *catalogue.notes]), stages


def feature_store(model: Model, cache: Path | None, inference: Inference = Inference()) -> FeatureStore | None:  # noqa: B008
    """A store of a probe's features, if they give its predictions, so that no command computes them twice."""
    return FeatureStore(model.network, cache) if is_plain_probe(model) and inference == Inference() else None  # type: ignore[arg-type]
