"""What the Lightning modules share: optimiser, random streams, logging and the gather-once validation record."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, distributed

from uq_lightning.data.catalogue import Catalogue
from uq_lightning.data.gathering import Values, gather, measured
from uq_lightning.data.image_set import Batch
from uq_lightning.errors import InputError
from uq_lightning.evaluations.trial import Trial
from uq_lightning.models.base import Model
from uq_lightning.runtime import reseed
from uq_lightning.training.schedules import Schedule

if TYPE_CHECKING:
    from uq_lightning.training.job import Job

Optimizer = Callable[..., torch.optim.Optimizer]


class TrainingModule(LightningModule, ABC):
    """Trains `model.network` by steps. A subclass gives the losses, and the figures of every validation.

    Attributes:
        latest: The figures of the current or last validation, and no earlier one.
        history: Every row that was logged, with its `step`.
        validations: How many have begun.
    """

    def __init__(self, model: Model[Any], optimizer: Optimizer, schedule: Schedule, seed: int) -> None:
        super().__init__()
        self.model, self.make_optimizer, self.schedule, self.seed = model, optimizer, schedule, seed
        self.latest: dict[str, float] = {}
        self.history: list[dict[str, float]] = []
        self.validations = 0
        self._sums: dict[str, float] = {}
        self._summed = 0
        try:
            optimizer(model.network.parameters())
        except (TypeError, ValueError) as error:
            raise InputError(f"optimizer: {error}") from error

    @classmethod
    @abstractmethod
    def initial_model(cls, job: "Job", catalogue: Catalogue) -> Model[Any]:
        """The model that a job starts from."""

    @abstractmethod
    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """The `loss` to minimise, and other scalars to log beside it."""

    @abstractmethod
    def validation_figures(self, trial: Trial) -> dict[str, float]:
        """What every validation logs, whichever callbacks run."""

    def check(self, batch: Batch, steps: int) -> None:
        """Refuse, before training starts, a first batch or a number of steps that this module cannot learn from."""

    def finished_model(self, job: "Job") -> Model[Any]:
        """The trained model, before its post-hoc steps are fitted."""
        return self.model

    def concerns(self, figures: Mapping[str, float]) -> list[str]:
        """What the report must warn of, given the validation figures of the weights that were kept."""
        return []

    @property
    def progress(self) -> float:
        return self.global_step / self.trainer.max_steps

    def configure_optimizers(self) -> Any:
        optimizer, steps = self.make_optimizer(self.model.network.parameters()), max(self.trainer.max_steps, 1)
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: self.schedule(step, steps))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        # Augmentation and dropout then depend on nothing that a checkpoint would have to hold.
        reseed(
            self.device, self.seed, self.global_step, batch_idx % self.trainer.accumulate_grad_batches, self.global_rank
        )
        values = self.losses(batch)
        if not values["loss"].isfinite():
            raise InputError(
                f"The loss became {values['loss'].item()} at step {self.global_step + 1}. Any checkpoint written "
                "before that is kept. Try a lower optimizer.lr, or trainer.precision=32-true."
            )
        for name, value in values.items():
            self.tally(name, value.item())
        self._summed += 1
        return values["loss"]

    def tally(self, name: str, value: float) -> None:
        """Count one batch's value towards the next mean that is logged as `train/<name>`."""
        self._sums[name] = self._sums.get(name, 0.0) + value

    def on_train_batch_end(self, *_: Any) -> None:
        due = self.global_step % self.trainer.log_every_n_steps == 0 or self.progress == 1  # type: ignore[attr-defined]
        if due and self._summed % self.trainer.accumulate_grad_batches == 0:
            means = {f"train/{name}": total / self._summed for name, total in self._sums.items()}
            self.record(means | {"train/learning_rate": self.trainer.optimizers[0].param_groups[0]["lr"]})
            self._sums, self._summed = {}, 0

    def on_validation_start(self) -> None:
        self._parts: list[Values] = []
        self._trial: Trial | None = None
        self.latest, self.validations = {}, self.validations + 1
        if distributed.is_initialized():
            # Each process has updated its own normalisation statistics since DDP last made them equal.
            for buffer in self.model.buffers():
                distributed.broadcast(buffer, 0)

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        self._parts.append(measured(self.model.measure, batch))

    @property
    def trial(self) -> Trial:
        """This validation's one-pass record, gathered from all processes when it is first asked for."""
        if self._trial is None:
            images = self.trainer.val_dataloaders.dataset  # type: ignore[union-attr]
            values = gather(self._parts, images, shared=True)
            images = images.subset(values["index"])
            self._trial = Trial(self.model, images, resamples=0, known=self.model.record(values, images))
        return self._trial

    def on_validation_epoch_end(self) -> None:
        self.latest |= self.validation_figures(self.trial)
        self.log_dict(self.latest, logger=False, sync_dist=True)  # for Lightning's own callbacks
        self.record(self.latest)

    def record(self, values: Mapping[str, float]) -> None:
        """Log a row at the number of optimiser steps taken."""
        self.history.append({"step": self.global_step, **values})
        for logger in self.loggers:
            logger.log_metrics(dict(values), self.global_step)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["logs"] = [self.history, self.validations, self._sums, self._summed]

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.history, self.validations, self._sums, self._summed = checkpoint["logs"]
