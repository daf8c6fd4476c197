"""The task of a normalising flow, which learns from no labels."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.memory import Halving
from uq_lightning.core.metric_spec import MetricSpec
from uq_lightning.core.record import Record
from uq_lightning.core.runtime import derive_seed, device_of, full_precision, passes_per_batch, seeded
from uq_lightning.core.settings import settings, storable
from uq_lightning.core.task import Pooling, Task
from uq_lightning.data.catalogue import Catalogue, Source
from uq_lightning.data.image_set import Batch, ImageSet, fingerprint
from uq_lightning.evaluations.by_task import TaskEvaluations
from uq_lightning.evaluations.saved import ResultFolder
from uq_lightning.flows.pixels import Dequantisation
from uq_lightning.flows.solver import Meter, Solver
from uq_lightning.flows.stack import log_density
from uq_lightning.models.model import Model
from uq_lightning.models.results import with_shared_columns
from uq_lightning.tasks.density.evaluations import density, samples

Uniform = Callable[[Tensor], Tensor]
MOST_EXACT = 64
SCALING_POINTS = 4096  # from which the standardisation is fitted
_OUTPUTS = ("bits_per_dim", "kinetic_energy", "jacobian_norm")


@storable
@settings
class DensityEstimation(Task):
    """A flow's record has `bits_per_dim`, and once they have been fitted `novelty` and `refer`.

    Its scores are `kinetic_energy`, `jacobian_norm` and `function_evaluations`, from the same solves; and for vectors
    `log_prob`, in nats.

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

    def prepare(self, network: Any, splits: Mapping[str, ImageSet]) -> None:
        """One batch shows a channel's scale well enough, but not that of each coordinate."""
        if not network.standardisation or network.standardisation.by_channel:
            return
        train = splits["train"]
        if not self.pixels:
            _require_spread(train)
        sample = train.sample(SCALING_POINTS)
        self.standardise(network, sample[range(len(sample))].images)

    def standardise(self, network: Any, images: Tensor) -> None:
        """Fit the flow's first step to these images, unless it is fitted already."""
        with seeded(images.device, 0):
            network.standardisation.fit_once(self.points(images, torch.rand_like)[0])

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
        meter = Meter()
        with torch.no_grad():
            outputs = self.solve(model.network, batch.images, meter, self._own_noise(batch.images))
        values = self.summarise(model.predictor, outputs.cpu().double()[:, None])
        if batch.images.ndim == 2:
            values["log_prob"] = _in_nats(values["bits_per_dim"], batch.images)
        return values | {"function_evaluations": torch.full((len(outputs),), meter.evaluations)}

    def log_prob(self, network: nn.Module, points: Tensor, exact: bool | None) -> Tensor:
        """An adjoint keeps the memory from growing with the solver's steps."""
        exact = (self.exact or is_small(points.shape[1:])) if exact is None else exact
        own = replace(self, solver=replace(self.solver, adjoint=True), exact=exact)
        halving = Halving(passes_per_batch(points.shape[1:], points.device))
        bits = halving.map(lambda part: own.solve(network, part, uniform=own._own_noise(part))[:, 0], points)
        return _in_nats(bits, points)

    def _own_noise(self, images: Tensor) -> Uniform:
        """An image's own pixels seed its noise, so that it scores the same alone as in a folder."""
        if self.exact and not self.pixels:
            return torch.rand_like  # which is never called
        levels = (self.pixels.quantise(images) if self.pixels else images).detach().float().cpu().numpy()
        streams = [np.random.default_rng(fingerprint(image)) for image in levels]

        def uniform(like: Tensor) -> Tensor:
            drawn = np.stack([stream.random(like.shape[1:], np.float32) for stream in streams])
            return torch.from_numpy(drawn).to(like)

        return uniform

    def paths(self, network: Any, points: Tensor, frames: int) -> Tensor:
        """Those of images begin at the logits of their grey levels' centres."""
        with torch.no_grad(), full_precision(points.device):
            return network.paths(self.points(points, lambda like: torch.full_like(like, 0.5))[0], self.solver, frames)

    def sample(self, network: Any, count: int, temperature: float, seed: int, start: int) -> Tensor:
        seeds = (derive_seed(seed, number) for number in range(start, start + count))
        size = math.prod(network.shape)
        latent = torch.stack([torch.randn(size, generator=torch.Generator().manual_seed(each)) for each in seeds])
        latent = temperature * latent.to(next(network.parameters(), latent))
        with torch.no_grad(), full_precision(device_of(network)):
            points = Halving().map(lambda part: network.inverse(part, self.solver), latent)
        return self.pixels.inverse(points) if self.pixels else points

    def table(self, record: Record) -> pd.DataFrame:
        own = {"log_prob": record.values.get("log_prob"), "bits_per_dim": record.bits_per_dim}
        novelty = np.nan if record.novelty is None else record.novelty
        return with_shared_columns(record, own | {"novelty": novelty})

    def scores(self, record: Record) -> dict[str, np.ndarray]:
        return {}

    @staticmethod
    def saved_names(run: ResultFolder) -> tuple[str, ...] | None:
        return () if "bits_per_dim" in run.predictions else None

    def uncertainties(self, record: Record) -> dict[str, np.ndarray]:
        return ({} if record.novelty is None else {"novelty": record.novelty}) | {"bits_per_dim": record.bits_per_dim}


def _require_spread(points: ImageSet) -> None:
    if len(constant := np.flatnonzero(np.ptp(points[range(len(points))].images.numpy(), axis=0) == 0)):
        raise InputError(
            f"Coordinate {listing(constant + 1)} is the same in every training point, so they have no density. "
            "Leave it out, as by data.columns."
        )


def is_small(shape: Sequence[int]) -> bool:
    """Whether these are vectors whose exact divergence is cheap enough to be the default."""
    return len(shape) == 1 and shape[0] <= MOST_EXACT


def _in_nats(bits_per_dim: Tensor, points: Tensor) -> Tensor:
    return -bits_per_dim * (points[0].numel() * math.log(2))
