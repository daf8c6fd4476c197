"""A density model."""

import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from uq_lightning.core.runtime import derive_seed, device_of, full_precision
from uq_lightning.core.settings import Count, NonNegative, Seed, checked, describe, rebuild
from uq_lightning.data.gathering import Values
from uq_lightning.data.image_set import Batch, ImageSet, fingerprint
from uq_lightning.data.preprocessing import Preprocessing
from uq_lightning.densities import Densities
from uq_lightning.flows.architectures import FlowArchitecture
from uq_lightning.flows.pixels import Dequantisation
from uq_lightning.flows.solver import Meter, Solver
from uq_lightning.flows.stack import Stack, log_density
from uq_lightning.models.base import Model


class Flow(Model[Densities]):
    """`predict` gives bits/dim and novelty, and `sample` new images.

    Attributes:
        pixels: None for data that is continuous already.
        solver: The accurate one, behind every reported figure.
        exact: Whether reported figures use the exact divergence, at one backward pass for each dimension.
    """

    kind = "flow"
    network: Stack

    def __init__(
        self,
        architecture: FlowArchitecture | Stack,
        preprocessing: Preprocessing,
        pixels: Dequantisation | None,
        solver: Solver = Solver(),  # noqa: B008 - frozen
        exact: bool = False,
    ) -> None:
        stack = architecture if isinstance(architecture, Stack) else architecture.build(preprocessing.shape)
        super().__init__(stack, preprocessing)
        self.architecture, self.pixels, self.solver, self.exact = architecture, pixels, solver, exact

    def forward(
        self,
        images: Tensor,
        solver: Solver | None = None,
        exact: bool | None = None,
        meter: Meter | None = None,
        uniform: Callable[[Tensor], Tensor] = torch.rand_like,
    ) -> dict[str, Tensor]:
        """Each image's `bits_per_dim`, `kinetic_energy` and `jacobian_norm`. `uniform` supplies all the randomness."""

        def probe(like: Tensor) -> Tensor:
            return torch.where(uniform(like) < 0.5, -1, 1).to(like)

        with full_precision(images.device):
            points, volume = self.points(images, uniform)
            exact = self.exact if exact is None else exact
            moved = self.network(points, solver or self.solver, None if exact else probe, meter)
        bits = -(log_density(moved) + volume) / (images[0].numel() * math.log(2))
        return {"bits_per_dim": bits, "kinetic_energy": moved.kinetic, "jacobian_norm": moved.jacobian}

    def points(self, images: Tensor, uniform: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor | float]:
        """The real numbers that the network is given, and what their change of variables adds to the log-density."""
        return self.pixels(images, uniform(images)) if self.pixels else (images, 0.0)

    def measure(self, batch: Batch, solver: Solver | None = None) -> dict[str, Tensor]:
        """An image's own pixels seed its noise, so that it scores the same alone as in a folder."""
        levels = (self.pixels.quantise(batch.images) if self.pixels else batch.images).float().cpu().numpy()
        streams, meter = [np.random.default_rng(fingerprint(image)) for image in levels], Meter()

        def uniform(like: Tensor) -> Tensor:
            return torch.from_numpy(np.stack([stream.random(like.shape[1:], np.float32) for stream in streams])).to(
                like
            )

        with torch.inference_mode(False), torch.no_grad():  # the divergence needs gradients, which that mode forbids
            values = self(self._like_weights(batch.images).clone(), solver, meter=meter, uniform=uniform)
        return values | {"function_evaluations": torch.full((len(levels),), meter.evaluations)}

    @checked
    def sample(self, count: Count, temperature: NonNegative = 1.0, seed: Seed = 0, *, start: Seed = 0) -> Tensor:
        """Samples number `start` onwards, each fixed by `seed` and its number. `temperature` scales the latent."""
        generators = (
            torch.Generator().manual_seed(derive_seed(seed, number)) for number in range(start, start + count)
        )
        latent = torch.stack([torch.randn(math.prod(self.network.shape), generator=each) for each in generators])
        with torch.no_grad(), full_precision(device_of(self)):
            points = self.network.inverse(temperature * self._like_weights(latent), self.solver)
        return self.pixels.inverse(points) if self.pixels else points

    def _like_weights(self, values: Tensor) -> Tensor:
        return values.to(next(self.parameters(), values))

    def record(self, values: Values, images: ImageSet) -> Densities:
        scores = {name: value for name, value in values.items() if name not in ("index", "bits_per_dim")}
        bits = values["bits_per_dim"].astype(np.float64)
        return Densities(images.ids, bits, scores, columns=images.columns, groups=images.groups)

    def table(self, record: Densities) -> pd.DataFrame:
        novelty = np.nan if record.novelty is None else record.novelty
        refer = 0 if record.refer is None else record.refer.astype(int)
        return pd.DataFrame({"id": record.ids, "bits_per_dim": record.bits_per_dim, "novelty": novelty, "refer": refer})

    def uncertainties(self, record: Densities) -> dict[str, np.ndarray]:
        return ({} if record.novelty is None else {"novelty": record.novelty}) | {"bits_per_dim": record.bits_per_dim}

    def parts(self) -> dict[str, Any]:
        named = {"network": self.architecture, "pixels": self.pixels, "solver": self.solver, "exact": self.exact}
        return {name: describe(part) for name, part in named.items()}

    @classmethod
    def from_parts(cls, parts: dict[str, Any], preprocessing: Preprocessing) -> Self:
        architecture, pixels, solver, exact = rebuild(
            [parts[name] for name in ("network", "pixels", "solver", "exact")]
        )
        return cls(architecture, preprocessing, pixels, solver, exact)
