"""The settings of one run of `uq-train`."""

from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import Field

from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.hardware import choose_device
from uq_lightning.core.settings import Fraction, Seed, settings
from uq_lightning.core.task import Task
from uq_lightning.data.catalogue import Source
from uq_lightning.data.classes import Classes
from uq_lightning.data.preprocessing import Preprocessing
from uq_lightning.data.samplers import Sampler
from uq_lightning.data.splits import Splitting
from uq_lightning.evaluations.trial import Evaluation
from uq_lightning.flows.architectures import FlowArchitecture
from uq_lightning.models.ensembles import model_files
from uq_lightning.models.inference import Inference
from uq_lightning.models.refit import Refit
from uq_lightning.models.wrapping import Wrapper
from uq_lightning.nn.architectures import Architecture
from uq_lightning.posthoc.step import Step
from uq_lightning.runs.kept_steps import GROUPS, group_of, kept_steps, merged
from uq_lightning.runs.starting import OwnPredictor, Start, is_given
from uq_lightning.training.checkpoints import Monitor
from uq_lightning.training.fitting import Callback
from uq_lightning.training.loggers import Logger

_OF_TRAINING = (
    *("optimizer", "schedule", "sampler", "callbacks.", "model.finetuning"),
    *("trainer.gradient_clip", "trainer.accumulate_grad_batches", "trainer.max_time", "trainer.limit_val_batches"),
)


@settings
class Job:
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
    trainer: dict[str, Any]
    logger: Logger | None
    given: tuple[str, ...]

    @cached_property
    def start(self) -> Start:
        files = model_files([self.checkpoint] if isinstance(self.checkpoint, Path) else self.checkpoint or ())
        return Start(files, self.network, self.classes, self.preprocessing, self.given, self.task)

    @cached_property
    def source(self) -> Source | None:
        """The data, which finds its patients as any checkpoint's did."""
        grouping = self.start.earlier.grouping if self.start.files else {}
        return self.data and self.data.grouped_as(grouping)

    @cached_property
    def device(self) -> torch.device:
        return choose_device(self.trainer["accelerator"])

    @property
    def trains(self) -> bool:
        """Whether it takes gradient steps, and so has work that is worth saving as it goes."""
        return bool(self.trainer["max_steps"])

    @cached_property
    def kept(self) -> dict[str, list[Step]]:
        """The checkpoint's steps that stay, by group: all in a refit, and else those that only a user can choose."""
        given = self.given
        if self.model.func is not Refit:
            given = (*given, "posthoc", "familiarity", *(["screening"] if self.screening else []))
        return kept_steps(self.start.earlier_steps, given)

    @cached_property
    def steps(self) -> tuple[Step, ...]:
        """In the order in which they act: a patient's decision takes in all the others."""
        listed = (*self.posthoc, self.familiarity, self.screening)
        if self.model.func is not Refit or not self.start.earlier_steps:
            return (*filter(None, listed), *self.kept.get("screening", ()))
        is_listed = "posthoc" in self.given or len(listed) != len(GROUPS)
        asked: dict[str, list[Step]] = {}
        for place, step in enumerate(listed):
            if step:
                group = group_of(step) if is_listed else GROUPS[place]
                # An experiment's steps fill the groups that the checkpoint lacks. The plain defaults do not.
                if "experiment" in self.given or is_given(self.given, group) or (is_listed and step in self.posthoc):
                    asked.setdefault(group, []).append(step)
        return merged(self.kept, asked, self.given)

    @property
    def chosen_evaluations(self) -> dict[str, Evaluation]:
        return {name: evaluation for name, evaluation in self.evaluations.items() if evaluation}

    def refuse_settings_of_training(self) -> None:
        """For a job that takes no gradient step."""
        idle = [key for key in self.given if key.startswith(_OF_TRAINING)]
        if self.monitor.metric and "monitor.metric" in self.given:
            idle.append("monitor.metric")
        if idle:
            raise InputError(f"Nothing is trained by gradient here, so {listing(idle)} would do nothing.")
        if "trainer.precision" in self.given and str(self.trainer["precision"]) not in ("32", "32-true"):
            raise InputError(
                "Nothing is trained by gradient here. The precision of predictions is inference.precision."
            )
