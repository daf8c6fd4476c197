"""One training run, from the data to the report."""

import logging
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.loggers import Logger
from pydantic import Field

from uq_lightning.data.catalogue import Source
from uq_lightning.data.classes import Classes
from uq_lightning.data.samplers import Sampler
from uq_lightning.data.splits import Splitting
from uq_lightning.errors import InputError, listing
from uq_lightning.evaluations.trial import Evaluation, Trial
from uq_lightning.hardware import choose_device, choose_workers
from uq_lightning.models.base import Model, digest
from uq_lightning.models.classifier import Wrapper
from uq_lightning.models.ensembles import ensemble, model_files
from uq_lightning.models.inference import Inference
from uq_lightning.models.storage import Kind, load, save
from uq_lightning.posthoc.step import Step
from uq_lightning.report.results import Results
from uq_lightning.runtime import from_first_process, reseed
from uq_lightning.settings import Seed, describe, is_storable, settings
from uq_lightning.training.checkpoints import KeepBest, Monitor, SaveLast
from uq_lightning.training.data import Splits, SplitsModule
from uq_lightning.training.loggers import log_pictures, logging_run, uploaders
from uq_lightning.training.module import TrainingModule
from uq_lightning.training.progress import Progress, training_curves
from uq_lightning.training.run_folder import RunFolder
from uq_lightning.training.trainer import make_trainer
from uq_lightning.training.validate import Validate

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
    preprocessing: Any
    network: Any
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
    def files(self) -> list[Path]:
        return model_files([self.checkpoint] if isinstance(self.checkpoint, Path) else self.checkpoint or ())

    @cached_property
    def _start(self) -> Model[Any]:
        return load(self.files[0]) if len(self.files) == 1 else ensemble(self.files)

    def start(self, kind: type[Kind]) -> Kind:
        """The model that `checkpoint` names; for several files, their ensemble."""
        if not isinstance(self._start, kind):
            raise InputError(f"{self.files[0]} holds a {self._start.kind}, and a {kind.kind} is needed here.")
        return self._start

    def run(self, folder: RunFolder) -> Results:
        """Train or resume, fit the post-hoc steps, test, and write the folder. Every process of the job runs this."""
        device = choose_device(self.trainer["accelerator"])
        reseed(device, self.seed)
        if not (self.data or self.files):
            raise InputError("Name a trained model with checkpoint=RUN/model.pt, or the images with data=folder.")
        catalogue = self.data.read() if self.data else self._start.provenance.catalogue()
        model = self.model.func.initial_model(self, catalogue)  # type: ignore[attr-defined]
        module = self.model(model=model.train(), seed=self.seed)
        module.finished_model(self).require_inference(self.inference, tuple(filter(None, self.posthoc)))
        model.require_suitable(filter(None, (*self.posthoc, *self.evaluations.values())))
        callbacks = [callback for callback in self.callbacks.values() if callback]
        best, progress = KeepBest(self.monitor), Progress(self.monitor.metric)
        callbacks += [best, progress, SaveLast(folder.checkpoint)]
        trainer = make_trainer(self.trainer, model, device, callbacks, self.logger, folder.path)
        splits = Splits.of(catalogue, self.split, model, self.cache, choose_workers(self.workers, device))
        data = SplitsModule(splits, self.sampler, self.seed)
        module.check(data.first_batch(), trainer.max_steps)
        self._rehearse(module.to(device), Trial(model, splits.images["val"].sample(2), resamples=0))
        steps = self._steps(splits)
        for note in splits.notes:
            log.info(note)

        hardware = {"device": device.type, "processes": trainer.world_size, "precision": trainer.precision}
        claim = folder.claimed(hardware) if trainer.is_global_zero else nullcontext("")
        with claim as run_id, logging_run(trainer, run_id, folder.config):
            resumed = from_first_process(lambda: folder.checkpoint if folder.checkpoint.exists() else None)
            if resumed:
                log.info("Resuming at step %d", trainer.strategy.checkpoint_io.load_checkpoint(resumed)["global_step"])
            if trainer.max_steps:
                trainer.fit(module, datamodule=data, ckpt_path=resumed, weights_only=True)
            if best.best["weights"]:
                model.network.load_state_dict(best.best["weights"])
            model = module.finished_model(self).to(device).eval()
            results = self._test(model, steps, splits, self._selection(best))
            curves = training_curves(module.history, self.monitor.metric)
            curves.warnings += module.concerns(best.best["figures"])
            results.sections.insert(-1, curves)
            results.metrics |= best.best["figures"] | {
                "run/steps": trainer.global_step,
                "run/best_step": best.best["step"],
                "run/training_seconds": progress.seconds,
            }
            if trainer.is_global_zero:
                _publish(results, trainer, folder.path)
        return results

    def _rehearse(self, module: TrainingModule, trial: Trial) -> None:
        """A validation on two images, so that what would stop the first real one stops the job now."""
        try:
            keys = set(module.validation_figures(trial))
        except (AssertionError, RuntimeError) as error:
            shape = " × ".join(map(str, trial.images.shape))
            raise InputError(f"The network fails on {shape} input; check preprocessing.size. ({error})") from error
        for callback in self.callbacks.values():
            keys |= callback.rehearse(trial) if isinstance(callback, Validate) else set()
        self.monitor.require_among(keys)

    def _steps(self, splits: Splits) -> tuple[Step[Any], ...]:
        steps = tuple(step for step in self.posthoc if step)
        if splits.images["val"].labels is not None:
            return steps
        if needy := [type(step).__name__ for step in steps if step.needs_labels]:
            splits.notes.append(f"The images have no labels, so the model goes without {listing(needy)}.")
        return tuple(step for step in steps if not step.needs_labels)

    def _selection(self, best: KeepBest) -> list[str]:
        notes = [f"The network, classes and preprocessing started as those of {listing(self.files, 32)}."] * bool(
            self.files
        )
        notes += ["They form an ensemble. Figures for one pass are those of its first member."] * (len(self.files) > 1)
        if best.best["weights"]:
            extreme = "highest" if self.monitor.highest else "lowest"
            notes.append(
                f"The weights are those of step {best.best['step']:,}, which had the {extreme} {self.monitor.metric}."
            )
        return [*notes, "Nothing was fitted or selected on the test split."]

    def _test(self, model: Model[Any], steps: tuple[Step[Any], ...], splits: Splits, notes: list[str]) -> Results:
        evaluations = {name: evaluation for name, evaluation in self.evaluations.items() if evaluation}
        test = splits.images["test"]
        earlier, prints = model.provenance, splits.fingerprints
        trained = np.unique(np.r_[earlier.trained, prints["train"], prints["val"]])
        if self.data:
            earlier = replace(earlier, source=self.data if is_storable(self.data) else None, splitting=self.split)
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
        results = Results.of(Trial(model, test), evaluations.values(), prints["test"], splits.notes + notes)
        if steps and (shared := np.isin(prints["calibration"], trained).sum()):
            results.sections[-1].warnings.append(
                f"{shared:,} of the {len(prints['calibration']):,} calibration images are identical to ones that "
                "trained or selected this model, so a referral rate, error bound or set coverage may not hold."
            )
        return results


def _publish(results: Results, trainer: Trainer, folder: Path) -> None:
    save(results.trial.model, folder / "model.pt")
    figures = {key: value for key, value in results.metrics.items() if value is not None and not key.startswith("val/")}
    for logger in trainer.loggers:
        logger.log_metrics(figures, trainer.global_step)
    for section in results.sections:
        log_pictures(trainer, "test/" if section.title != "Training" else "train/curve_", section)
    for uploader in uploaders(trainer):
        uploader.log_results(results, folder / "model.pt", trainer.global_step)
    results.write(folder)
