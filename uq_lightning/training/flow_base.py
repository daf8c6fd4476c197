"""What the two modules for flows share: the model around a velocity field, and its likelihood."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Literal, cast

import torch
from torch import Tensor, nn

from uq_lightning.core.errors import InputError
from uq_lightning.core.runtime import seeded
from uq_lightning.core.settings import settings, storable
from uq_lightning.data.as_given import AsGiven
from uq_lightning.data.batches import without_labels
from uq_lightning.data.image_set import Batch
from uq_lightning.data.pixel_range import require_pixels
from uq_lightning.evaluations.by_task import Density
from uq_lightning.evaluations.context import EvaluationContext
from uq_lightning.flows.continuous import ContinuousFlow
from uq_lightning.flows.pixels import Dequantisation
from uq_lightning.flows.solver import Solver
from uq_lightning.flows.stack import Stack
from uq_lightning.models.model import Model
from uq_lightning.storage.migration import migrated_module_state
from uq_lightning.storage.model import SavableModel
from uq_lightning.tasks import DensityEstimation
from uq_lightning.training.module import Optimizer, TrainingModule
from uq_lightning.training.schedules import Schedule

ADAM = partial(torch.optim.Adam, lr=1e-3)

Divergence = Literal["hutchinson", "exact"]


@storable
@settings
class Likelihood:
    """How a flow's reported bits/dim is defined and computed. `levels` defaults to the data's own."""

    levels: int | None = None
    alpha: float = 0.05
    solver: Solver = Solver()
    divergence: Divergence = "hutchinson"


class FlowTraining(TrainingModule):
    """A module whose model is a flow, which is validated by the accurate solver."""

    def __init__(
        self,
        flow: nn.Module,
        optimizer: Optimizer,
        schedule: Schedule,
        likelihood: Likelihood,
        augmentation: Callable[[Tensor], Tensor] | None,
        seed: int | None,
    ) -> None:
        model = flow if isinstance(flow, Model) else SavableModel.around(_as_stack(flow), DensityEstimation())
        if not isinstance(model.task, DensityEstimation):
            raise InputError(f"The checkpoint holds {model.task.title}, and a flow is needed here.")
        super().__init__(model, optimizer, schedule, seed)
        self.likelihood, self.augmentation = likelihood, augmentation
        if (pixels := self.density.pixels) and pixels != Dequantisation(
            likelihood.levels or pixels.levels, likelihood.alpha
        ):
            raise InputError(
                f"The checkpoint was trained with model.likelihood.levels={pixels.levels} and "
                f"model.likelihood.alpha={pixels.alpha}, which cannot be changed."
            )
        model.task = replace(self.density, solver=likelihood.solver, exact=likelihood.divergence == "exact")
        self._take_shape(self.stack.shape)

    @property
    def density(self) -> DensityEstimation:
        return cast(DensityEstimation, self.model.task)

    @property
    def stack(self) -> Stack:
        return cast(Stack, self.network)

    def _take_shape(self, shape: tuple[int, ...]) -> None:
        """A plain flow learns from its stack, or else from its first batch, whether it models images."""
        model = self.model
        if shape and not model.preprocessing.shape:
            model.preprocessing, self.stack.shape = AsGiven(shape), shape
            if len(shape) == 3:
                pixels = Dequantisation(self.likelihood.levels or 256, self.likelihood.alpha)
                model.task = replace(self.density, pixels=pixels)

    def read(self, batch: Any) -> Batch:
        """Labels are left out, whatever they are."""
        batch = batch if isinstance(batch, Batch) else super().read(without_labels(batch))
        if next(self.parameters()).dtype in (torch.float16, torch.bfloat16):
            raise InputError(
                "A flow's solver needs weights in single precision. Use precision='32-true', or a mixed one."
            )
        self._take_shape(tuple(batch.images.shape[1:]))
        if batch.images.shape[1:] != self.stack.shape:
            raise InputError(f"This flow takes {list(self.stack.shape)}, not {list(batch.images.shape[1:])}.")
        return batch

    def check(self, batch: Batch, steps: int) -> None:
        require_pixels(batch.images)
        if standardisation := self.stack.standardisation:
            with seeded(batch.images.device, 0):
                standardisation.fit_once(self.density.points(batch.images, torch.rand_like)[0])

    def forward(self, images: Tensor) -> Tensor:
        """Each image's bits/dim `[B]`, from the accurate solver."""
        batch = self.read(images)
        require_pixels(batch.images)
        return self.model.measure(batch)["bits_per_dim"]

    def predict_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> Tensor:
        return self(self.read(batch).images)

    def measure(self, batch: Batch) -> dict[str, Tensor]:
        require_pixels(batch.images)
        return self.model.measure(batch)

    def validation_metrics(self, context: EvaluationContext) -> dict[str, float]:
        """`bits_per_dim`, the two regularised quantities and the solver's work, all by the accurate solver."""
        return {key: value for key, value in Density()(context).flat("").items() if value is not None}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["shape"] = list(self.stack.shape)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        checkpoint["state_dict"] = migrated_module_state(checkpoint["state_dict"])
        self._take_shape(tuple(checkpoint.get("shape", ())))


def _as_stack(flow: nn.Module) -> Stack:
    if isinstance(flow, Stack):
        return flow
    if not isinstance(flow, ContinuousFlow) and len(inspect.signature(flow.forward).parameters) < 2:
        raise InputError(f"A flow's network is a velocity field, and {type(flow).__name__} does not take (t, z).")
    return Stack((), [], [flow if isinstance(flow, ContinuousFlow) else ContinuousFlow(flow)])
