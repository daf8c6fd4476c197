"""What the Lightning modules share: optimiser, schedule, batches, and logging metrics that count each image once."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, distributed, nn

from uq_lightning.callbacks.loaders import Loader, log_metrics, logged_since
from uq_lightning.core.errors import InputError
from uq_lightning.core.runtime import reseed
from uq_lightning.data.batches import as_batch
from uq_lightning.data.image_set import Batch, ImageSet
from uq_lightning.data.pixel_range import from_pixels
from uq_lightning.evaluations.context import EvaluationContext
from uq_lightning.evaluations.recording import Recording
from uq_lightning.models.model import Model
from uq_lightning.training.schedules import Schedule
from uq_lightning.training.step_log import StepLog, require_finite_data
from uq_lightning.training.synced_norms import mend_sync_batchnorm

Optimizer = Callable[..., torch.optim.Optimizer]

ADAMW = partial(torch.optim.AdamW, lr=1e-3, weight_decay=0.01)


def require_valid_optimizer(optimizer: Optimizer, parameters: Iterable[nn.Parameter]) -> None:
    """Make one on trial, so that a wrong setting is refused before any work."""
    try:
        optimizer(parameters)
    except (TypeError, ValueError) as error:
        raise InputError(f"optimizer: {error}") from error


class TrainingModule(LightningModule, ABC):
    """Trains `network`, by epochs or by steps. A subclass has the steps, and says what every validation logs.

    Attributes:
        seed: If given, a step's randomness is a function of it, the step and the rank, and so survives resuming.
            Without it, the random streams are left to `seed_everything`.
        latest: The metrics of the current or last validation, the callbacks' among them, and no earlier one.
        history: Every row that was logged during `fit`, with its `step`.
    """

    def __init__(self, model: Model, optimizer: Optimizer, schedule: Schedule, seed: int | None) -> None:
        super().__init__()
        self.model, self.make_optimizer, self.schedule, self.seed = model, optimizer, schedule, seed
        self.latest: dict[str, float] = {}
        self.history: list[dict[str, float]] = []
        self.validations = 0
        self.step_log = StepLog()
        self._is_checked = False
        self._loaders: dict[int, tuple[Loader, Recording]] = {}
        self._metrics: dict[str, float] = {}
        require_valid_optimizer(optimizer, model.network.parameters())

    @abstractmethod
    def validation_metrics(self, context: EvaluationContext) -> dict[str, float]:
        """What every validation logs under `val/`, and a test under `test/`, whichever callbacks run."""

    def measure(self, batch: Batch) -> dict[str, Tensor]:
        """The per-image values of a validation batch. Those that the model does not give join the record's scores."""
        return self.model.measure(batch)

    def check(self, batch: Batch, steps: int) -> None:
        """Refuse a first batch or a number of steps that this module cannot learn from."""

    def warnings_for(self, metrics: Mapping[str, float]) -> list[str]:
        """What a report must warn of, given the validation metrics of the selected weights."""
        return []

    def read(self, batch: Any) -> Batch:
        """Any ordinary batch, as images and labels. Override it for batches of another form."""
        return as_batch(batch, self.model.task)

    @property
    def network(self) -> nn.Module:
        return self.model.network

    @property
    def evaluated_model(self) -> Model:
        """The callbacks evaluate this, where a module has one, in place of its `forward`."""
        return self.model

    @property
    def total_steps(self) -> int:
        steps = self.trainer.estimated_stepping_batches
        if steps < 0 or math.isinf(steps):
            raise InputError(
                "The schedules are fractions of training, so its length must be known. Give the Trainer max_steps, "
                "or max_epochs and a loader that has a length."
            )
        return max(int(steps), 1)

    @property
    def progress(self) -> float:
        return self.global_step / self.total_steps

    def configure_optimizers(self) -> Any:
        optimizer, steps = self.make_optimizer(self.network.parameters()), self.total_steps
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: self.schedule(step, steps))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def setup(self, stage: str) -> None:
        mend_sync_batchnorm(self.trainer)

    # Training

    def on_train_start(self) -> None:
        self._is_checked, self.step_log = False, StepLog(self.step_log.sums, self.step_log.count)

    @contextmanager
    def stepping(self, batch: Batch, batch_idx: int) -> Iterator[None]:
        """Around the work of a training step: it checks the data, and with a `seed` fixes the step's randomness."""
        self._data_sum = batch.images.sum(dtype=torch.float32) + batch.labels.sum(dtype=torch.float32)
        if self._data_sum.is_cpu or not self._is_checked:
            require_finite_data(float(self._data_sum), self.global_step + 1)
        if not self._is_checked:
            self.check(batch, self.total_steps)
            self._is_checked = True
        if self.seed is not None:
            part = batch_idx % self.trainer.accumulate_grad_batches
            reseed(self.device, self.seed, self.global_step, part, self.global_rank)
        with from_pixels():  # as `check` has seen to; every step would wait for the device
            yield

    def log_step(self, **values: Tensor) -> None:
        """Count the step's `loss` and other scalars towards the means that are logged as `train/<name>`."""
        self.step_log.add(self.global_step + 1, values, self._data_sum)

    def on_train_batch_end(self, *_: Any) -> None:
        trainer: Any = self.trainer
        has_stepped = self.step_log.count % trainer.accumulate_grad_batches == 0
        is_due = trainer.log_every_n_steps and self.global_step % trainer.log_every_n_steps == 0
        if self.step_log.count and (trainer.is_last_batch or (has_stepped and (is_due or self.progress == 1))):
            row = {f"train/{name}": mean for name, mean in self.step_log.means().items()}
            row["train/learning_rate"] = trainer.optimizers[0].param_groups[0]["lr"]
            self.history.append({"step": self.global_step, **row})
            self.log_dict(row, logger=False, batch_size=1)  # for other callbacks
            for logger in self.loggers:  # Lightning would log it a step early, and only at its own interval
                logger.log_metrics(row, self.global_step)

    def on_train_end(self) -> None:
        self.step_log.read()

    # Validation and test

    def on_validation_start(self) -> None:
        self.step_log.read()
        self._loaders, self._metrics, self._earlier = {}, {}, dict(self.trainer.callback_metrics)
        if distributed.is_initialized():
            # Each process has updated its own normalisation statistics since DDP last made them equal.
            for buffer in self.model.buffers():
                distributed.broadcast(buffer, 0)

    def record(self, batch: Any, dataloader_idx: int) -> None:
        """Keep what `measure` gives for a validation batch. `validation_metrics` then gets it once for each image."""
        batch = self.read(batch)
        if dataloader_idx not in self._loaders:
            loader = Loader(self.trainer, dataloader_idx)
            self._loaders[dataloader_idx] = loader, Recording(self.model, loader.source)
        loader, recording = self._loaders[dataloader_idx]
        batch = loader.read(batch, self.model.task)
        recording.measure(batch, self.measure)

    def own_metrics(self) -> dict[str, float]:
        """Of the validation that is ending. The callbacks leave these keys alone. Every process must call it."""
        for loader, recording in self._loaders.values():
            self._metrics |= loader.keyed(self.validation_metrics(recording.context(shared=True)))
        self._loaders = {}
        return self._metrics

    def on_validation_epoch_end(self) -> None:
        trainer = self.trainer
        log_metrics(self, self.own_metrics())
        fresh = logged_since(trainer, self._earlier)
        self.latest = {key: float(value) for key, value in fresh.items() if key.startswith(("val/", "test/"))}
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self.validations += 1
            self.history.append({"step": self.global_step, **self.latest})
            step = torch.tensor(float(self.global_step), device=self.device)
            self.log("step", step, reduce_fx="max", sync_dist=True)  # where the loggers put this validation's row

    def on_test_start(self) -> None:
        self.on_validation_start()

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self.validation_step(batch, batch_idx, dataloader_idx)

    def on_test_epoch_end(self) -> None:
        self.on_validation_epoch_end()

    def dry_run(self, images: ImageSet) -> set[str]:
        """A validation of these few images outside any Trainer, which gives the keys that a real one will log."""
        batch = images[range(len(images))].to(self.device)
        recording = Recording(self.model, images)
        recording.measure(batch, self.measure)
        return {f"val/{key}" for key in self.validation_metrics(recording.context(shared=False))}

    # Checkpoints

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.step_log.read()
        checkpoint["logs"] = [self.history, self.validations, self.step_log.sums, self.step_log.count]

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.history, self.validations, sums, count = checkpoint["logs"]
        self.step_log = StepLog(sums, count)
