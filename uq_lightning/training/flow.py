"""Training a continuous flow by maximum likelihood, with the kinetic and Jacobian penalties."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from uq_lightning.core.runtime import full_precision, seeded
from uq_lightning.core.settings import NonNegative, Positive
from uq_lightning.data.image_set import Batch
from uq_lightning.evaluations.context import EvaluationContext
from uq_lightning.flows.solver import Meter, Solver
from uq_lightning.training.arguments import save_init_args
from uq_lightning.training.flow_base import ADAM, Divergence, FlowTraining, Likelihood
from uq_lightning.training.module import Optimizer
from uq_lightning.training.schedules import Cosine, Schedule

log = logging.getLogger(__name__)

LARGEST_GAP = 0.02  # bits/dim between the training solver and the accurate one
_STEPS_BETWEEN_CHECKS = 25  # one costs about as much as a step
_FINEST_STEP = 1 / 32


class FlowModule(FlowTraining):
    """Bits/dim + `kinetic` × kinetic energy + `jacobian` × Jacobian norm (Finlay et al. 2020).

    With both at zero this is FFJORD (Grathwohl et al. 2019). It logs `val/bits_per_dim` and `val/solver_gap`.

    Args:
        flow: What `uq.flows.MLP().build(shape)` gives, a `ContinuousFlow`, a velocity field f(t, z) of your own, or a
            loaded model. Batches `[B, C, H, W]` are pixels in [0, 1], and others are points.
        solver: The one that trains. `likelihood` has the one behind the metrics.
        max_gap: A fixed step is halved whenever half of it would change a batch's bits/dim by more than this, which is
            checked every 25 steps. None keeps it as it is.

    Example:
        ```python
        module = uq.training.FlowModule(uq.flows.MLP(hidden=(16,)).build(shape=(2,)))
        lightning.Trainer(max_epochs=1).fit(module, torch.utils.data.DataLoader(torch.randn(32, 2), batch_size=16))
        points = module.model.sample(4)
        ```
    """

    @save_init_args
    def __init__(
        self,
        flow: nn.Module,
        optimizer: Optimizer = ADAM,
        schedule: Schedule = Cosine(),  # noqa: B008 - frozen
        solver: Solver = Solver("rk4", step=1.0),  # noqa: B008 - frozen
        likelihood: Likelihood = Likelihood(),  # noqa: B008 - frozen
        kinetic: NonNegative = 0.1,
        jacobian: NonNegative = 0.1,
        divergence: Divergence = "hutchinson",
        augmentation: Callable[[Tensor], Tensor] | None = None,
        seed: int | None = None,
        max_gap: Positive | None = 0.05,
    ) -> None:
        if divergence == "exact" and likelihood.divergence == "auto":
            likelihood = replace(likelihood, divergence="exact")
        super().__init__(flow, optimizer, schedule, likelihood, augmentation, seed)
        self.solver, self.exact = solver, divergence == "exact"
        self.kinetic, self.jacobian, self.max_gap = kinetic, jacobian, max_gap

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        batch, self._meter = self.read(batch), Meter()
        with self.stepping(batch, batch_idx):
            images = self.augmentation(batch.images) if self.augmentation else batch.images
            if self.global_step % _STEPS_BETWEEN_CHECKS == 0:
                self._refine_solver(images)
            coarse = replace(self.density, solver=self.solver, exact=self.exact)
            outputs = coarse.solve(self.network, images, self._meter)
        bits, (_, kinetic, jacobian) = coarse.loss(outputs, batch.labels), outputs.mean(0)
        loss = bits + self.kinetic * kinetic + self.jacobian * jacobian
        self.log_step(loss=loss, bits_per_dim=bits, kinetic_energy=kinetic, jacobian_norm=jacobian)
        self._tally_evaluations("forward")
        return loss

    def _refine_solver(self, images: Tensor) -> None:
        """Halve a fixed step while that changes the batch's bits/dim by more than `max_gap`.

        A flow can learn to exploit a coarse solver, and claim a likelihood that it does not have.
        """

        @torch.no_grad()
        def bits(step: float) -> Tensor:
            with seeded(images.device, self.global_step):  # the same noise and probes for each grid
                density = replace(self.density, solver=replace(self.solver, step=step), exact=self.exact)
                return density.solve(self.network, images)[:, 0].mean()

        while self.max_gap and self.solver.has_fixed_steps and (step := self.solver.step) >= 2 * _FINEST_STEP:
            gap = float(self.trainer.strategy.reduce(bits(step / 2) - bits(step)))  # the processes' mean
            if not abs(gap) > self.max_gap:
                return
            self.solver = replace(self.solver, step=step / 2)
            log.info(
                "Step %d: the solver was off by %.3f bits/dim, so its step is now %g.", self.global_step, gap, step / 2
            )

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        with full_precision(self.device):  # an adaptive adjoint would chase the rounding
            super().backward(loss, *args, **kwargs)
        self._tally_evaluations("backward")

    def _tally_evaluations(self, direction: str) -> None:
        self.step_log.tally(f"function_evaluations_{direction}", self._meter.evaluations)
        self._meter.evaluations = 0

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self.record(batch, dataloader_idx)

    def measure(self, batch: Batch) -> dict[str, Tensor]:
        # With the same noise and probes, so that the solver is all that differs.
        coarse = replace(self.density, solver=self.solver).measure(self.model, batch)
        return super().measure(batch) | {"coarse": coarse["bits_per_dim"]}

    def validation_metrics(self, context: EvaluationContext) -> dict[str, float]:
        """Also `solver_gap`, by which the training solver's bits/dim are below the accurate one's."""
        metrics = super().validation_metrics(replace(context, known=context.predictions.updated(coarse=None)))
        metrics["solver_gap"] = metrics["bits_per_dim"] - float(context.predictions.coarse.mean())
        for warning in self.warnings_for({"val/solver_gap": metrics["solver_gap"]}):
            log.warning("Warning at step %d: %s", self.global_step, warning)
        return metrics

    def warnings_for(self, metrics: Mapping[str, float]) -> list[str]:
        gap = abs(metrics.get("val/solver_gap", 0))
        text = (
            f"The training solver and the accurate one disagree by {gap:.3f} bits/dim, so training may be exploiting "
            "its error. Reported metrics are the accurate solver's. Lower solver.step, or raise the penalties."
        )
        # Where training refines its solver, held-out data may lie a little past the gap at which it does.
        limit = 2 * self.max_gap if self.max_gap and self.solver.has_fixed_steps else LARGEST_GAP
        return [text] if gap > limit else []

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["solver_step"] = self.solver.step

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        if "solver_step" not in checkpoint:  # 0.2 and earlier had these defaults
            earlier = {"solver": Solver("rk4"), "kinetic": 0.01, "jacobian": 0.01, "max_gap": None}
            vars(self).update({name: value for name, value in earlier.items() if name not in self.hparams})
        elif self.max_gap:
            self.solver = replace(self.solver, step=min(self.solver.step, checkpoint["solver_step"]))
