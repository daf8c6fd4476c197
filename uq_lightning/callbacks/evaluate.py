"""The callback that runs any Evaluations during validation and test."""

import re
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
from uq_lightning.callbacks.loaders import Loader, log_figures, logged_since
from uq_lightning.callbacks.pictures import log_pictures
from uq_lightning.data.batches import Unpack
from uq_lightning.data.gathering import measured
from uq_lightning.data.image_set import Batch, ImageSet
from uq_lightning.errors import InputError, listing
from uq_lightning.evaluations.findings import Findings
from uq_lightning.evaluations.recording import Recording, need_images
from uq_lightning.evaluations.trial import Evaluation, Trial, evaluate
from uq_lightning.models.base import Model
from uq_lightning.models.kinds import around
from uq_lightning.models.supervised import Supervised, Wrapper
from uq_lightning.nn.own import Calling, Normalised, Statistic
from uq_lightning.predictors.base import Predictor, as_logits
from uq_lightning.runtime import seeded
from uq_lightning.settings import Count, checked
from uq_lightning.tasks import Task, task_of

_SANITY_IMAGES = 2  # enough to find a mistake, where an image may take thousands of passes


class Evaluate(Callback):
    """Log each Evaluation's figures as `val/<prefix><key>` or `test/<prefix><key>`, and send its charts to the loggers.

    It works on any LightningModule, and changes neither its weights, its mode nor the random streams. Under DDP every
    image counts once, so the figures are those of one process. With several loaders, keys end in `/dataloader_idx_0`.

    Args:
        evaluations: What to measure.
        predictor: Wraps the network, as test-time augmentation does. Without it the figures are of one pass, which
            is taken from the module's own step where that calls the network on the batch's images.
        prefix: Keeps these keys apart from those of the module, or of another callback.
        every_n_validations: During `fit`, run at every nth validation, and at one that ends training.
        max_images: Use a random sample of this size. It is the same at every validation, unless the loader shuffles.
        mean: With `std`, how the loader has normalised pixels in [0, 1].
        network: From the module to what maps images to logits, where its `forward` does not.
        unpack: From a batch to its images and labels, where it is no pair, nor a dict with the usual keys.
        task: `uq.tasks.Multilabel()` or `Regression()`, where neither module nor network has that attribute.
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
        task: Task | None = None,
    ) -> None:
        self.evaluations, self.predictor, self.prefix = evaluations, predictor, prefix
        self.every_n_validations, self.max_images = every_n_validations, max_images
        self.mean, self.std, self.network, self.unpack, self.log_images = mean, std, network, unpack, log_images
        Normalised(nn.Identity(), mean, std)  # refuses a bad pair now
        self.task = task
        self._validations = 0
        self._keys: set[str] = set()
        self._round: _Round | None = None

    @property
    def state_key(self) -> str:
        # Lightning refuses two callbacks with state under one key.
        return re.sub(r" at 0x\w+", "", f"{type(self).__name__}({self.prefix}{self.evaluations!r})")

    def state_dict(self) -> dict[str, int]:
        return {"validations": self._validations}

    def load_state_dict(self, state_dict: dict[str, int]) -> None:
        self._validations = state_dict["validations"]

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._keys = set()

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

    def on_validation_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        if self._round:
            self._round.before_step(batch, dataloader_idx)

    def on_validation_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any) -> None:
        if self._round:
            self._round.after_step()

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
        if isinstance(model, Supervised):
            return model.bare(self.predictor) if self.predictor else model.bare()
        if self.predictor:
            raise InputError(f"A {model.kind} takes no predictor.")
        return model


class _Round:
    """One callback's work during one validation or test."""

    def __init__(self, callback: Evaluate, trainer: Trainer, module: LightningModule) -> None:
        self.callback, self.trainer, self.module = callback, trainer, module
        own: Model[Any] | None = getattr(module, "evaluated_model", None)
        if callback.network:
            own = None
        self.is_ours = own is not None
        self.network = _network_of(module, callback.network) if own is None else own.network
        carrier = self.network if isinstance(getattr(self.network, "task", None), Task) else module
        self.normalised = Normalised(self.network, callback.mean, callback.std, callback.task or task_of(carrier))
        if own is not None and self.normalised.task != task_of(self.network):
            raise InputError("This module takes its task from its network's attribute `task`. Set that instead.")
        self.model = callback._with_predictor(_on_pixels(own, self.normalised))
        self.model.require_suitable(callback.evaluations)

        needs_images, self.max_images = need_images(callback.evaluations), callback.max_images
        if trainer.sanity_checking and (needs_images or callback.predictor):
            self.max_images = _SANITY_IMAGES
        # A sample is known only at the end. What is costly for each image waits until then.
        is_cheap = isinstance(self.model, Supervised) and not callback.predictor
        self.measures_batches = not needs_images and (is_cheap or not self.max_images)
        self.takes_outputs = self.measures_batches and is_cheap
        self.listener = Listener(self.network) if isinstance(self.model, Supervised) else None
        if not self.measures_batches and isinstance(trainer.strategy, _SHARDED):
            raise InputError(
                f"{type(callback).__name__} runs the network on each process alone, which "
                f"{type(trainer.strategy).__name__} does not allow. Use DDP, or uq.evaluate after training."
            )
        self.loaders: dict[int, tuple[Loader, Recording]] = {}
        self.earlier = dict(trainer.callback_metrics)

    def before_step(self, given: object, number: int) -> None:
        if number not in self.loaders:
            loader, keep = Loader(self.trainer, number), not self.measures_batches
            self.loaders[number] = loader, Recording(self.model, loader.source, keep=keep, max_images=self.max_images)
        loader, self.recording = self.loaders[number]
        with seeded(self.module.device, 0):
            if self.is_ours and not self.callback.unpack:
                given = self.module.read(given)  # type: ignore[operator]
            batch = loader.read(given, self.normalised.task, self.callback.unpack)
        self.batch = Batch(*(part.clone() for part in batch))  # the step may change its own in place
        if self.listener:
            self.listener.start(self.batch.images)

    def after_step(self) -> None:
        with seeded(self.module.device, 0):
            outputs = self._heard()
            pixels = self.batch._replace(images=self.normalised.pixels(self.batch.images))
            if self.takes_outputs and isinstance(self.model, Supervised):
                self.recording.add(pixels, measured(partial(self.model.measure, outputs=outputs), pixels))
            elif self.measures_batches:
                self.recording.measure(pixels)
            else:
                self.recording.add(pixels)

    def _heard(self) -> Tensor | None:
        if not self.listener:
            return None
        with self.trainer.precision_plugin.forward_context():
            outputs = self.listener.outputs(self.batch.images)
        if not self.takes_outputs:  # one batch has shown whether the step treats its images as the callback will
            self.listener = None
        return outputs

    def log(self) -> None:
        figures: dict[str, float] = {}
        for loader, recording in self.loaders.values():
            # Attacks and flows need gradients, which Lightning's inference mode would forbid.
            with closing(recording), torch.inference_mode(False), torch.no_grad(), seeded(self.module.device, 0):
                trial = recording.trial(shared=True)
                sections = [evaluate(evaluation, trial) for evaluation in self.callback.evaluations]
            for found in sections:
                figures |= loader.keyed(found.flat(self.callback.prefix))
                if self.trainer.is_global_zero and not self.trainer.sanity_checking:
                    self._show(found, loader)
        log_figures(self.module, self._not_taken(figures))

    def _show(self, found: Findings, loader: Loader) -> None:
        callback, trainer = self.callback, self.trainer
        key = f"{loader.prefix}{callback.prefix}{{}}{loader.suffix}"
        takers = (*trainer.loggers, *_callbacks(trainer))
        log_pictures(takers, found, key, trainer.global_step, images=callback.log_images)
        for note in found.notes:
            if not found.cells and note.startswith("Not measured"):
                warnings.warn(f"{found.title}: {note}", stacklevel=2)

    def _not_taken(self, figures: dict[str, float]) -> dict[str, float]:
        """Under a key that is logged twice, Lightning would keep one figure or a mixture, and not say which."""
        own: dict[str, float] = getattr(self.module, "own_figures", dict)()
        figures = {key: value for key, value in figures.items() if key not in own}
        for other in _callbacks(self.trainer):
            if isinstance(other, Evaluate) and other is not self.callback and (both := other._keys & set(figures)):
                raise InputError(f"Two callbacks log {listing(sorted(both), 3)}. Give one of them a prefix=.")
        self.callback._keys |= set(figures)
        if taken := set(figures) & set(logged_since(self.trainer, self.earlier)):
            warnings.warn(
                f"The module logs {listing(sorted(taken))} itself, and that is what is kept. For "
                f"{type(self.callback).__name__}'s as well, give it a prefix=.",
                stacklevel=2,
            )
        return {key: value for key, value in figures.items() if key not in taken}


_SHARDED = (DeepSpeedStrategy, FSDPStrategy, ModelParallelStrategy)


def _callbacks(trainer: Trainer) -> list[Callback]:
    return trainer.callbacks  # type: ignore[attr-defined]


def _on_pixels(own: Model[Any] | None, normalised: Normalised) -> Model[Any]:
    """A model of single-precision pixels in [0, 1]: the module's own, if it has one that takes those."""
    as_it_is = normalised.mean is None and next(normalised.parameters(), torch.empty(0)).dtype == torch.float32
    if own is None or (isinstance(own, Supervised) and not as_it_is):
        return around(normalised, own.classes if own else None)
    if normalised.mean is not None:
        raise InputError(f"A {own.kind} takes its data as it is, so leave out mean= and std=.")
    return own


def _network_of(module: LightningModule, find: Callable[[Any], Callable[[Tensor], Tensor]] | None) -> nn.Module:
    if find is None and type(module).forward is LightningModule.forward:
        raise InputError(
            f"{type(module).__name__} has no forward. Say what maps its images to logits, as in "
            "network=lambda module: module.model."
        )
    network = module if find is None else find(module)
    if isinstance(network, Predictor):  # its draws must pool in its own way
        return Calling(partial(as_logits, network), network)
    return network if isinstance(network, nn.Module) else Calling(network, module)


def _is_last_validation(trainer: Trainer) -> bool:
    """Whether training ends, by its steps or its epochs, before another validation would come."""
    in_last_epoch = trainer.current_epoch + 1 == trainer.max_epochs
    return trainer.global_step == trainer.max_steps or (in_last_epoch and trainer.is_last_batch)
