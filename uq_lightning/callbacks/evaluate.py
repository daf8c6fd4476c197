"""The callback that runs any Evaluations during validation and test."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import EarlyStopping
from torch import Tensor, distributed, nn

from uq_lightning.callbacks.following import StepInspector, follow_step
from uq_lightning.callbacks.loaders import Loader, log_before_module, logged_since
from uq_lightning.callbacks.loggers import log_charts
from uq_lightning.callbacks.network import Function, model_on_pixels, network_of
from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.runtime import seeded, uncompiled
from uq_lightning.core.settings import Count, checked
from uq_lightning.core.task import Task
from uq_lightning.data.gathering import measured
from uq_lightning.data.image_set import Batch, ImageSet
from uq_lightning.evaluations.context import EvaluationContext, evaluate
from uq_lightning.evaluations.recording import Recording, need_images
from uq_lightning.evaluations.section import ReportSection
from uq_lightning.models.model import Model
from uq_lightning.models.suitability import require_suitable
from uq_lightning.models.wrapping import Wrapper
from uq_lightning.nn.own import Normalised, Statistic
from uq_lightning.tasks.known import task_of

_SANITY_IMAGES = 2  # enough to find a mistake, where an image may take thousands of passes


class Evaluate(Callback):
    """Log each Evaluation's metrics as `val/<prefix><key>` or `test/<prefix><key>`, and send its charts to the loggers.

    It works on any LightningModule, and changes neither its weights, its mode nor the random streams. It measures the
    weights that the module's step validated, and refuses a step that scores something other than `forward`, unless
    `network` is given. Under DDP every image counts once, so the metrics are those of one process. With several
    loaders, keys end in `/dataloader_idx_0`.

    Args:
        evaluations: What to measure.
        predictor: Wraps the network, as test-time augmentation does. Without it the metrics are of one pass, which
            is taken from the module's own step where that calls the network on the batch's images.
        prefix: Keeps these keys apart from those of the module, or of another callback.
        every_n_validations: During `fit`, run at every nth validation, and at each after which training may end,
            also by `EarlyStopping`.
        max_images: Use a random sample of this size. It is the same at every validation, unless the loader shuffles.
        mean: With `std`, how the loader has normalised pixels in [0, 1].
        network: What maps the batch's images to the logits that the step scores, where `forward` does not: a function
            from the module to it, or the name of the module's part or method.
        unpack: From a batch to its images and labels, where it is no pair, nor a dict with the usual keys.
        task: `uq.tasks.Multilabel()`, `Regression()` or `Segmentation()`, where neither module nor network has one.
        log_images: Also send images of the data, or a flow's samples, to the loggers. They may show patients.

    Example:
        ```python
        callback = uq.callbacks.Evaluate([uq.evaluations.Discrimination(), uq.evaluations.Referral()])
        trainer = lightning.Trainer(callbacks=[callback])  # logs val/accuracy, val/aurc, …
        ```
    """

    @checked
    def __init__(
        self,
        evaluations: Sequence[Function],
        predictor: Wrapper | None = None,
        prefix: str = "",
        every_n_validations: Count = 1,
        max_images: Count | None = None,
        *,
        mean: Statistic | None = None,
        std: Statistic | None = None,
        network: Function | str | None = None,
        unpack: Function | None = None,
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
        self._epoch: _Epoch | None = None

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint["uq_validations"] = self._validations  # the same for each of these callbacks

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        # Checkpoints of 0.2 and earlier hold the count as each callback's state.
        earlier = (state["validations"] for state in checkpoint["callbacks"].values() if list(state) == ["validations"])
        self._validations = checkpoint.get("uq_validations", next(earlier, 0))

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._keys = set()

    def dry_run(self, model: Model, images: ImageSet) -> set[str]:
        """Refuse a bad setting before training starts, and give the keys that every validation will log."""
        require_suitable(model, self.evaluations)
        context: EvaluationContext = EvaluationContext(self._with_predictor(model), images, resamples=0)
        if self.every_n_validations > 1:
            return set()
        return {key for each in self.evaluations for key in evaluate(each, context).flat(f"val/{self.prefix}")}

    def on_validation_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        due = True
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._validations += 1
            due = self._validations % self.every_n_validations == 0 or _may_be_last_validation(trainer)
        self._epoch = _Epoch(self, trainer, pl_module) if due else None

    def on_test_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._epoch = _Epoch(self, trainer, pl_module)

    def on_validation_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        if self._epoch:
            self._epoch.before_step(dataloader_idx)

    def on_validation_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any) -> None:
        if self._epoch:
            self._epoch.after_step()

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        finished, self._epoch = self._epoch, None
        if finished:
            finished.log()

    on_test_batch_start = on_validation_batch_start
    on_test_batch_end = on_validation_batch_end
    on_test_epoch_end = on_validation_epoch_end

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        if self._epoch:
            self._epoch.stop_following()
        self._epoch = None

    def _with_predictor(self, model: Model) -> Model:
        return model.bare(self.predictor) if self.predictor else model.bare()


class _LoaderEvaluation:
    """One callback's work on one loader. It is set up at the first step, when every hook has prepared the module."""

    def __init__(self, callback: Evaluate, trainer: Trainer, module: LightningModule, number: int) -> None:
        self.callback, self.module, self.loader = callback, module, Loader(trainer, number)
        own: Model | None = None if callback.network else getattr(module, "evaluated_model", None)
        self.own, self.is_ours = own, own is not None
        network = network_of(module, callback.network) if own is None else own.network
        carrier = network if isinstance(getattr(network, "task", None), Task) else module
        self.task = callback.task or task_of(carrier)
        self.normalised = Normalised(network, callback.mean, callback.std, self.task)
        if own is not None and self.task != task_of(network):
            raise InputError("This module takes its task from its network's attribute `task`. Set that instead.")
        self.model = callback._with_predictor(model_on_pixels(own, self.normalised))
        require_suitable(self.model, callback.evaluations)

        needs_images, max_images = need_images(callback.evaluations), callback.max_images
        if trainer.sanity_checking and (needs_images or callback.predictor):
            max_images = _SANITY_IMAGES
        # A sample is known only at the end. What is costly for each image waits until then.
        is_cheap = self.model.has_draws and not callback.predictor
        self.is_deferred = needs_images or bool(max_images and not is_cheap)
        self.takes_outputs = is_cheap and not self.is_deferred
        self.recording = Recording(self.model, self.loader.source, keep=self.is_deferred, max_images=max_images)
        is_traced = not (self.is_ours and _has_our_step(module))
        self.inspector = StepInspector(
            trainer,
            network,
            self.task if self.model.has_draws else None,
            is_named=bool(callback.network) or not is_traced,
            is_traced=is_traced,
            is_deferred=self.is_deferred,
        )

    def read(self, given: object) -> None:
        with seeded(self.module.device, 0):
            if self.is_ours and not self.callback.unpack:
                given = self.module.read(given)  # type: ignore[operator]
                if self.own and self.own.preprocessing.shape and not self.model.preprocessing.shape:
                    # A user's field has learnt its shape from this batch.
                    self.model.preprocessing, self.model.task = self.own.preprocessing, self.own.task
            batch = self.loader.read(given, self.task, self.callback.unpack)
        self.batch = Batch(*(part.clone() for part in batch))  # the step may change its own in place

    def record(self) -> None:
        with seeded(self.module.device, 0):
            outputs = self.inspector.outputs(self.batch)
            pixels = self.batch._replace(images=self.normalised.pixels(self.batch.images))
            model = self.model
            if self.is_deferred:
                self.recording.add(pixels)
            # A Lipschitz network's radius needs a pass of its own.
            elif self.takes_outputs and outputs is not None and not model.gives_radius:
                with uncompiled():
                    self.recording.add(pixels, measured(partial(model.measure, outputs=outputs), pixels))
            else:
                self.inspector.confirm()
                with self.inspector.restored():
                    self.recording.measure(pixels)

    def findings(self) -> list[ReportSection]:
        """Run the Evaluations on what was recorded. Every process must call it."""
        # Attacks and flows need gradients, which Lightning's inference mode would forbid.
        with torch.inference_mode(False), torch.no_grad(), seeded(self.module.device, 0):
            context = self.recording.context(shared=True)
            return [evaluate(evaluation, context) for evaluation in self.callback.evaluations]


class _Epoch:
    """One callback's work during one validation or test."""

    def __init__(self, callback: Evaluate, trainer: Trainer, module: LightningModule) -> None:
        self.callback, self.trainer, self.module = callback, trainer, module
        self.loaders: dict[int, _LoaderEvaluation] = {}
        self.earlier = dict(trainer.callback_metrics)
        self.stop_following: Callable[[], None] = lambda: None
        self._refusal: InputError | None = None

    def before_step(self, number: int) -> None:
        self._number = number
        if not self._refusal:
            self.stop_following = follow_step(self.trainer, self._begin_step)

    def _begin_step(self, batch: object) -> tuple[StepInspector, Tensor] | None:
        with self._refusing_together():
            if self._number not in self.loaders:
                self.loaders[self._number] = _LoaderEvaluation(self.callback, self.trainer, self.module, self._number)
            current = self.loaders[self._number]
            current.read(batch)
            return current.inspector, current.batch.images
        return None

    def after_step(self) -> None:
        if not self._refusal:
            with self._refusing_together():
                self.loaders[self._number].record()

    @contextmanager
    def _refusing_together(self) -> Iterator[None]:
        """Hold a refusal back until `_refuse`: under DDP, a process that stopped alone would hang the others."""
        try:
            yield
        except InputError as error:
            if not distributed.is_initialized():
                raise
            self._refusal = self._refusal or error

    def _refuse(self) -> None:
        if distributed.is_initialized():
            reasons = [""] * distributed.get_world_size()
            distributed.all_gather_object(reasons, str(self._refusal or ""))
            if any(reasons):
                raise self._refusal or InputError(next(filter(None, reasons)))

    def log(self) -> None:
        metrics: dict[str, float] = {}
        for each in self.loaders.values():
            if each.is_deferred and not self._refusal:
                with self._refusing_together():
                    each.inspector.confirm()
        self._refuse()
        for each in self.loaders.values():
            with closing(each.recording), each.inspector.restored():
                sections = each.findings()
            for found in sections:
                metrics |= each.loader.keyed(found.flat(self.callback.prefix))
                if self.trainer.is_global_zero and not self.trainer.sanity_checking:
                    self._show(found, each.loader)
        log_before_module(self.module, self._not_taken(metrics))

    def _show(self, found: ReportSection, loader: Loader) -> None:
        callback, trainer = self.callback, self.trainer
        key = f"{loader.prefix}{callback.prefix}{{}}{loader.suffix}"
        destinations = (*trainer.loggers, *_callbacks(trainer))
        log_charts(destinations, found, key, trainer.global_step, images=callback.log_images)
        for note in found.notes:
            if not found.cells and note.startswith("Not measured"):
                warnings.warn(f"{found.title}: {note}", stacklevel=2)

    def _not_taken(self, metrics: dict[str, float]) -> dict[str, float]:
        """Drop or refuse keys that are logged already, of which Lightning would silently keep one or a mixture."""
        own: dict[str, float] = getattr(self.module, "own_metrics", dict)()
        metrics = {key: value for key, value in metrics.items() if key not in own}
        for other in _callbacks(self.trainer):
            if isinstance(other, Evaluate) and other is not self.callback and (both := other._keys & set(metrics)):
                raise InputError(f"Two callbacks log {listing(sorted(both), 3)}. Give one of them a prefix=.")
        self.callback._keys |= set(metrics)
        if taken := set(metrics) & set(logged_since(self.trainer, self.earlier)):
            warnings.warn(
                f"The module logs {listing(sorted(taken))} itself, and that is what is kept. For "
                f"{type(self.callback).__name__}'s as well, give it a prefix=.",
                stacklevel=2,
            )
        return {key: value for key, value in metrics.items() if key not in taken}


def _has_our_step(module: LightningModule) -> bool:
    """Whether the module validates by this package's own code, and not by a subclass's."""
    steps = (module.validation_step, module.test_step, getattr(module, "measure", None))
    return all(getattr(step, "__module__", "").startswith("uq_lightning.") for step in steps)


def _callbacks(trainer: Trainer) -> list[Callback]:
    return trainer.callbacks  # type: ignore[attr-defined]


def _may_be_last_validation(trainer: Trainer) -> bool:
    """Whether training may end before another validation: by its steps, its epochs, its time or early stopping."""
    epochs_left = (trainer.max_epochs or 0) - trainer.current_epoch - 1
    in_last_epoch = 0 <= epochs_left < (trainer.check_val_every_n_epoch or 1)
    if trainer.should_stop or trainer.global_step == trainer.max_steps or (in_last_epoch and trainer.is_last_batch):
        return True
    return any(
        each.wait_count + 1 >= each.patience or (each.stopping_threshold, each.divergence_threshold) != (None, None)
        for each in _callbacks(trainer)
        if isinstance(each, EarlyStopping)
    )
