"""Training a continuous flow by maximum likelihood, with the kinetic and Jacobian penalties."""

import logging
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal

from torch import Tensor

from uq_lightning.data.catalogue import Catalogue
from uq_lightning.data.image_set import Batch
from uq_lightning.errors import InputError
from uq_lightning.evaluations.density import Density
from uq_lightning.evaluations.trial import Trial
from uq_lightning.flows.architectures import FlowArchitecture
from uq_lightning.flows.pixels import Dequantisation
from uq_lightning.flows.solver import Meter, Solver
from uq_lightning.models.flow import Flow
from uq_lightning.runtime import full_precision
from uq_lightning.settings import NonNegative, checked, settings
from uq_lightning.training.module import Optimizer, TrainingModule
from uq_lightning.training.schedules import Schedule

if TYPE_CHECKING:
    from uq_lightning.training.job import Job

log = logging.getLogger(__name__)

LARGEST_GAP = 0.02  # bits/dim between the training solver and the accurate one

Divergence = Literal["hutchinson", "exact"]


@settings
class Likelihood:
    """How a flow's reported bits/dim is defined and computed. `levels` defaults to the data's own."""

    levels: int | None = None
    alpha: float = 0.05
    solver: Solver = Solver()
    divergence: Divergence = "hutchinson"


class FlowModule(TrainingModule):
    """Bits/dim + `kinetic` × kinetic energy + `jacobian` × Jacobian norm. With both at zero this is FFJORD."""

    model: Flow

    @checked
    def __init__(
        self,
        model: Flow,
        optimizer: Optimizer,
        schedule: Schedule,
        solver: Solver,
        likelihood: Likelihood,
        kinetic: NonNegative = 0.01,
        jacobian: NonNegative = 0.01,
        divergence: Divergence = "hutchinson",
        augmentation: Callable[[Tensor], Tensor] | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(model, optimizer, schedule, seed)
        self.solver, self.exact, self.augmentation = solver, divergence == "exact", augmentation
        self.weights = {"kinetic_energy": kinetic, "jacobian_norm": jacobian}
        if (pixels := model.pixels) and pixels != Dequantisation(likelihood.levels or pixels.levels, likelihood.alpha):
            raise InputError(
                f"The checkpoint was trained with model.likelihood.levels={pixels.levels} and "
                f"model.likelihood.alpha={pixels.alpha}, which cannot be changed."
            )
        model.solver, model.exact = likelihood.solver, likelihood.divergence == "exact"

    @classmethod
    def initial_model(cls, job: "Job", catalogue: Catalogue) -> Flow:
        if job.checkpoint:
            return job.start(Flow).bare()
        if not isinstance(job.network, FlowArchitecture):
            raise InputError("A flow needs network=flow_mlp or network=flow_multiscale.")
        likelihood, images = job.model.keywords["likelihood"], len(job.preprocessing.shape) == 3
        pixels = Dequantisation(likelihood.levels or catalogue.levels, likelihood.alpha) if images else None
        return Flow(job.network, job.preprocessing, pixels)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        self._meter = Meter()
        images = self.augmentation(batch.images) if self.augmentation else batch.images
        values = {name: each.mean() for name, each in self.model(images, self.solver, self.exact, self._meter).items()}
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

    def validation_figures(self, trial: Trial) -> dict[str, float]:
        figures = {key: value for key, value in Density()(trial).flat("val/").items() if value is not None}
        # With the same noise and probes, so that the solver is all that differs.
        coarse = trial.collect(lambda batch: self.model.measure(batch, self.solver), "Training solver")["bits_per_dim"]
        figures["val/solver_gap"] = figures["val/bits_per_dim"] - float(coarse.mean())
        for concern in self.concerns(figures):
            log.warning("Warning at step %d: %s", self.global_step, concern)
        return figures

    def concerns(self, figures: Mapping[str, float]) -> list[str]:
        gap = abs(figures.get("val/solver_gap", 0))
        text = (
            f"The training solver and the accurate one disagree by {gap:.3f} bits/dim, so training may be exploiting "
            "its error. Reported figures are the accurate solver's. Lower solver.step, or raise the penalties."
        )
        return [text] if gap > LARGEST_GAP else []
