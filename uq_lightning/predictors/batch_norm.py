"""Monte Carlo batch normalisation (Teye, Azizpour and Smith 2018)."""

from collections.abc import Callable, Iterable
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
from uq_lightning.predictors.base import Draws, FittedPredictor, Score


class NormStatisticsPredictor(FittedPredictor):
    """Each draw has its own means and variances for every norm layer, as `statistics` `[draws, 2, channels]`."""

    draws: int

    def forward(self, images: Tensor) -> Tensor:
        if len(self.statistics) != len(self._layers()):
            raise InputError(f"{type(self).__name__} must be fitted on training images before it predicts.")
        statistics = [upload(each, images.device) for each in self.statistics]

        def stored(draw: int, number: int, _: Tensor) -> Tensor:
            return statistics[number][draw]

        draws = [self._normalised(self._network_of(draw), images, partial(stored, draw)) for draw in range(self.draws)]
        return torch.cat(draws, 1)

    def _network_of(self, draw: int) -> Callable[[Tensor], Tensor]:
        """The function from images to this draw's outputs."""
        return self._inner

    def _layers(self) -> list[Any]:
        return [
            layer for layer in self.network.modules() if isinstance(layer, _BatchNorm) and layer.track_running_stats
        ]

    def _recorded(self, images: ImageSet, batches: Iterable[list[Tensor]], correction: int) -> tuple[Tensor, ...]:
        """Each draw's statistics, averaged over its list of `batches`. Every batch is normalised as in training."""
        device, latest = device_of(self.network), {}
        means = [torch.zeros(self.draws, 2, layer.num_features, device=device) for layer in self._layers()]

        def of_batch(number: int, inputs: Tensor) -> Tensor:
            across = [0, *range(2, inputs.ndim)]
            variance, mean = torch.var_mean(inputs, across, correction=0)
            latest[number] = torch.stack([mean, inputs.var(across, correction=correction)])
            return torch.stack([mean, variance])

        self._inner(images[[0, -1]].images.to(device))  # a check of its outputs may take a pass, which must not count
        for draw, own in enumerate(batches):
            network = self._network_of(draw)
            for batch in own:
                self._normalised(network, batch.to(device), of_batch)
                for number, statistics in latest.items():
                    means[number][draw] += statistics / len(own)
        return tuple(each.cpu() for each in means)

    def _normalised(
        self, network: Callable[[Tensor], Tensor], images: Tensor, statistics: Callable[[int, Tensor], Tensor]
    ) -> Tensor:
        """One pass with `statistics(layer number, input)`. Each layer's input is shifted, so no buffer is touched."""

        def moved(number: int, layer: Any, inputs: tuple[Tensor]) -> Tensor:
            mean, variance = statistics(number, inputs[0]).to(layer.running_mean)
            scale = ((layer.running_var + layer.eps) / (variance + layer.eps)).sqrt()
            shape = (-1, *[1] * (inputs[0].ndim - 2))
            return torch.addcmul((layer.running_mean - scale * mean).view(shape), inputs[0], scale.view(shape))

        with ExitStack() as hooks:
            for number, layer in enumerate(self._layers()):
                hooks.enter_context(layer.register_forward_pre_hook(partial(moved, number)))
            return network(images)


@storable
class MonteCarloBatchNorm(NormStatisticsPredictor):
    """Monte Carlo batch normalisation: each draw normalises by one random batch of training images.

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

    def _statistics_of(self, images: ImageSet) -> tuple[Tensor, ...]:
        if len(images) <= self.batch_size:
            raise InputError(f"Batches of {self.batch_size} cannot vary among {len(images)} training images.")
        random = np.random.default_rng(self.seed)
        chosen = (random.choice(len(images), self.batch_size, replace=False) for _ in range(self.draws))
        return self._recorded(images, ([images[rows].images] for rows in chosen), correction=0)
