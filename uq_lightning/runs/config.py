"""The settings of one run of `uq-train`."""

from functools import cached_property, partial
from pathlib import Path
from typing import Annotated

import torch
from pydantic import Field

from uq_lightning.core.errors import listing
from uq_lightning.core.hardware import choose_device, choose_precision, choose_workers, hardware_note
from uq_lightning.core.settings import Fraction, Seed, is_storable, settings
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
from uq_lightning.runs.probing import ProbeSettings
from uq_lightning.storage.ensembles import model_files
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
    sequence: str | None = None
    pooling: str | None = None
    tolerance: float | None = None


@settings
class RunConfig:
    """The instantiated config; `conf/train.yaml` says what each key means.

    Attributes:
        checkpoint_model: That of `checkpoint`, with its own predictor and provenance.
        keeps_splits: Whether the checkpoint's images keep their splits if `data` names them again.
        inherited_steps: Those that come from the checkpoint, by group.
        optional_step: An out-of-distribution check, which a network without features goes without.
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
    checkpoint_model: Model | None
    keeps_splits: bool
    inherited_steps: dict[str, list[Step]]
    optional_step: Step | None

    @cached_property
    def checkpoint_files(self) -> list[Path]:
        return model_files([self.checkpoint] if isinstance(self.checkpoint, Path) else self.checkpoint or ())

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
        return self.task or Multiclass()

    @cached_property
    def source(self) -> Source | None:
        """The data, which finds its patients as any checkpoint's did."""
        grouping = self.checkpoint_model.grouping if self.checkpoint_model else {}
        return self.data and self.data.grouped_as(grouping)

    @property
    def storable_source(self) -> Source | None:
        return self.source if is_storable(self.data) else None

    @cached_property
    def device(self) -> torch.device:
        return choose_device(self.trainer.accelerator)

    @property
    def precision(self) -> str:
        """That of training, by Lightning's name. A run without gradient steps fits in full precision."""
        chosen = choose_precision(self.trainer.precision, self.device)
        return chosen if self.trains else "32-true"

    @property
    def hardware_note(self) -> str:
        return hardware_note(self.device, self.precision)

    @property
    def chosen_workers(self) -> int:
        return choose_workers(self.workers, self.device)

    @property
    def trains(self) -> bool:
        """Whether it takes gradient steps, and so has work that is worth saving as it goes."""
        return bool(self.trainer.max_steps)

    @property
    def is_module(self) -> bool:
        """Whether `model=` names a Lightning module, and not a probe or a refit."""
        return not {ProbeSettings, Refit} & set(getattr(self.model.func, "__mro__", ()))

    @property
    def steps(self) -> tuple[Step, ...]:
        """In the order in which they act: a patient's decision takes in all the others."""
        return tuple(filter(None, (*self.posthoc, self.familiarity, self.screening)))

    def steps_for(self, model: Model) -> tuple[Step, ...]:
        return tuple(step for step in self.steps if step is not self.optional_step or model.has_features)

    @property
    def chosen_evaluations(self) -> dict[str, Evaluation]:
        return {name: evaluation for name, evaluation in self.evaluations.items() if evaluation}

    @property
    def chosen_callbacks(self) -> list[Callback]:
        return [callback for callback in self.callbacks.values() if callback]
