"""One model's way from the data to its test."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.hardware import choose_precision
from uq_lightning.core.record import Record
from uq_lightning.core.runtime import rank_and_world, reseed
from uq_lightning.core.settings import describe, is_storable
from uq_lightning.data.image_set import ImageSet
from uq_lightning.data.splits import Splitting
from uq_lightning.evaluations.subgroups import groups_of
from uq_lightning.evaluations.trial import Trial
from uq_lightning.models.inference import Inference
from uq_lightning.models.model import Model
from uq_lightning.models.provenance import digest
from uq_lightning.models.refit import Refit
from uq_lightning.models.seen import are_seen, unseen
from uq_lightning.models.storage import require_storable, save_in_run
from uq_lightning.models.suitability import require_inference
from uq_lightning.nn.snapshots import snapshots_in
from uq_lightning.posthoc.step import Step
from uq_lightning.predictors.base import OnePass
from uq_lightning.report.results import Results
from uq_lightning.report.tables import write_csv
from uq_lightning.runs.job import Job
from uq_lightning.runs.learners import ByGradient, Learner, Unchanged
from uq_lightning.runs.probing import ProbeSettings, Probing
from uq_lightning.runs.rules import HELD_OUT, fit_rules, leak_warnings
from uq_lightning.runs.run_folder import RunFolder
from uq_lightning.runs.splits import Splits
from uq_lightning.runs.starting import is_given
from uq_lightning.runs.workbench import Workbench
from uq_lightning.training.fitting import Fitting, Learning
from uq_lightning.training.loggers import log_results, logging_run

log = logging.getLogger(__name__)


def run_once(job: Job, folder: RunFolder) -> Results:
    """Train or resume, fit the post-hoc steps, test, and write the folder. Every process of the job runs this."""
    attempt = Attempt(job, Workbench(job, folder), folder)
    attempt.announce()
    with attempt.running():
        attempt.learn()
        notes = [*attempt.notes, "Nothing was fitted or selected on the test split."]
        results = Results.of(
            attempt.tested(),
            job.chosen_evaluations.values(),
            attempt.splits.fingerprints["test"],
            notes,
            attempt.warnings,
            job.by,
            left_out=attempt.left_out,
        )
        attempt.publish(results)
    return results


class Attempt:
    """Making one refuses whatever can be known to fail, so that nothing fails after training is spent.

    Attributes:
        model: The one that is learnt, and after `learn` the finished one.
        left_out: How many test images are not scored, because the model learns from them or from their patients.
    """

    def __init__(self, job: Job, bench: Workbench, folder: RunFolder) -> None:
        self.job, self.bench, self.folder = job, bench, folder
        self.model, self.left_out = bench.fresh_model(), 0
        self.splitting, self.steps = replace(bench.splitting, fold=job.split.fold), self._steps()
        self.learning = Learning({})
        self.held_out: dict[str, Record] = {}
        self.learner = self._learner()
        self.splits = self._splits()
        self.learner.model.task.prepare(self.learner.model.network, self.splits.images)
        self._record_provenance()
        self.learner.rehearse(self.splits)
        self._rehearse_the_rest()

    def _steps(self) -> tuple[Step, ...]:
        """The job's, less a familiarity check that no one has asked for and that the network has no features for."""
        job, model = self.job, self.model
        others = tuple(step for step in job.steps if step is not job.familiarity)
        if len(others) == len(job.steps) or is_given(job.given, "familiarity"):
            return job.steps
        return job.steps if model.task.is_supervised and model.has_features else others

    def _learner(self) -> Learner:
        job, model = self.job, self.model
        reseed(job.device, job.seed)
        if model.task.is_supervised and job.trains and len(model.members) > 1:
            raise InputError("An ensemble cannot be trained further. Use model=refit, or name one of its runs.")
        method = job.start.settled(job.model)(model.train(), seed=job.seed)
        finished = job.start.with_predictor(method.model, job.predictor, trains=job.trains)
        require_inference(finished, job.inference, self.steps)
        finished.require_suitable((*finished.task.adapted(self.steps), *job.chosen_evaluations.values()))
        require_storable(finished, self.steps, job.source if is_storable(job.data) else None)
        if not isinstance(method, Refit | ProbeSettings):
            return self._by_gradient(method)
        if not job.trains:
            job.refuse_settings_of_training()
        if isinstance(method, Refit):
            return Unchanged(method, job.trainer["max_steps"])
        if bool(method.blocks) != job.trains or (method.blocks and method.finetuning is None):
            raise InputError(
                "To train a probe's last blocks, set both model.blocks and trainer.max_steps; else neither."
            )
        then = None
        if method.blocks and method.finetuning:
            method.body.train_only_last(method.blocks)
            then = self._by_gradient(method.finetuning(model, seed=job.seed))
        is_plain = finished.task.is_supervised and type(finished.predictor) is OnePass and job.inference == Inference()
        return Probing(method, self.bench.features, then, from_features=is_plain)

    def _by_gradient(self, module: Any) -> ByGradient:
        job = self.job
        if job.monitor.metric and snapshots_in(module.network):
            raise InputError(
                "SWAG's snapshots span the end of training, so no earlier step may be kept: monitor.metric=null."
            )
        callbacks = [callback for callback in job.callbacks.values() if callback]
        fitting = Fitting(
            module,
            job.trainer,
            job.device,
            job.monitor,
            callbacks,
            job.logger,
            self.folder.checkpoint,
            self.bench.began,
        )
        return ByGradient(fitting, job.sampler, job.seed)

    def _splits(self) -> Splits:
        job, catalogue = self.job, self.bench.catalogue
        # Leaving each training patient out in turn gives the rules several times the patients that a split would.
        self.leaves_out = bool(job.split.folds) and isinstance(self.learner, Probing) and self.learner.from_features
        self.leaves_out = self.leaves_out and all(
            getattr(step, "leaves_out", not step.fitted_corruptions) for step in self.steps
        )
        assigned, notes = self.splitting.assign(catalogue.rows, hold_out=not self.leaves_out)
        if self.leaves_out:
            if idle := [key for key in ("split.val", "split.calibration") if key in job.given]:
                raise InputError(
                    f"A probe's folds hold no patients out for its rules, so {listing(idle)} would do nothing."
                )
            notes.append(
                "Calibration and thresholds were fitted on the training patients, each predicted by a head that was "
                "fitted without them. What a rule promises is then a close estimate, and no guarantee."
            )
        self.test_digest = digest(np.sort(self.bench.surveyed.images.ids[assigned == "test"]))
        warnings = [] if job.keep_seen else self._leave_out_seen(assigned)
        splits = Splits.dividing(self.bench.surveyed, catalogue, assigned, notes, self.model.classes)
        splits.warnings.extend(warnings)
        if job.split.folds and isinstance(self.learner, Probing) and not self.leaves_out and self.steps:
            splits.notes.append(
                "With draws, a calibration under shift, familiarity=flow, an inference setting or trained blocks, a "
                "probe's rules rest on the calibration split alone, and not on all training patients. split.val makes "
                "it larger."
            )
        if splits.images["train"].labels is None:
            if lost := [group for group, steps in job.kept.items() if any(step.needs_labels for step in steps)]:
                raise InputError(
                    f"The images have no labels, so the checkpoint's {listing(lost)} cannot be fitted again. Name "
                    f"labelled ones, or go without: {' '.join(f'{group}=none' for group in lost)}."
                )
            if needy := [type(step).__name__ for step in self.steps if step.needs_labels]:
                splits.notes.append(f"The images have no labels, so the model goes without {listing(needy)}.")
            self.steps = tuple(step for step in self.steps if not step.needs_labels)
        return splits

    def _leave_out_seen(self, assigned: np.ndarray) -> list[str]:
        """Mark as unused the held-out patients who have an image that the model learns from. Says how many."""
        surveyed, trained, said = self.bench.surveyed, self.model.provenance.trained, []
        prints, groups, blank = surveyed.fingerprints, surveyed.images.groups, surveyed.blank
        before: dict[str, tuple[str, ...]] = {"calibration": ("train", "val")} if self.steps else {}
        if not self.job.split.folds or self.job.split.fold is not None:  # the final model of folds is not tested
            before["test"] = ("train", "val", "calibration")
        val = assigned == "val"
        # A checkpoint's own validation split only selected its weights, and may go on to set its temperature.
        if isinstance(self.learner, Unchanged) and not are_seen(prints[val], trained).all():
            before = {"val": (), **before}
        for name, earlier in before.items():
            rows, known = np.flatnonzero(assigned == name), np.r_[trained, prints[np.isin(assigned, earlier)]]
            kept, text = unseen(prints[rows], groups[rows], known, blank=blank[rows], split=name)
            assigned[rows[~kept]] = "unused"
            said += [text] if text else []
            if name == "test":
                self.left_out = int((~kept).sum())
        return said

    def _record_provenance(self) -> None:
        job, earlier, prints = self.job, self.model.provenance, self.splits.fingerprints
        learnt = np.r_[prints["train"], prints["val"]]
        trained = earlier.trained if isinstance(self.learner, Unchanged) else np.unique(np.r_[earlier.trained, learnt])
        if job.data:
            splitting: Splitting | None = earlier.splitting if self.bench.keeps_splits else self.splitting
            earlier = replace(earlier, source=job.source if is_storable(job.data) else None, splitting=splitting)
        self.learner.model.grouping = self.bench.catalogue.grouping or self.model.grouping
        self.learner.model.provenance = replace(
            earlier,
            test_digest=self.test_digest,
            evaluations={name: describe(each) for name, each in job.chosen_evaluations.items() if is_storable(each)},
            trained=trained,
            count=max(earlier.count, len(trained)),
            seen=np.unique(np.r_[trained, learnt, prints["calibration"]]),  # every step is fitted afresh
        )

    def _rehearse_the_rest(self) -> None:
        job, everything = self.job, self.bench.surveyed.images
        for name in [job.by] if isinstance(job.by, str) else job.by:
            if not (name == "fold" and job.split.folds):
                groups_of(everything.columns, name)
        model = job.start.with_predictor(self.learner.model, job.predictor, trains=job.trains)
        evaluations = job.chosen_evaluations.values() if job.trains else ()
        model.require_suitable((*model.task.adapted(self.steps), *evaluations), everything)
        if job.trains:
            model.to(job.device).dry_run(self.splits.images["train"], job.inference, self.steps)

    def announce(self) -> None:
        for note in self.splits.notes:
            log.info(note)
        for warning in self.splits.warnings:
            log.warning("Warning: %s", warning)

    def holding_folder(self) -> AbstractContextManager[str]:
        """Gives the run's id."""
        job, (rank, processes) = self.job, rank_and_world()
        precision = choose_precision(job.trainer["precision"], job.device)
        circumstances = {"device": job.device.type, "processes": processes, "precision": precision}
        circumstances["data"] = self.splits.digest  # by which `uq-compare` knows runs that learnt from other labels
        return self.folder.claimed(circumstances, self.steps) if rank == 0 else nullcontext("")

    @contextmanager
    def running(self) -> Iterator[None]:
        """Hold the folder, and keep the logger open."""
        with self.holding_folder() as run_id, logging_run(self.job.logger, run_id, self.folder.config):
            yield

    def learn(self) -> None:
        job = self.job
        self.learning = self.learner.learn(self.splits)
        model = job.start.with_predictor(self.learner.model, job.predictor, trains=job.trains).to(job.device).eval()
        model.prepare(self._preparing(model))
        if not self.learner.from_features:
            model = model.accelerated(replace(job.inference, adaptive=False))
        self.held_out = fit_rules(model, self.steps, self.splits, self.learner)
        self.model = model.accelerated(job.inference) if job.inference.adaptive else model

    def _preparing(self, model: Model) -> ImageSet:
        """The images for a predictor's statistics. A refit's training split may be a sliver of other data."""
        train, val = self.splits.images["train"], self.splits.images["val"]
        if not (isinstance(self.learner, Unchanged) and model.task.is_supervised and model.needs_training_images):
            return train
        is_own = np.isin(self.splits.fingerprints["train"], model.provenance.trained).all()
        if self.bench.keeps_splits and is_own and 20 * len(train) > len(val):
            return train
        images, which = self.bench.training_images(), "that the weights learnt from"
        if images is None:
            everything = self.bench.surveyed.images
            images = everything.subset(np.isin(everything.groups, np.r_[train.groups, val.groups]))
            which = "of the training and validation splits, which stand in for those that the weights learnt from"
        self.splits.notes.append(f"The predictor's statistics are of the {len(images):,} images {which}.")
        return images

    def tested(self) -> Trial:
        log.info("Testing.")
        record = self.model.apply_steps(self.learner.record(self.model, self.splits, "test"))
        return Trial(self.model, self.splits.images["test"], known=record)

    @property
    def notes(self) -> list[str]:
        files, notes = self.job.start.files, list(self.splits.notes)
        if files:
            notes.append(f"The network, classes and preprocessing started as those of {listing(files, 32)}.")
        if len(files) > 1:
            notes.append("They form an ensemble. Figures for one pass are those of its first member.")
        return [*notes, *self.learning.notes]

    @property
    def warnings(self) -> list[str]:
        return [*self.splits.warnings, *leak_warnings(self.model, self.splits)]

    def publish(self, results: Results) -> None:
        results.sections.insert(-1, self.learning.section)
        results.metrics |= self.learning.metrics
        if rank_and_world()[0] == 0:
            with self.folder.outputs(self.steps, images=self.splits.digest).writing() as draft:
                save_in_run(self.model, draft)
                for name in HELD_OUT:
                    write_csv(self.model.table(self.held_out[name]), draft / f"{name}_predictions.csv")
                log_results(self.job.logger, results, draft)
                results.write(draft)
