"""One run of `uq-train`, from the data to the report."""

import logging
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Any, cast

import numpy as np
import torch
from pydantic import Field

from uq_lightning.data.catalogue import Catalogue, Source
from uq_lightning.data.classes import Classes
from uq_lightning.data.preprocessing import Preprocessing
from uq_lightning.data.samplers import Sampler
from uq_lightning.data.splits import Splitting
from uq_lightning.errors import InputError, listing
from uq_lightning.evaluations.trial import Evaluation, Trial
from uq_lightning.flows.architectures import FlowArchitecture
from uq_lightning.hardware import choose_device, choose_precision, choose_workers
from uq_lightning.jobs.learners import ByGradient, Learner, Unchanged
from uq_lightning.jobs.run_folder import RunFolder
from uq_lightning.jobs.splits import Splits
from uq_lightning.jobs.starting import Start
from uq_lightning.models.base import Model, digest
from uq_lightning.models.classifier import Classifier, Wrapper
from uq_lightning.models.ensembles import model_files
from uq_lightning.models.inference import Inference
from uq_lightning.models.refit import Refit
from uq_lightning.models.storage import require_storable, save
from uq_lightning.nn.architectures import Architecture
from uq_lightning.posthoc.step import Step
from uq_lightning.report.results import Results
from uq_lightning.runtime import rank_and_world, reseed
from uq_lightning.settings import Seed, describe, is_storable, settings
from uq_lightning.training.checkpoints import Monitor
from uq_lightning.training.fitting import Callback, Fitting
from uq_lightning.training.loggers import Logger, log_results, logging_run

log = logging.getLogger(__name__)


@settings
class Job:
    """The instantiated config of `uq-train`; `conf/train.yaml` says what each key means."""

    seed: Seed
    output_dir: Path
    checkpoint: Path | tuple[Path, ...] | None
    cache: Path | None
    workers: Annotated[int, Field(ge=0)] | None
    data: Source | None
    split: Splitting
    classes: Classes
    preprocessing: Preprocessing | None
    network: Architecture | FlowArchitecture | None
    sampler: Sampler
    model: partial
    monitor: Monitor
    predictor: Wrapper | None
    posthoc: tuple[Step | None, ...]
    callbacks: dict[str, Callback | None]
    evaluations: dict[str, Evaluation | None]
    inference: Inference
    trainer: dict[str, Any]
    logger: Logger | None

    @cached_property
    def start(self) -> Start:
        files = model_files([self.checkpoint] if isinstance(self.checkpoint, Path) else self.checkpoint or ())
        return Start(files, self.network, self.classes, self.preprocessing)

    @cached_property
    def device(self) -> torch.device:
        return choose_device(self.trainer["accelerator"])

    def run(self, folder: RunFolder) -> Results:
        """Train or resume, fit the post-hoc steps, test, and write the folder. Every process of the job runs this."""
        if not (self.data or self.start.files):
            raise InputError("Name a trained model with checkpoint=RUN/model.pt, or the images with data=folder.")
        catalogue = self.data.read() if self.data else self.start.earlier.provenance.catalogue()
        learner = self._learner(catalogue, folder)
        splits = Splits.of(catalogue, self.split, learner.model, self.cache, choose_workers(self.workers, self.device))
        learner.rehearse(splits)
        steps = self._steps(splits)
        for note in splits.notes:
            log.info(note)
        for warning in splits.warnings:
            log.warning("Warning: %s", warning)

        rank, processes = rank_and_world()
        precision = choose_precision(self.trainer["precision"], self.device)
        hardware = {"device": self.device.type, "processes": processes, "precision": precision}
        claim = folder.claimed(hardware) if rank == 0 else nullcontext("")
        with claim as run_id, logging_run(self.logger, run_id, folder.config):
            learning = learner.learn(splits)
            model = self._with_predictor(learner.model).to(self.device).eval()
            results = self._test(model, steps, splits, [*self._origin(), *learning.notes])
            results.sections.insert(-1, learning.section)
            results.metrics |= learning.metrics
            if rank == 0:
                save(results.trial.model, folder.path / "model.pt")
                log_results(self.logger, results, folder.path)
                results.write(folder.path)
        return results

    def _learner(self, catalogue: Catalogue, folder: RunFolder) -> Learner:
        """A new model and its way of learning, once all is checked that can be without reading an image."""
        reseed(self.device, self.seed)
        model = self.start.model(self.model, catalogue)
        if isinstance(model, Classifier) and self.start.files and self.trainer["max_steps"]:
            if len(model.members) > 1:
                raise InputError("An ensemble cannot be trained further. Use model=refit, or name one of its runs.")
            if not self.predictor:  # it may hold statistics of the old weights
                raise InputError("With predictor=own, as in model=refit, trainer.max_steps must be 0.")
        method = self.model(model=model.train(), seed=self.seed)
        steps, finished = tuple(filter(None, self.posthoc)), self._with_predictor(model)
        finished.require_inference(self.inference, steps)
        finished.require_suitable(filter(None, (*steps, *self.evaluations.values())))
        require_storable(finished, steps, self._source())
        if isinstance(method, Refit):
            return Unchanged(method, self.trainer["max_steps"])
        callbacks = [callback for callback in self.callbacks.values() if callback]
        fitting = Fitting(method, self.trainer, self.device, self.monitor, callbacks, self.logger, folder.checkpoint)
        return ByGradient(fitting, self.sampler, self.seed)

    def _with_predictor(self, model: Model[Any]) -> Model[Any]:
        if not isinstance(model, Classifier):
            return model
        own = cast(Classifier, self.start.earlier) if self.start.files else model
        return model.bare(self.predictor or own.wrap)

    def _source(self) -> Source | None:
        return self.data if is_storable(self.data) else None

    def _steps(self, splits: Splits) -> tuple[Step[Any], ...]:
        steps = tuple(step for step in self.posthoc if step)
        if splits.images["val"].labels is not None:
            return steps
        if needy := [type(step).__name__ for step in steps if step.needs_labels]:
            splits.notes.append(f"The images have no labels, so the model goes without {listing(needy)}.")
        return tuple(step for step in steps if not step.needs_labels)

    def _origin(self) -> list[str]:
        files, notes = self.start.files, []
        if files:
            notes.append(f"The network, classes and preprocessing started as those of {listing(files, 32)}.")
        if len(files) > 1:
            notes.append("They form an ensemble. Figures for one pass are those of its first member.")
        return notes

    def _test(self, model: Model[Any], steps: tuple[Step[Any], ...], splits: Splits, notes: list[str]) -> Results:
        evaluations = {name: evaluation for name, evaluation in self.evaluations.items() if evaluation}
        test = splits.images["test"]
        earlier, prints = model.provenance, splits.fingerprints
        trained = np.unique(np.r_[earlier.trained, prints["train"], prints["val"]])
        if self.data:
            earlier = replace(earlier, source=self._source(), splitting=self.split)
        model.provenance = replace(
            earlier,
            test_digest=digest(np.sort(test.ids)),
            evaluations={name: describe(each) for name, each in evaluations.items() if is_storable(each)},
            trained=trained,
            seen=np.unique(np.r_[earlier.seen, trained, prints["calibration"]]),
        )
        model.prepare(splits.images["train"])
        if steps:
            log.info("Fitting calibration and decision rules on held-out images.")
        model = model.accelerated(replace(self.inference, adaptive=False))
        model.refit(steps, splits.images)
        model = model.accelerated(self.inference) if self.inference.adaptive else model
        log.info("Testing.")
        notes = [*splits.notes, *notes, "Nothing was fitted or selected on the test split."]
        results = Results.of(Trial(model, test), evaluations.values(), prints["test"], notes, splits.warnings)
        if steps and (shared := np.isin(prints["calibration"], trained).sum()):
            results.sections[-1].warnings.append(
                f"{shared:,} of the {len(prints['calibration']):,} calibration images are identical to ones that "
                "trained or selected this model, so a referral rate, error bound or set coverage may not hold."
            )
        return results
