"""Monte Carlo batch normalisation (Teye, Azizpour and Smith 2018)."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from uq_lightning.core.errors import InputError
from uq_lightning.core.runtime import device_of, upload
from uq_lightning.core.settings import Seed, checked, storable
from uq_lightning.data.image_set import ImageSet
from uq_lightning.predictors.base import Draws, Predictor, Score


@storable
class MonteCarloBatchNorm(Predictor):
    """Draw s normalises with the statistics of one random batch of training images, in place of the running ones.

    The method is that of Teye, Azizpour and Smith (2018). `fit` records the `statistics`: for each norm layer, the
    means and variances `[draws, 2, channels]`.

    Example:
        ```python
        network = uq.nn.SmallConvNet(widths=(4,), hidden=8).build(classes=3, shape=(3, 8, 8))
        predictor = uq.predictors.MonteCarloBatchNorm(network, draws=8, batch_size=4).fit(torch.rand(20, 3, 8, 8))
        assert predictor(torch.rand(4, 3, 8, 8)).shape == (4, 8, 3)
        ```
    """

    @checked
    def __init__(
        self,
        network: nn.Module,
        draws: Draws = 32,
        batch_size: Annotated[int, Field(ge=2)] = 32,
        uncertainty: Score = "margin",
        seed: Seed = 0,
        statistics: tuple[Tensor, ...] = (),
    ) -> None:
        super().__init__(network, uncertainty)
        self.draws, self.batch_size, self.seed, self.statistics = draws, batch_size, seed, statistics
        shapes = [(draws, 2, layer.num_features) for layer in self._layers()]
        if not shapes:
            raise InputError("The network has no batch normalisation to sample, so every draw would be the same.")
        if statistics and [each.shape for each in statistics] != shapes:
            raise InputError("The recorded batch statistics are another network's. Name predictor=batch_norm again.")

    def _layers(self) -> list[Any]:
        return [
            layer for layer in self.network.modules() if isinstance(layer, _BatchNorm) and layer.track_running_stats
        ]

    def fit(self, images: Tensor | ImageSet) -> "MonteCarloBatchNorm":
        """Record the statistics of `draws` batches of these training images."""
        pool = ImageSet.in_memory(images) if isinstance(images, Tensor) else images
        if len(pool) <= self.batch_size:
            raise InputError(f"Batches of {self.batch_size} cannot vary among {len(pool)} training images.")
        random, device = np.random.default_rng(self.seed), device_of(self.network)
        statistics = tuple(torch.zeros(self.draws, 2, layer.num_features, device=device) for layer in self._layers())

        def recorded(draw: int, number: int, inputs: Tensor) -> Tensor:
            variance, mean = torch.var_mean(inputs, [0, *range(2, inputs.ndim)], correction=0)
            statistics[number][draw] = torch.stack([mean, variance])
            return statistics[number][draw]

        self._inner(pool[[0, 1]].images.to(device))  # a check of its outputs may take a pass, which must not count
        for draw in range(self.draws):
            batch = pool[random.choice(len(pool), self.batch_size, replace=False)].images
            self._normalised(batch.to(device), partial(recorded, draw))
        self.statistics = tuple(each.cpu() for each in statistics)
        return self

    def prepare(self, images: ImageSet) -> None:
        if not self.statistics:
            self.fit(images)

    def forward(self, images: Tensor) -> Tensor:
        if not self.statistics:
            raise InputError("MonteCarloBatchNorm must be fitted on training images before it predicts.")

        statistics = [upload(each, images.device) for each in self.statistics]

        def stored(draw: int, number: int, _: Tensor) -> Tensor:
            return statistics[number][draw]

        return torch.cat([self._normalised(images, partial(stored, draw)) for draw in range(self.draws)], 1)

    def _normalised(self, images: Tensor, statistics: Callable[[int, Tensor], Tensor]) -> Tensor:
        """Each layer's input is moved so that its running statistics act as these would. No buffer is touched."""

        def moved(number: int, layer: Any, inputs: tuple[Tensor]) -> Tensor:
            mean, variance = statistics(number, inputs[0]).to(layer.running_mean)
            scale = ((layer.running_var + layer.eps) / (variance + layer.eps)).sqrt()
            shape = (-1, *[1] * (inputs[0].ndim - 2))
            return torch.addcmul((layer.running_mean - scale * mean).view(shape), inputs[0], scale.view(shape))

        with ExitStack() as hooks:
            for number, layer in enumerate(self._layers()):
                hooks.enter_context(layer.register_forward_pre_hook(partial(moved, number)))
            return self._inner(images)
