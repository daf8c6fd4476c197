"""The settings of one run of `uq-train`."""

from functools import cached_property, partial
from pathlib import Path
from typing import Annotated

import torch
from pydantic import Field

from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.hardware import choose_device, choose_workers
from uq_lightning.core.settings import Fraction, Seed, describe, is_storable, rebuild, settings
from uq_lightning.core.task import Task
from uq_lightning.data.catalogue import Source
from uq_lightning.data.classes import Classes
from uq_lightning.data.preprocessing import Preprocessing
from uq_lightning.data.samplers import Sampler
from uq_lightning.data.splits import Splitting
from uq_lightning.evaluations.context import Evaluation
from uq_lightning.flows.architectures import FlowArchitecture
from uq_lightning.models.inference import Inference
from uq_lightning.models.model import Model
from uq_lightning.models.refit import Refit
from uq_lightning.models.wrapping import Wrapper
from uq_lightning.nn.architectures import Architecture
from uq_lightning.posthoc.step import Step
from uq_lightning.runs.inherited_steps import GROUPS, group_of, inherited_steps, merged
from uq_lightning.storage.ensembles import ensemble, model_files
from uq_lightning.storage.loading import load_for_command
from uq_lightning.tasks import Multiclass
from uq_lightning.training.checkpoints import Monitor
from uq_lightning.training.loggers import Logger
from uq_lightning.training.trainer import Callback, TrainerOptions


@settings
class OwnPredictor:
    """`predictor=own`: the checkpoint's, with any of these changed."""

    draws: int | None = None
    uncertainty: str | None = None
    seed: int | None = None


@settings
class RunConfig:
    """The instantiated config; `conf/train.yaml` says what each key means.

    Attributes:
        given: The keys and groups that the user has set, each of which must take effect or be refused.
    """

    seed: Seed
    output_dir: Path
    checkpoint: Path | tuple[Path, ...] | None
    cache: Path | None
    max_blank: Fraction
    workers: Annotated[int, Field(ge=0)] | None
    data: Source | None
    task: Task | None
    split: Splitting
    keep_seen: bool
    classes: Classes
    preprocessing: Preprocessing | None
    network: Architecture | FlowArchitecture | None
    sampler: Sampler
    model: partial
    monitor: Monitor
    predictor: OwnPredictor | Wrapper | None
    posthoc: tuple[Step | None, ...]
    familiarity: Step | None
    screening: Step | None
    callbacks: dict[str, Callback | None]
    evaluations: dict[str, Evaluation | None]
    by: str | tuple[str, ...]
    inference: Inference
    trainer: TrainerOptions
    logger: Logger | None
    given: tuple[str, ...]

    def is_given(self, group: str) -> bool:
        """Whether the user has set this group, or a key in it."""
        return any(key.partition(".")[0] == group for key in self.given)

    @cached_property
    def checkpoint_files(self) -> list[Path]:
        return model_files([self.checkpoint] if isinstance(self.checkpoint, Path) else self.checkpoint or ())

    @cached_property
    def checkpoint_model(self) -> Model:
        """The model of those files, with its own predictor and provenance."""
        files = self.checkpoint_files
        return load_for_command(files[0]) if len(files) == 1 else ensemble(files)

    @cached_property
    def checkpoint_steps(self) -> list[tuple[Step, ...]]:
        """The post-hoc steps of each finished model. A `last.ckpt` was written before any was chosen."""
        is_single = len(self.checkpoint_files) == 1
        finished = [file for file in self.checkpoint_files if file.suffix != ".ckpt"]
        return [(self.checkpoint_model if is_single else load_for_command(file)).posthoc for file in finished]

    @property
    def checkpoint_notes(self) -> list[str]:
        files, notes = self.checkpoint_files, []
        if files:
            notes.append(f"The network, classes and preprocessing started as those of {listing(files, 32)}.")
        if len(files) > 1:
            notes.append("They form an ensemble. Metrics for one pass are those of its first member.")
        return notes

    @cached_property
    def resolved_task(self) -> Task:
        """A checkpoint's own, which may be told afresh how to read a label file; or else the one that is asked for."""
        own, asked = self.checkpoint_model.task if self.checkpoint_files else None, self.task
        if own is None or asked is None:
            return own or asked or Multiclass()
        if type(own) is not type(asked):
            raise InputError(f"The checkpoint holds {own.title}, so it cannot become {asked.title}.")
        names = [key.split(".")[1] for key in self.given if key.startswith("task.")]
        changes = {name: getattr(asked, name) for name in names}
        if "names" in changes and changes["names"] != getattr(own, "names", ()):
            raise InputError("The checkpoint brings its own task.names. Leave that setting out.")
        return rebuild(describe(own) | {name: describe(value) for name, value in changes.items()}) if changes else own

    @cached_property
    def source(self) -> Source | None:
        """The data, which finds its patients as any checkpoint's did."""
        grouping = self.checkpoint_model.grouping if self.checkpoint_files else {}
        return self.data and self.data.grouped_as(grouping)

    @property
    def storable_source(self) -> Source | None:
        return self.source if is_storable(self.data) else None

    @cached_property
    def device(self) -> torch.device:
        return choose_device(self.trainer.accelerator)

    @property
    def chosen_workers(self) -> int:
        return choose_workers(self.workers, self.device)

    @property
    def trains(self) -> bool:
        """Whether it takes gradient steps, and so has work that is worth saving as it goes."""
        return bool(self.trainer.max_steps)

    @cached_property
    def inherited_steps(self) -> dict[str, list[Step]]:
        """The checkpoint's steps that stay, by group: all in a refit, and else those that only a user can choose."""
        given = self.given
        if self.model.func is not Refit:
            given = (*given, "posthoc", "familiarity", *(["screening"] if self.screening else []))
        return inherited_steps(self.checkpoint_steps, given)

    @cached_property
    def steps(self) -> tuple[Step, ...]:
        """In the order in which they act: a patient's decision takes in all the others."""
        listed = (*self.posthoc, self.familiarity, self.screening)
        if self.model.func is not Refit or not self.checkpoint_steps:
            return (*filter(None, listed), *self.inherited_steps.get("screening", ()))
        is_listed = "posthoc" in self.given or len(listed) != len(GROUPS)
        asked: dict[str, list[Step]] = {}
        for place, step in enumerate(listed):
            if step:
                group = group_of(step) if is_listed else GROUPS[place]
                # An experiment's steps fill the groups that the checkpoint lacks. The plain defaults do not.
                if "experiment" in self.given or self.is_given(group) or (is_listed and step in self.posthoc):
                    asked.setdefault(group, []).append(step)
        return merged(self.inherited_steps, asked, self.given)

    def steps_for(self, model: Model) -> tuple[Step, ...]:
        """Less an out-of-distribution check that no one has asked for and that the network has no features for."""
        others = tuple(step for step in self.steps if step is not self.familiarity)
        if len(others) == len(self.steps) or self.is_given("familiarity") or model.has_features:
            return self.steps
        return others

    @property
    def chosen_evaluations(self) -> dict[str, Evaluation]:
        return {name: evaluation for name, evaluation in self.evaluations.items() if evaluation}

    @property
    def chosen_callbacks(self) -> list[Callback]:
        return [callback for callback in self.callbacks.values() if callback]
