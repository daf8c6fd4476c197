"""The callback that runs any Evaluations during validation and test."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.strategies import DeepSpeedStrategy, FSDPStrategy, ModelParallelStrategy
from torch import Tensor, nn

from uq_lightning.callbacks.listening import Listener
from uq_lightning.callbacks.loaders import Loader
from uq_lightning.callbacks.pictures import log_pictures
from uq_lightning.data.batches import Unpack
from uq_lightning.data.gathering import measured
from uq_lightning.data.image_set import ImageSet
from uq_lightning.errors import InputError
from uq_lightning.evaluations.recording import Recording, need_images
from uq_lightning.evaluations.trial import Evaluation, Trial, evaluate
from uq_lightning.models.base import Model
from uq_lightning.models.classifier import Classifier, Wrapper
from uq_lightning.nn.own import Calling, Normalised, Statistic
from uq_lightning.runtime import seeded
from uq_lightning.settings import Count, checked
from uq_lightning.tasks import task_of

_SANITY_IMAGES = 2  # enough to find a mistake, where an image may take thousands of passes


class Evaluate(Callback):
    """Log each Evaluation's figures as `val/<prefix><key>` or `test/<prefix><key>`, and send its charts to the loggers.

    It works on any LightningModule, and changes neither its weights, its mode nor the random streams. Under DDP every
    image counts once, so the figures are those of one process. With several loaders, keys end in `/dataloader_idx_0`.

    Args:
        evaluations: What to measure.
        predictor: Wraps the network, as test-time augmentation does. Without it the figures are of one pass, which
            is taken from the module's own step where that calls the network on the batch's images.
        prefix: Keeps these keys apart from those of another callback.
        every_n_validations: During `fit`, run at every nth validation, and at the last.
        max_images: Use a random sample of this size, the same at every validation.
        mean: With `std`, how the loader has normalised pixels in [0, 1].
        network: From the module to what maps images to logits, where its `forward` does not.
        unpack: From a batch to its images and labels, where it is no pair, nor a dict with the usual keys.
        log_images: Also send pictures of the data, or a flow's samples, to the loggers. They may show patients.

    Example:
        ```python
        callback = uq.callbacks.Evaluate([uq.evaluations.Discrimination(), uq.evaluations.Referral()])
        trainer = lightning.Trainer(callbacks=[callback])  # logs val/accuracy, val/aurc, …
        ```
    """

    @checked
    def __init__(
        self,
        evaluations: Sequence[Evaluation],
        predictor: Wrapper | None = None,
        prefix: str = "",
        every_n_validations: Count = 1,
        max_images: Count | None = None,
        *,
        mean: Statistic | None = None,
        std: Statistic | None = None,
        network: Callable[[Any], Callable[[Tensor], Tensor]] | None = None,
        unpack: Unpack | None = None,
        log_images: bool = False,
    ) -> None:
        self.evaluations, self.predictor, self.prefix = evaluations, predictor, prefix
        self.every_n_validations, self.max_images = every_n_validations, max_images
        self.mean, self.std, self.network, self.unpack, self.log_images = mean, std, network, unpack, log_images
        Normalised(nn.Identity(), mean, std)  # refuses a bad pair now
        self._validations = 0
        self._round: _Round | None = None

    @property
    def state_key(self) -> str:
        # Lightning refuses two callbacks with state under one key.
        return f"{type(self).__name__}({self.prefix}{self.evaluations!r})".partition(" at 0x")[0]

    def state_dict(self) -> dict[str, int]:
        return {"validations": self._validations}

    def load_state_dict(self, state_dict: dict[str, int]) -> None:
        self._validations = state_dict["validations"]

    def rehearse(self, model: Model[Any], images: ImageSet) -> set[str]:
        """Refuse a bad setting before training starts, and give the keys that every validation will log."""
        model.require_suitable(self.evaluations)
        trial: Trial[Any] = Trial(self._with_predictor(model), images, resamples=0)
        if self.every_n_validations > 1:
            return set()
        return {key for each in self.evaluations for key in evaluate(each, trial).flat(f"val/{self.prefix}")}

    def on_validation_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        due = True
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._validations += 1
            due = self._validations % self.every_n_validations == 0 or _is_last_validation(trainer)
        self._round = _Round(self, trainer, pl_module) if due else None

    def on_test_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._round = _Round(self, trainer, pl_module)

    def on_validation_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any) -> None:
        if self._round and self._round.listener:
            self._round.listener.start()

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if self._round:
            self._round.add(batch, dataloader_idx)

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        finished, self._round = self._round, None
        if finished:
            finished.log()

    on_test_batch_start = on_validation_batch_start
    on_test_batch_end = on_validation_batch_end
    on_test_epoch_end = on_validation_epoch_end

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        if self._round and self._round.listener:
            self._round.listener.stop()
        self._round = None

    def _with_predictor(self, model: Model[Any]) -> Model[Any]:
        if isinstance(model, Classifier):
            return model.bare(self.predictor) if self.predictor else model.bare()
        if self.predictor:
            raise InputError(f"A {model.kind} takes no predictor.")
        return model


class _Round:
    """One callback's work during one validation or test."""

    def __init__(self, callback: Evaluate, trainer: Trainer, module: LightningModule) -> None:
        self.callback, self.trainer, self.module = callback, trainer, module
        own: Model[Any] | None = getattr(module, "evaluated_model", None)
        if callback.network or callback.mean is not None:
            own = None
        self.network = _network_of(module, callback.network) if own is None else own.network
        self.normalised = Normalised(self.network, callback.mean, callback.std)
        self.model = callback._with_predictor(Classifier.around(self.normalised) if own is None else own)
        self.model.require_suitable(callback.evaluations)

        needs_images, self.max_images = need_images(callback.evaluations), callback.max_images
        if trainer.sanity_checking and (needs_images or callback.predictor):
            self.max_images = _SANITY_IMAGES
        # A sample is known only at the end. What is costly for each image waits until then.
        is_cheap = isinstance(self.model, Classifier) and not callback.predictor
        self.measures_batches = not needs_images and (is_cheap or not self.max_images)
        self.listener = Listener(self.network) if self.measures_batches and is_cheap else None
        if not self.measures_batches and isinstance(trainer.strategy, _SHARDED):
            raise InputError(
                f"{type(callback).__name__} runs the network on each process alone, which "
                f"{type(trainer.strategy).__name__} does not allow. Use DDP, or uq.evaluate after training."
            )
        self.loaders: dict[int, tuple[Loader, Recording]] = {}

    def add(self, given: Any, number: int) -> None:
        if number not in self.loaders:
            loader, keep = Loader(self.trainer, number), not self.measures_batches
            self.loaders[number] = loader, Recording(self.model, loader.source, keep=keep, max_images=self.max_images)
        loader, recording = self.loaders[number]
        with seeded(self.module.device, 0):
            batch = loader.read(given, task_of(self.network), self.callback.unpack)
            pixels = batch._replace(images=self.normalised.pixels(batch.images))
            if self.listener and isinstance(self.model, Classifier):
                with self.trainer.precision_plugin.forward_context():
                    outputs = self.listener.outputs(batch.images)
                recording.add(pixels, measured(partial(self.model.measure, outputs=outputs), pixels))
            elif self.measures_batches:
                recording.measure(pixels)
            else:
                recording.add(pixels)

    def log(self) -> None:
        callback, trainer = self.callback, self.trainer
        for loader, recording in self.loaders.values():
            # Attacks and flows need gradients, which Lightning's inference mode would forbid.
            with closing(recording), torch.inference_mode(False), torch.no_grad(), seeded(self.module.device, 0):
                trial = recording.trial(shared=True)
                sections = [evaluate(evaluation, trial) for evaluation in callback.evaluations]
            for found in sections:
                loader.log(self.module, found.flat(callback.prefix))
                if trainer.is_global_zero and not trainer.sanity_checking:
                    takers = (*trainer.loggers, *trainer.callbacks)  # type: ignore[attr-defined]
                    key = f"{loader.prefix}{callback.prefix}{{}}{loader.suffix}"
                    log_pictures(takers, found, key, trainer.global_step, images=callback.log_images)
                if trainer.is_global_zero and not (found.cells or trainer.sanity_checking):
                    for reason in (note for note in found.notes if note.startswith("Not measured")):
                        warnings.warn(f"{found.title}: {reason}", stacklevel=2)


_SHARDED = (DeepSpeedStrategy, FSDPStrategy, ModelParallelStrategy)


def _network_of(module: LightningModule, find: Callable[[Any], Callable[[Tensor], Tensor]] | None) -> nn.Module:
    if find is None and type(module).forward is LightningModule.forward:
        raise InputError(
            f"{type(module).__name__} has no forward. Say what maps its images to logits, as in "
            "network=lambda module: module.model."
        )
    network = module if find is None else find(module)
    return network if isinstance(network, nn.Module) else Calling(network, module)


def _is_last_validation(trainer: Trainer) -> bool:
    """Whether training ends, by its steps or its epochs, before another validation would come."""
    in_last_epoch = trainer.current_epoch + 1 == trainer.max_epochs
    return trainer.global_step == trainer.max_steps or (in_last_epoch and trainer.is_last_batch)
