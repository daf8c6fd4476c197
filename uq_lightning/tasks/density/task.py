"""The task of a normalising flow, which learns from no labels."""

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from uq_lightning.core.metric_spec import MetricSpec
from uq_lightning.core.record import Record
from uq_lightning.core.runtime import derive_seed, device_of, full_precision
from uq_lightning.core.settings import settings, storable
from uq_lightning.core.task import Pooling, Task
from uq_lightning.data.catalogue import Catalogue, Source
from uq_lightning.data.image_set import Batch, fingerprint
from uq_lightning.evaluations.by_task import TaskEvaluations
from uq_lightning.evaluations.saved import ResultFolder
from uq_lightning.flows.pixels import Dequantisation
from uq_lightning.flows.solver import Meter, Solver
from uq_lightning.flows.stack import log_density
from uq_lightning.models.model import Model
from uq_lightning.models.results import with_shared_columns
from uq_lightning.tasks.density.evaluations import density, samples

Uniform = Callable[[Tensor], Tensor]
_OUTPUTS = ("bits_per_dim", "kinetic_energy", "jacobian_norm")


@storable
@settings
class DensityEstimation(Task):
    """A flow's record has `bits_per_dim`, and once they have been fitted `novelty` and `refer`.

    Its scores are `kinetic_energy`, `jacobian_norm` and `function_evaluations`, from the same solves.

    Attributes:
        pixels: None for data that is continuous already.
        solver: The accurate one, behind every reported metric.
        exact: Whether reported metrics use the exact divergence, at one backward pass for each dimension.
    """

    pixels: Dequantisation | None = None
    solver: Solver = Solver()
    exact: bool = False

    title = "a flow"
    columns = ("bits_per_dim",)
    decisions = ("novelty",)
    metrics: ClassVar = {
        "bits_per_dim": MetricSpec("bits per dimension", False, lambda record: record.bits_per_dim),
        "function_evaluations": MetricSpec("function evaluations", False),
    }
    evaluations = TaskEvaluations(density=density, samples=samples)

    def read(self, source: Source) -> Catalogue:
        return source.read()

    @property
    def size(self) -> int:
        return len(_OUTPUTS)

    def encode(self, labels: Sequence[str]) -> None:
        """Labels are left out, whatever they are."""

    def build(self, architecture: Any, shape: tuple[int, ...], *, fetch: bool) -> nn.Module:
        return architecture.build(shape)

    def loss(self, outputs: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
        """The mean bits/dim of what `solve` gave."""
        return outputs[:, 0].mean()

    def summarise(self, predictor: Pooling, draws: Tensor) -> dict[str, Tensor]:
        return dict(zip(_OUTPUTS, predictor.pool(draws).T, strict=True))

    def points(self, images: Tensor, uniform: Uniform) -> tuple[Tensor, Tensor | float]:
        """The real numbers that the network is given, and what their change of variables adds to the log-density."""
        return self.pixels(images, uniform(images)) if self.pixels else (images, 0.0)

    def solve(
        self, network: nn.Module, images: Tensor, meter: Meter | None = None, uniform: Uniform = torch.rand_like
    ) -> Tensor:
        """Each image's bits/dim, kinetic energy and Jacobian norm, `[B, 3]`. `uniform` supplies all the randomness."""

        def probe(like: Tensor) -> Tensor:
            return torch.where(uniform(like) < 0.5, -1, 1).to(like)

        with full_precision(images.device):
            points, volume = self.points(images, uniform)
            moved = network(points, self.solver, None if self.exact else probe, meter)
        bits = -(log_density(moved) + volume) / (images[0].numel() * math.log(2))
        return torch.stack([bits, moved.kinetic, moved.jacobian], 1)

    def measure(self, model: Model, batch: Batch, *_: object) -> dict[str, Tensor]:
        """An image's own pixels seed its noise, so that it scores the same alone as in a folder."""
        levels = (self.pixels.quantise(batch.images) if self.pixels else batch.images).float().cpu().numpy()
        streams, meter = [np.random.default_rng(fingerprint(image)) for image in levels], Meter()

        def uniform(like: Tensor) -> Tensor:
            drawn = np.stack([stream.random(like.shape[1:], np.float32) for stream in streams])
            return torch.from_numpy(drawn).to(like)

        with torch.no_grad():
            outputs = self.solve(model.network, _like_weights(batch.images, model.network), meter, uniform)
        values = self.summarise(model.predictor, outputs.cpu().double()[:, None])
        return values | {"function_evaluations": torch.full((len(levels),), meter.evaluations)}

    def sample(self, network: Any, count: int, temperature: float, seed: int, start: int) -> Tensor:
        seeds = (derive_seed(seed, number) for number in range(start, start + count))
        size = math.prod(network.shape)
        latent = torch.stack([torch.randn(size, generator=torch.Generator().manual_seed(each)) for each in seeds])
        with torch.no_grad(), full_precision(device_of(network)):
            points = network.inverse(temperature * _like_weights(latent, network), self.solver)
        return self.pixels.inverse(points) if self.pixels else points

    def table(self, record: Record) -> pd.DataFrame:
        novelty = np.nan if record.novelty is None else record.novelty
        return with_shared_columns(record, {"bits_per_dim": record.bits_per_dim, "novelty": novelty})

    def scores(self, record: Record) -> dict[str, np.ndarray]:
        return {}

    @staticmethod
    def saved_names(run: ResultFolder) -> tuple[str, ...] | None:
        return () if "bits_per_dim" in run.predictions else None

    def uncertainties(self, record: Record) -> dict[str, np.ndarray]:
        return ({} if record.novelty is None else {"novelty": record.novelty}) | {"bits_per_dim": record.bits_per_dim}


def _like_weights(values: Tensor, network: nn.Module) -> Tensor:
    return values.to(next(network.parameters(), values))
