"""What the Lightning modules share: optimiser, schedule, batches, and logging metrics that count each image once."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, distributed, nn

from uq_lightning.callbacks.loaders import Loader, log_metrics, logged_since
from uq_lightning.core.errors import InputError
from uq_lightning.core.runtime import reseed
from uq_lightning.core.task import task_of
from uq_lightning.data.batches import as_batch
from uq_lightning.data.gathering import measured
from uq_lightning.data.image_set import Batch, ImageSet
from uq_lightning.data.pixel_range import from_pixels
from uq_lightning.evaluations.recording import Recording
from uq_lightning.evaluations.trial import Trial
from uq_lightning.models.model import Model
from uq_lightning.training.schedules import Schedule
from uq_lightning.training.synced_norms import mend_sync_batchnorm

Optimizer = Callable[..., torch.optim.Optimizer]

ADAMW = partial(torch.optim.AdamW, lr=1e-3, weight_decay=0.01)
_MOST_UNREAD = 1000


def require_valid_optimizer(optimizer: Optimizer, parameters: Iterable[nn.Parameter]) -> None:
    """Make one on trial, so that a wrong setting is refused before any work."""
    try:
        optimizer(parameters)
    except (TypeError, ValueError) as error:
        raise InputError(f"optimizer: {error}") from error


def _require_finite_data(total: float, step: int) -> None:
    if not math.isfinite(total):
        raise InputError(
            f"The batch of step {step} holds a missing (NaN) or infinite value. Mend the data, or leave those rows out."
        )


class TrainingModule(LightningModule, ABC):
    """Trains `network`, by epochs or by steps. A subclass gives the losses, and the metrics of every validation.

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
        self._sums: dict[str, float] = {}
        self._summed = 0
        self._unread: list[tuple[int, dict[str, Tensor]]] = []  # steps, and their values that are still on the device
        self._is_checked = False
        self._loaders: dict[int, tuple[Loader, Recording]] = {}
        self._metrics: dict[str, float] = {}
        require_valid_optimizer(optimizer, model.network.parameters())

    @abstractmethod
    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """The `loss` to minimise, and other scalars to log beside it."""

    @abstractmethod
    def validation_metrics(self, trial: Trial) -> dict[str, float]:
        """What every validation logs, whichever callbacks run. A test logs the same under `test/`."""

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
        return as_batch(batch, task_of(self.network))

    def read_to_train(self, batch: Any) -> Batch:
        return self.read(batch)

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

    def on_train_start(self) -> None:
        self._is_checked, self._unread = False, []

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        batch = self.read_to_train(batch)
        # A sum is finite only if all of its terms are. A GPU's is read later, with the losses.
        data_sum = batch.images.sum(dtype=torch.float32) + batch.labels.sum(dtype=torch.float32)
        if self.device.type == "cpu" or not self._is_checked:
            _require_finite_data(float(data_sum), self.global_step + 1)
        if not self._is_checked:
            self.check(batch, self.total_steps)
            self._is_checked = True
        if self.seed is not None:
            part = batch_idx % self.trainer.accumulate_grad_batches
            reseed(self.device, self.seed, self.global_step, part, self.global_rank)
        with from_pixels():  # as `check` has seen to; every step would wait for the device
            values = self.losses(batch)
        unread = {name: value.detach() for name, value in values.items()} | {"data_sum": data_sum}
        self._unread.append((self.global_step + 1, unread))
        self._summed += 1
        if self.device.type == "cpu" or len(self._unread) >= _MOST_UNREAD:
            self._read_losses()
        return values["loss"]

    def _read_losses(self) -> None:
        """Tally the steps' values, and stop on a NaN.

        Reading from a GPU waits for it and leaves it idle, so this is put off until something is logged, validated or
        saved. A CPU has nothing to wait for.
        """
        unread, self._unread = self._unread, []
        if not unread:
            return
        numbers = iter(torch.stack([each.reshape(()) for _, values in unread for each in values.values()]).tolist())
        for step, values in unread:
            row = {name: next(numbers) for name in values}
            _require_finite_data(row.pop("data_sum"), step)
            if not math.isfinite(row["loss"]):
                raise InputError(
                    f"The loss became {row['loss']} at step {step}. Any checkpoint written before that is kept. Try a "
                    "lower optimizer.lr, or trainer.precision=32-true."
                )
            for name, value in row.items():
                self.tally(name, value)

    def tally(self, name: str, value: float) -> None:
        """Count one batch's value towards the next mean that is logged as `train/<name>`."""
        self._sums[name] = self._sums.get(name, 0.0) + value

    def on_train_batch_end(self, *_: Any) -> None:
        trainer: Any = self.trainer
        has_stepped = self._summed % trainer.accumulate_grad_batches == 0
        is_due = trainer.log_every_n_steps and self.global_step % trainer.log_every_n_steps == 0
        if self._summed and (trainer.is_last_batch or (has_stepped and (is_due or self.progress == 1))):
            self._read_losses()
            row = {f"train/{name}": total / self._summed for name, total in self._sums.items()}
            row["train/learning_rate"] = trainer.optimizers[0].param_groups[0]["lr"]
            self._sums, self._summed = {}, 0
            self.history.append({"step": self.global_step, **row})
            self.log_dict(row, logger=False, batch_size=1)  # for other callbacks
            for logger in self.loggers:  # Lightning would log it a step early, and only at its own interval
                logger.log_metrics(row, self.global_step)

    def on_train_end(self) -> None:
        self._read_losses()

    def on_validation_start(self) -> None:
        self._read_losses()
        self._loaders, self._metrics, self._earlier = {}, {}, dict(self.trainer.callback_metrics)
        if distributed.is_initialized():
            # Each process has updated its own normalisation statistics since DDP last made them equal.
            for buffer in self.model.buffers():
                distributed.broadcast(buffer, 0)

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        batch = self.read(batch)
        if dataloader_idx not in self._loaders:
            loader = Loader(self.trainer, dataloader_idx)
            self._loaders[dataloader_idx] = loader, Recording(self.model, loader.source)
        loader, recording = self._loaders[dataloader_idx]
        batch = loader.read(batch, task_of(self.network))
        recording.add(batch, measured(self.measure, batch))

    def own_metrics(self) -> dict[str, float]:
        """Of the validation that is ending. The callbacks leave these keys alone. Every process must call it."""
        for loader, recording in self._loaders.values():
            metrics = self.validation_metrics(recording.trial(shared=True))
            self._metrics |= loader.keyed({key.removeprefix("val/"): value for key, value in metrics.items()})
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
        recording.add(batch, measured(self.measure, batch))
        return set(self.validation_metrics(recording.trial(shared=False)))

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._read_losses()
        checkpoint["logs"] = [self.history, self.validations, self._sums, self._summed]

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.history, self.validations, self._sums, self._summed = checkpoint["logs"]
