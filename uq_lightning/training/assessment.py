"""Testing a saved model, on its own test split or on other data."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

import uq_lightning.evaluations  # noqa: F401 - makes them known to `rebuild`
from uq_lightning.data.catalogue import Catalogue, Source
from uq_lightning.data.image_set import ImageSet
from uq_lightning.data.splits import require_separate_patients
from uq_lightning.errors import InputError, listing
from uq_lightning.evaluations.trial import Evaluation, Trial
from uq_lightning.hardware import choose_device, choose_workers
from uq_lightning.models.inference import Inference
from uq_lightning.models.storage import load
from uq_lightning.report.results import Results
from uq_lightning.runtime import rank_and_world
from uq_lightning.settings import rebuild, settings
from uq_lightning.training.data import read_once


@settings
class Assessment:
    """The instantiated config of `uq-eval`; `conf/eval.yaml` says what each key means."""

    checkpoint: Path
    output_dir: Path
    cache: Path | None
    workers: Annotated[int, Field(ge=0)] | None
    data: Source | None
    rows: Literal["test", "val", "calibration", "train", "all"]
    repeat: bool
    evaluations: dict[str, Evaluation | None]
    inference: Inference
    trainer: dict[str, Any]

    def run(self) -> Results:
        """Every process of the job runs this."""
        device = choose_device(self.trainer["accelerator"])
        model = load(self.checkpoint, device).accelerated(self.inference)
        repeated = {name: rebuild(plain) for name, plain in model.provenance.evaluations.items() if self.repeat}
        evaluations = [evaluation for evaluation in (repeated | self.evaluations).values() if evaluation]
        model.require_suitable(evaluations)
        catalogue = self._given(self.data.read() if self.data else model.provenance.catalogue())
        images = ImageSet.of(catalogue, model.preprocessing, model.classes, self.cache)
        images = replace(images, workers=choose_workers(self.workers, device))
        results = Results.of(Trial(model, images), evaluations, read_once(images), catalogue.notes)
        if rank_and_world()[0] == 0:
            results.write(self.output_dir)
        return results

    def _given(self, catalogue: Catalogue) -> Catalogue:
        rows = catalogue.rows
        if "split" not in rows or self.rows == "all":
            return replace(catalogue, notes=["All of the data's images were used.", *catalogue.notes])
        require_separate_patients(rows)
        chosen = rows[rows["split"] == self.rows]
        if chosen.empty:
            present = listing(sorted(set(rows["split"])))
            raise InputError(f"The data has no {self.rows} rows, only {present}. Choose with rows=val or rows=all.")
        return replace(catalogue, rows=chosen, notes=[f"The data's {self.rows} rows were used.", *catalogue.notes])
