"""A Gaussian over the weights that training passed through at its end (Maddox et al. 2019)."""

import math
from collections.abc import Callable
from typing import Annotated, cast

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from uq_lightning.core.errors import InputError
from uq_lightning.core.runtime import derive_seed, device_of, out_of_autocast, upload
from uq_lightning.core.settings import Count, NonNegative, Seed, checked, storable
from uq_lightning.data.image_set import ImageSet
from uq_lightning.nn.snapshots import Snapshots, sampled_weights, snapshots_in
from uq_lightning.predictors.base import Draws, Predictor, Score, as_draws, prediction_mode
from uq_lightning.predictors.batch_norm import NormStatisticsPredictor


@storable
class SWAG(NormStatisticsPredictor):
    """SWA-Gaussian: each draw is from N(mean, `scale` (diagonal + full covariance) / 2) of the `WeightSnapshots`.

    New weights need new norm statistics. `fit` records each draw's, as the `statistics` `[draws, 2, channels]` of
    each norm layer, from `batches` batches of training images. With `scale` 0, every draw is the averaged network.

    Statistics suit only the draws that they were recorded for, so the random numbers are the CPU's on any device, and
    `fit` notes that as `cpu_draws`. Statistics that come without it are taken to be of the present device's own draws.

    Example:
        ```python
        network = uq.nn.SmallConvNet(widths=(4,), hidden=8).build(classes=2, shape=(3, 8, 8))
        images = torch.rand(32, 3, 8, 8)
        loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(images, torch.arange(32) % 2), 4)
        module = uq.training.ClassifierModule(network, randomness=uq.nn.WeightSnapshots(count=3))
        lightning.Trainer(max_epochs=1).fit(module, loader)
        assert uq.predictors.SWAG(network, draws=5).fit(images)(images).shape == (32, 5, 2)
        ```
    """

    @checked
    def __init__(
        self,
        network: nn.Module,
        draws: Draws = 32,
        scale: NonNegative = 1.0,
        batches: Count = 8,
        batch_size: Annotated[int, Field(ge=2)] = 64,
        uncertainty: Score = "margin",
        seed: Seed = 0,
        statistics: tuple[Tensor, ...] = (),
        cpu_draws: bool = False,
    ) -> None:
        super().__init__(network, uncertainty)
        self.draws, self.scale, self.seed = draws, scale, seed
        self.batches, self.batch_size, self.statistics = batches, batch_size, statistics
        self.cpu_draws = cpu_draws or not statistics
        if isinstance(network, Predictor) or snapshots_in(network) is None:
            raise InputError("SWAG needs one network that has snapshots. Train or finetune it with randomness=swag.")

    def weights(self, draw: int) -> dict[str, Tensor]:
        """The sampled weights of this draw, by name."""
        rows = cast(Snapshots, snapshots_in(self.network)).rows.detach()
        source = torch.device("cpu") if self.cpu_draws else rows.device
        generator = torch.Generator(source).manual_seed(derive_seed(self.seed, draw))
        each, together = (
            upload(torch.randn(size, generator=generator, device=source), rows.device) for size in rows.shape[::-1]
        )
        deviations = rows - (mean := rows.mean(0))
        step = deviations.square().sum(0).sqrt() * each + together.to(rows) @ deviations
        drawn = mean + math.sqrt(self.scale / 2 / (len(rows) - 1)) * step
        own = sampled_weights(self.network)
        parts = drawn.split([weight.numel() for weight in own.values()])
        return {name: part.view(weight.shape) for (name, weight), part in zip(own.items(), parts, strict=True)}

    def _network_of(self, draw: int) -> Callable[[Tensor], Tensor]:
        weights = self.weights(draw)

        def network(images: Tensor) -> Tensor:
            images = out_of_autocast(images, self.network)
            with prediction_mode(self.network, images):
                return as_draws(self.network, images, torch.func.functional_call(self.network, weights, (images,)))

        return network

    def _statistics_of(self, images: ImageSet) -> tuple[Tensor, ...]:
        self.cpu_draws = True
        if not self._layers():
            return ()
        order = np.random.default_rng(self.seed).permutation(len(images))[: self.batches * self.batch_size]
        parts = np.array_split(order, max(1, len(order) // self.batch_size))
        batches = [images[rows].images.to(device_of(self.network)) for rows in parts]
        return self._recorded(images, [batches] * self.draws, correction=1)

    def forward(self, images: Tensor) -> Tensor:
        snapshots = cast(Snapshots, snapshots_in(self.network))
        if snapshots.taken < len(snapshots.rows):
            raise InputError("SWAG's snapshots are not all taken: training has not run to its last step.")
        return super().forward(images)
