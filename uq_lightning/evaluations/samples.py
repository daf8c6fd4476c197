"""What a flow has learnt, to be judged by eye."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from uq_lightning.core.runtime import device_of
from uq_lightning.core.settings import Count, NonNegative, settings, storable
from uq_lightning.data.image_set import sampled
from uq_lightning.evaluations.findings import Field, Findings, Gallery, Lines, Series
from uq_lightning.evaluations.trial import Trial
from uq_lightning.models.model import Model


@storable
@settings
class Samples:
    """Samples beside real images. For 2-D data: the density, samples beside real points, and the points' paths.

    Example:
        ```python
        callback = uq.callbacks.Evaluate([uq.evaluations.Samples(count=16)], log_images=True)  # beside a FlowModule
        ```
    """

    count: Count = 32
    temperature: NonNegative = 1.0

    reads = ("bits_per_dim",)

    def __call__(self, trial: Trial) -> Findings:
        found = Findings("Samples")
        if len(trial.images.shape) == 3:
            drawn = trial.model.sample(self.count, self.temperature).cpu().numpy()
            found.galleries.append(Gallery("Samples", f"At temperature {self.temperature:g}, unselected.", drawn, []))
            found.galleries.append(Gallery("Real images", "Drawn at random.", _some(trial, self.count).numpy(), []))
        elif trial.images.shape == (2,):
            self._plane(trial.model, _some(trial, 500), found)
        return found

    @torch.no_grad()
    def _plane(self, model: Model, real: torch.Tensor, found: Findings) -> None:
        reach, device = 1.3 * real.abs().max().item(), device_of(model)
        axis = (torch.arange(80, device=device) + 0.5) * reach / 40 - reach
        task: Any = model.task
        bits = (
            replace(task, exact=True)
            .solve(model.network, torch.cartesian_prod(axis, axis))["bits_per_dim"]
            .view(80, 80)
            .T
        )
        density = (-2 * math.log(2) * bits).exp().cpu().numpy()
        caption = f"It integrates to {density.sum() * (reach / 40) ** 2:.3f} over this square."
        found.charts["density"] = Field("Density", caption, "x", "y", density, reach)
        clouds = {"Real": real, "Sampled": model.sample(len(real), self.temperature).cpu()}
        series = [Series(name, points[:, 0].numpy(), points[:, 1].numpy(), "dots") for name, points in clouds.items()]
        found.charts["samples"] = Lines("Samples beside real points", "", "x", "y", series)
        stack: Any = model.network
        path = real[None, :60].to(device)
        for block in stack.last:
            path = torch.cat([path, block.move(path[-1], task.solver, np.linspace(0, 1, 21).tolist())[1:]])
        x, y = path.cpu().numpy().T
        series = [
            *(Series("", *line, colour=1) for line in zip(x, y, strict=True)),
            Series("Data", x[:, 0], y[:, 0], "points", 0),
        ]
        found.charts["paths"] = Lines(
            "Paths to the normal", "Straighter paths take fewer solver steps.", "x", "y", series
        )


def _some(trial: Trial, count: int) -> torch.Tensor:
    return torch.from_numpy(trial.pixels(sampled(len(trial.images), count)))
