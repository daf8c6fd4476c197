"""Prediction by the mean over Gaussian noise, as networks trained with noise are meant to be used."""

import torch
from torch import Tensor, nn

from uq_lightning.core.runtime import normal_draw, upload
from uq_lightning.core.settings import Positive, Seed, checked, storable
from uq_lightning.data.pixel_range import from_pixels
from uq_lightning.predictors.base import Draws, Predictor, Score


@storable
class NoiseAverage(Predictor):
    """The mean over Gaussian noise. Each draw adds one noise image, shared by all images and fixed by `seed`.

    It carries no certificate by itself.

    Example:
        ```python
        network = uq.nn.SmallConvNet(widths=(4,), hidden=8).build(classes=3, shape=(3, 8, 8))
        predictor = uq.predictors.NoiseAverage(network, sigma=0.25, draws=32)
        probs = predictor.pool(predictor(torch.rand(4, 3, 8, 8))).exp()
        ```
    """

    calls_only = True

    @checked
    def __init__(
        self, network: nn.Module, sigma: Positive, draws: Draws = 32, uncertainty: Score = "margin", seed: Seed = 0
    ) -> None:
        super().__init__(network, uncertainty)
        self.sigma, self.draws, self.seed = sigma, draws, seed

    def forward(self, images: Tensor) -> Tensor:
        def noise(draw: int) -> Tensor:
            return normal_draw(images.shape[1:], images.device, self.seed, draw)

        def noisy(chosen: Tensor, draws: Tensor) -> Tensor:
            needed, rows = draws.unique(return_inverse=True)
            noises = torch.stack(list(map(noise, needed.tolist()))).to(chosen)
            return chosen + self.sigma * noises[upload(rows, images.device)]

        with from_pixels(images):
            return self._transformed(images, self.draws, noisy)
