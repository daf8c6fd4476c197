"""Making sure that a callback measures the function and the weights that the module's step validated."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.strategies import DeepSpeedStrategy, FSDPStrategy, ModelParallelStrategy
from torch import Tensor, nn

from uq_lightning.callbacks.following.capture import Call, OutputCapture
from uq_lightning.callbacks.following.scoring import Scored, tolerance
from uq_lightning.callbacks.following.tracing import Trace, untraced
from uq_lightning.callbacks.following.weights import Weights
from uq_lightning.callbacks.network import ADVICE
from uq_lightning.core.errors import InputError
from uq_lightning.core.runtime import evaluating, seeded, uncompiled
from uq_lightning.core.task import Task
from uq_lightning.data.augmentation import MovesWithImage
from uq_lightning.data.image_set import Batch
from uq_lightning.nn.own import Normalised
from uq_lightning.predictors.base import as_draws

SHARDED = (DeepSpeedStrategy, FSDPStrategy, ModelParallelStrategy)


class StepInspector:
    """Inspects the steps of one loader. The first is traced, and shows what the step scores and with which weights.

    Args:
        task: None for a model that gives no logits, of which only the weights are followed.
        is_named: Whether the user has said which network to measure, so that the step need not show it.
        is_traced: False for this package's own steps, which swap no weights.
        is_deferred: Whether the network runs again once the last step is over.
    """

    def __init__(
        self,
        trainer: Trainer,
        network: nn.Module,
        task: Task | None,
        *,
        is_named: bool,
        is_traced: bool,
        is_deferred: bool,
    ) -> None:
        if is_deferred and isinstance(trainer.strategy, SHARDED):
            raise InputError(
                f"This callback runs the network on each process alone, which {type(trainer.strategy).__name__} does "
                "not allow. Use DDP, or uq.evaluate after training."
            )
        self.trainer, self.network, self.task = trainer, network, task
        self.is_named, self.is_traced, self.is_deferred = is_named, is_traced, is_deferred
        self._has_masks = isinstance(task, MovesWithImage)
        self._capture = OutputCapture(network, most_axes=4 if self._has_masks else 3) if task else None
        self._calls: list[Call] = []
        self._is_first = True
        self._trace: Trace | None = None
        self._weights: Weights | None = None
        self._first_batch: tuple[Tensor, Tensor] | None = None  # the first batch, and the network's outputs for it

    @contextmanager
    def step(self, batch: object, images: Tensor) -> Iterator[None]:
        """Observe the step that runs inside the block. `images` must be a copy that the step cannot change."""
        with ExitStack() as stack:
            if self._capture:
                self._calls = stack.enter_context(self._capture.capturing(images))
            if self._is_first and self.is_traced:
                with untraced():
                    self._trace = Trace(batch, images, self._copy_weights, has_masks=self._has_masks)
                stack.enter_context(uncompiled())
                stack.enter_context(self._trace)
            yield

    def outputs(self, batch: Batch) -> Tensor | None:
        """The network's outputs in the step that just ended, if captured. A step that scored others is refused."""
        captured = None
        if self._capture:
            with uncompiled(), self.trainer.precision_plugin.forward_context():
                captured = self._capture.outputs(self._calls, batch.images)
        is_first, self._is_first = self._is_first, False
        return self._examine(batch, captured) if is_first else captured

    @contextmanager
    def restored(self) -> Iterator[None]:
        """Give the network the weights that the step used, inside the block, whatever has been swapped since."""
        with uncompiled(), self._weights.restored() if self._weights else nullcontext():
            yield

    def confirm(self) -> None:
        """Refuse a network that gives other outputs outside the step, as when a hook switches a flag."""
        if not self._first_batch:
            return
        (images, captured), self._first_batch = self._first_batch, None
        with self.restored():
            again = self._pass(self.network, images)
            # A network that draws at random never gives the same twice.
            if not _are_close(again, captured) and _are_close(again, self._pass(self.network, images, seed=1)):
                raise InputError(
                    "The network gives other outputs outside the module's step than inside it, with the same weights, "
                    "and the callback has to run it again. Give a function that sets it up as the step does, as in "
                    "network=lambda module: module.averaged_logits."
                )

    def _copy_weights(self) -> None:
        if not isinstance(self.trainer.strategy, SHARDED):
            self._weights = Weights(self.network)

    def _examine(self, batch: Batch, captured: Tensor | None) -> Tensor | None:
        scored, self._trace = Scored(self._trace) if self._trace else None, None
        if not (scored and self._weights):
            self._weights = None
            if self.is_deferred:
                self._copy_weights()
        elif not self.is_deferred:
            self._weights.forget_unchanged()
        outputs = captured
        if self.task and not self.is_named:
            with self.restored():
                outputs = self._require_scored(scored, batch, captured, self.task)
        if outputs is not None and self.is_traced and (self.is_deferred or captured is not None):
            self._first_batch = batch.images.clone(), outputs.clone()
        if self.is_deferred:
            self._capture = None
            if self._weights:
                self._weights.leave_device()
        return outputs

    def _require_scored(self, scored: Scored | None, batch: Batch, captured: Tensor | None, task: Task) -> Tensor:
        """The network's outputs for the batch. A step that scored other outputs or labels is refused."""
        name, images = type(self.trainer.lightning_module).__name__, batch.images
        step = f"{name}.{'test' if self.trainer.testing else 'validation'}_step"
        if not scored and self._capture and self._capture.missed:
            raise InputError(f"{step} calls its network on other images than the batch's. {ADVICE}")
        try:
            given = captured if captured is not None else self._pass(self.network, images)
            draws = as_draws(Normalised(self.network, task=task), images, given)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            advice = self._advice(scored, images, task)
            cause = str(error).rstrip(".")
            raise InputError(f"{name}.forward gives no logits for the batch's images: {cause}. {advice}") from error
        outputs = task.mean(draws) if given.ndim == draws.ndim else task.outputs(given, len(images))
        if scored and not scored.include(outputs, task):
            raise InputError(
                f"{step} scores other outputs than forward gives for the batch's images, so a callback's metrics would "
                f"be of another model. {self._advice(scored, images, task)} To measure forward all the same, give "
                "network=lambda module: module."
            )
        if scored and scored.have_other_labels(outputs, batch.labels, task):
            raise InputError(
                f"{step} scores other labels than the callback finds in the batch. Give it the step's, as in "
                "unpack=lambda batch: (batch[0], batch[1] > 0)."
            )
        return given

    def _advice(self, scored: Scored | None, images: Tensor, task: Task) -> str:
        for name, part in self.trainer.lightning_module.named_children():
            if scored and list(part.parameters()):
                with suppress(Exception):  # most parts do not take images
                    if scored.include(task.outputs(self._pass(part, images), len(images)), task):
                        return f"The step scores its part {name}, so give network=lambda module: module.{name}."
        return ADVICE

    def _pass(self, network: nn.Module, images: Tensor, seed: int = 0) -> Any:
        """Run the network on the images, in evaluation mode and in the step's own precision."""
        precision = self.trainer.precision_plugin.forward_context()
        with evaluating(network), torch.no_grad(), seeded(images.device, seed), precision:
            return Normalised(network)(images)


def _are_close(first: Tensor, second: Tensor) -> bool:
    if first.shape != second.shape:
        return False
    share = 4 * tolerance(first.dtype, second.dtype)
    size = max(1.0, float(second.nan_to_num(0, 0, 0).abs().max()))
    return first.float().allclose(second.float(), share, share * size, equal_nan=True)
