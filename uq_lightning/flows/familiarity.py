"""Out-of-distribution detection, with a flow in place of the Gaussian on the features' principal components."""

import math
from typing import Annotated, Self

import torch
from pydantic import Field
from torch import Tensor

from uq_lightning.core.runtime import full_precision, seeded
from uq_lightning.core.settings import Count, OpenFraction, Positive, checked, storable
from uq_lightning.flows.architectures import ResidualMLP
from uq_lightning.flows.matching import matching_loss
from uq_lightning.flows.solver import Solver
from uq_lightning.flows.stack import Stack, log_density
from uq_lightning.metrics.arrays import Array
from uq_lightning.posthoc.exposure import Limits
from uq_lightning.posthoc.familiarity import FeatureDistance, patients_of
from uq_lightning.posthoc.sites import SiteMap

_CPU = torch.device("cpu")
_NETWORK = ResidualMLP(width=128, depth=2)
_SOLVER = Solver("rk4", step=0.1)  # with fixed steps, no image's result depends on the others
_BATCH = 256
_NOISE = 4.0  # the share of a point's variance that is noise, times the patients for each dimension


@storable
class FeatureFlow(FeatureDistance):
    """As `FeatureDistance`, whose squares along the first `components` principal directions become −2 log p of a flow.

    The flow is trained by flow matching for `steps` steps, on the CPU. The threshold and its guarantee are the same.
    Few patients allow fewer components, and leave the flow little to add to the Gaussian.

    Example:
        ```python
        features = torch.randn(100, 4)
        check = uq.flows.FeatureFlow(steps=20).fit_reference(features)
        assert check.distance(features + 5).min() > check.distance(features).max()
        ```
    """

    leaves_out = False

    @checked
    def __init__(
        self,
        rate: OpenFraction = 0.02,
        shrinkage: OpenFraction = 0.1,
        components: Annotated[int, Field(gt=0, le=256)] = 32,
        steps: Count = 2000,
        reference: tuple[Tensor, ...] = (),
        threshold: float | None = None,
        patients: int = 0,
        exposures: Limits = (),
        weights: dict[str, Tensor] | None = None,
        lowest: float = 0.0,
        rest: Positive | None = None,
        limits: Limits = (),
        edge: Positive = 1.0,
        sites: SiteMap | None = None,
    ) -> None:
        super().__init__(rate, shrinkage, reference, threshold, patients, exposures, rest, limits, edge, sites)
        self.components, self.steps, self.weights, self.lowest = components, steps, weights, lowest

    def fit_reference(self, features: Tensor, groups: Array | None = None) -> Self:
        super().fit_reference(features, groups)
        self.weights, self.lowest = None, 0.0
        variances = self.reference[3][-self.components :]
        if not len(variances):
            return self
        # Noise keeps the flow from memorising the patients, and so from revealing who they were.
        share = _NOISE * len(variances) / (patients_of(features, groups).max() + 1)
        blur = (self.shrinkage / variances + share).sqrt()
        with seeded(_CPU, 0), torch.inference_mode(False), torch.enable_grad(), full_precision(_CPU):
            points = self._whitened(features.detach().cpu())[0][:, -self.components :].clone()
            flow = self._flow(points.shape[1]).train()
            optimizer = torch.optim.Adam(flow.parameters(), 3e-3)
            schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, self.steps)
            for _ in range(self.steps):
                batch = points[torch.randint(len(points), (_BATCH,))]
                optimizer.zero_grad()
                matching_loss(flow, math.sqrt(1 - share) * batch + blur * torch.randn_like(batch), power=1.0).backward()
                optimizer.step()
                schedule.step()
            self.weights = dict(flow.state_dict())
            # So that the distance starts at 0. Rounded, it is no image's own.
            self.lowest = self._deviance(points[:: math.ceil(len(points) / _BATCH)]).min().floor().item()
        return self

    def _squares(self, along: Tensor) -> Tensor:
        if not self.weights:
            return super()._squares(along)
        deviance = (self._deviance(along[:, -self.components :]) - self.lowest).clamp(min=0)
        return super()._squares(along[:, : -self.components]) + deviance

    def _deviance(self, points: Tensor) -> Tensor:
        """−2 log p, with the exact divergence."""
        with torch.inference_mode(False), torch.no_grad(), full_precision(points.device):
            flow = self._flow(points.shape[1]).to(points.device)
            return torch.cat([-2 * log_density(flow(part.clone(), _SOLVER, None)) for part in points.split(_BATCH)])

    def _flow(self, size: int) -> Stack:
        with seeded(_CPU, 0):
            flow = _NETWORK.build((size,))
        if self.weights:
            flow.load_state_dict(self.weights)
        return flow.eval()
