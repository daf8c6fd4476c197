"""Training a continuous flow by maximum likelihood, with the kinetic and Jacobian penalties."""

import inspect
import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal, cast

import torch
from torch import Tensor, nn

from uq_lightning.core.errors import InputError
from uq_lightning.core.runtime import full_precision, seeded
from uq_lightning.core.settings import NonNegative, settings, storable
from uq_lightning.data.as_given import AsGiven
from uq_lightning.data.batches import without_labels
from uq_lightning.data.image_set import Batch
from uq_lightning.data.pixel_range import require_pixels
from uq_lightning.evaluations.density import Density
from uq_lightning.evaluations.trial import Trial
from uq_lightning.flows.continuous import ContinuousFlow
from uq_lightning.flows.pixels import Dequantisation
from uq_lightning.flows.solver import Meter, Solver
from uq_lightning.flows.stack import Stack
from uq_lightning.models.migration import migrated_module_state
from uq_lightning.models.model import Model
from uq_lightning.tasks import DensityEstimation
from uq_lightning.training.arguments import remembered
from uq_lightning.training.module import Optimizer, TrainingModule
from uq_lightning.training.schedules import Cosine, Schedule

log = logging.getLogger(__name__)

LARGEST_GAP = 0.02  # bits/dim between the training solver and the accurate one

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
        model = flow if isinstance(flow, Model) else Model.around(_as_stack(flow), DensityEstimation())
        if model.task.is_supervised:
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

    def validation_metrics(self, trial: Trial) -> dict[str, float]:
        return {key: value for key, value in Density()(trial).flat("val/").items() if value is not None}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["shape"] = list(self.stack.shape)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        checkpoint["state_dict"] = migrated_module_state(checkpoint["state_dict"])
        self._take_shape(tuple(checkpoint.get("shape", ())))


class FlowModule(FlowTraining):
    """Bits/dim + `kinetic` × kinetic energy + `jacobian` × Jacobian norm (Finlay et al. 2020).

    With both at zero this is FFJORD (Grathwohl et al. 2019). It logs `val/bits_per_dim` and `val/solver_gap`.

    Args:
        flow: What `uq.flows.MLP().build(shape)` gives, a `ContinuousFlow`, a velocity field f(t, z) of your own, or a
            loaded model. Batches `[B, C, H, W]` are pixels in [0, 1], and others are points.
        solver: The one that trains. `likelihood` has the one behind the metrics.

    Example:
        ```python
        module = uq.training.FlowModule(uq.flows.MLP(hidden=(16,)).build(shape=(2,)))
        lightning.Trainer(max_epochs=1).fit(module, torch.utils.data.DataLoader(torch.randn(32, 2), batch_size=16))
        points = module.model.sample(4)
        ```
    """

    @remembered
    def __init__(
        self,
        flow: nn.Module,
        optimizer: Optimizer = ADAM,
        schedule: Schedule = Cosine(),  # noqa: B008 - frozen
        solver: Solver = Solver("rk4"),  # noqa: B008 - frozen
        likelihood: Likelihood = Likelihood(),  # noqa: B008 - frozen
        kinetic: NonNegative = 0.01,
        jacobian: NonNegative = 0.01,
        divergence: Divergence = "hutchinson",
        augmentation: Callable[[Tensor], Tensor] | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(flow, optimizer, schedule, likelihood, augmentation, seed)
        self.solver, self.exact = solver, divergence == "exact"
        self.weights = {"kinetic_energy": kinetic, "jacobian_norm": jacobian}

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        self._meter = Meter()
        images = self.augmentation(batch.images) if self.augmentation else batch.images
        solved = replace(self.density, solver=self.solver, exact=self.exact).solve(self.network, images, self._meter)
        values = {name: each.mean() for name, each in solved.items()}
        self._tally_evaluations("forward")
        penalties = (weight * values[name] for name, weight in self.weights.items() if weight)
        return {"loss": sum(penalties, values["bits_per_dim"]), **values}

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        with full_precision(self.device):  # an adaptive adjoint would chase the rounding
            super().backward(loss, *args, **kwargs)
        self._tally_evaluations("backward")

    def _tally_evaluations(self, direction: str) -> None:
        self.tally(f"function_evaluations_{direction}", self._meter.evaluations)
        self._meter.evaluations = 0

    def measure(self, batch: Batch) -> dict[str, Tensor]:
        # With the same noise and probes, so that the solver is all that differs.
        coarse = replace(self.density, solver=self.solver).measure(self.model, batch)
        return super().measure(batch) | {"coarse": coarse["bits_per_dim"]}

    def validation_metrics(self, trial: Trial) -> dict[str, float]:
        metrics = super().validation_metrics(replace(trial, known=trial.predictions.updated(coarse=None)))
        metrics["val/solver_gap"] = metrics["val/bits_per_dim"] - float(trial.predictions.coarse.mean())
        for warning in self.warnings_for(metrics):
            log.warning("Warning at step %d: %s", self.global_step, warning)
        return metrics

    def warnings_for(self, metrics: Mapping[str, float]) -> list[str]:
        gap = abs(metrics.get("val/solver_gap", 0))
        text = (
            f"The training solver and the accurate one disagree by {gap:.3f} bits/dim, so training may be exploiting "
            "its error. Reported metrics are the accurate solver's. Lower solver.step, or raise the penalties."
        )
        return [text] if gap > LARGEST_GAP else []


def _as_stack(flow: nn.Module) -> Stack:
    if isinstance(flow, Stack):
        return flow
    if not isinstance(flow, ContinuousFlow) and len(inspect.signature(flow.forward).parameters) < 2:
        raise InputError(f"A flow's network is a velocity field, and {type(flow).__name__} does not take (t, z).")
    return Stack((), [], [flow if isinstance(flow, ContinuousFlow) else ContinuousFlow(flow)])
