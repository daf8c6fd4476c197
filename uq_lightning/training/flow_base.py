"""What the two modules for flows share: the model around a velocity field, and its likelihood."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Literal, cast

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, IterableDataset

from uq_lightning.core.errors import InputError
from uq_lightning.core.runtime import seeded
from uq_lightning.core.settings import settings, storable
from uq_lightning.data.as_given import AsGiven
from uq_lightning.data.batches import without_labels
from uq_lightning.data.image_set import Batch, sampled
from uq_lightning.data.pixel_range import require_pixels
from uq_lightning.data.points import Vectors
from uq_lightning.evaluations.by_task import Density
from uq_lightning.evaluations.context import EvaluationContext
from uq_lightning.flows.architectures import OwnField
from uq_lightning.flows.pixels import Dequantisation
from uq_lightning.flows.solver import Solver
from uq_lightning.flows.stack import Stack
from uq_lightning.models.model import Model
from uq_lightning.storage.migration import migrated_module_state
from uq_lightning.storage.model import SavableModel
from uq_lightning.tasks import DensityEstimation
from uq_lightning.tasks.density.task import SCALING_POINTS, is_small
from uq_lightning.training.module import Optimizer, TrainingModule
from uq_lightning.training.schedules import Schedule

ADAM = partial(torch.optim.Adam, lr=1e-3)

Divergence = Literal["hutchinson", "exact"]


@storable
@settings
class Likelihood:
    """How a flow's reported bits/dim is defined and computed.

    Attributes:
        levels: Of grey. By default, the data's own.
        divergence: `auto` is exact for vectors of up to 64 numbers, and for a flow that is trained with the exact one.
    """

    levels: int | None = None
    alpha: float = 0.05
    solver: Solver = Solver()
    divergence: Divergence | Literal["auto"] = "auto"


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
        if not isinstance(flow, Model | Stack):
            flow = OwnField().around(flow)
        model = flow if isinstance(flow, Model) else SavableModel.of_flow(flow, DensityEstimation(), AsGiven())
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
        model.task = replace(self.density, solver=likelihood.solver)
        self._take_shape(self.stack.shape)

    @property
    def density(self) -> DensityEstimation:
        return cast(DensityEstimation, self.model.task)

    @property
    def stack(self) -> Stack:
        return cast(Stack, self.network)

    def _take_shape(self, shape: tuple[int, ...]) -> None:
        """A plain flow learns from its stack, or else from its first batch, whether it models images."""
        model, divergence = self.model, self.likelihood.divergence
        self.stack.take_shape(shape)
        model.task = replace(self.density, exact=is_small(shape) if divergence == "auto" else divergence == "exact")
        if shape and not model.preprocessing.shape:
            model.preprocessing = Vectors(shape[0]) if len(shape) == 1 else AsGiven(shape)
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
        if not self.stack.shape:
            self._take_shape(tuple(batch.images.shape[1:]))
        if batch.images.shape[1:] != self.stack.shape:
            raise InputError(f"This flow takes {list(self.stack.shape)}, not {list(batch.images.shape[1:])}.")
        return batch

    def check(self, batch: Batch, steps: int) -> None:
        require_pixels(batch.images)
        if (step := self.stack.standardisation) and not step.is_fitted:
            self.density.standardise(self.stack, batch.images if step.by_channel else self._many_points(batch))

    def _many_points(self, batch: Batch) -> Tensor:
        """A random sample of the training Dataset, or where that has no index, this batch."""
        loader = self.trainer.train_dataloader
        if (
            not isinstance(loader, DataLoader)
            or not loader.batch_sampler
            or isinstance(loader.dataset, IterableDataset)
        ):
            return batch.images
        with seeded(torch.device("cpu"), 0):
            items = [loader.dataset[row] for row in sampled(len(loader.dataset), SCALING_POINTS).tolist()]  # type: ignore[arg-type]
            points = self.read(loader.collate_fn(items)).images
        return points[points.flatten(1).isfinite().all(1)]  # the others are refused when their batch comes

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
        self._take_shape(self.stack.shape or tuple(checkpoint.get("shape", ())))
