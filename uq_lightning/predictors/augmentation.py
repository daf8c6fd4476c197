"""Test-time augmentation (Ayhan and Berens 2018)."""

import copy
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from uq_lightning.core.runtime import seeded
from uq_lightning.core.settings import Seed, checked, storable
from uq_lightning.data.augmentation import Augmentation
from uq_lightning.data.pixel_range import from_pixels
from uq_lightning.predictors.base import Draws, Predictor, Score


@storable
class TestTimeAugmentation(Predictor):
    """Predict `draws` random transformations of each image, and pool them by the median (Ayhan and Berens 2018).

    Draw s is one transformation, shared by all images and fixed by `seed`; more draws extend the same sequence.
    `augment` is an `Augmentation`, or any function of a batch that draws from torch's global random stream.

    Example:
        ```python
        network = uq.nn.SmallConvNet(widths=(4,), hidden=8).build(classes=3, shape=(3, 8, 8))
        predictor = uq.predictors.TestTimeAugmentation(network, uq.data.Augmentation(), draws=16)
        probs = predictor.pool(predictor(torch.rand(4, 3, 8, 8))).exp()  # [4, 16, 3] to [4, 3]
        ```
    """

    __test__ = False  # pytest would collect it by its name
    calls_only = True

    @checked
    def __init__(
        self,
        network: nn.Module,
        augment: Callable[..., Any],  # LightningCLI would take a typed result for a class to make
        draws: Draws = 128,
        uncertainty: Score = "iqr",
        seed: Seed = 0,
    ) -> None:
        super().__init__(network, uncertainty)
        self.augment, self.draws, self.seed = augment, draws, seed

    def forward(self, images: Tensor) -> Tensor:
        return self.between(images, 0, self.draws)

    def with_draws(self, draws: int) -> Self:
        other = copy.copy(self)
        other.draws = draws
        return other

    def uniforms(self, draws: int) -> Tensor:
        """The numbers from which an `Augmentation` makes the first so many draws."""
        return torch.from_numpy(np.random.default_rng(self.seed).random((draws, Augmentation.UNIFORMS)))

    def between(self, images: Tensor, start: int, stop: int) -> Tensor:
        """The draws from number `start` up to `stop`."""
        uniforms = self.uniforms(stop)

        def augmented(chosen: Tensor, draws: Tensor) -> Tensor:
            if isinstance(self.augment, Augmentation):
                return self.augment.transform(chosen, uniforms[start + draws])
            return torch.cat(list(map(self._one_by_one, chosen, (start + draws).tolist())))

        # An `Augmentation` clips to [0, 1]. Another function may well suit normalised images.
        with from_pixels(images if isinstance(self.augment, Augmentation) else None):
            return self._transformed(images, stop - start, augmented)

    def pool(self, draws: Tensor) -> Tensor:
        """The logarithm of each class's median probability, renormalised, since medians do not sum to 1.

        A wrapped Predictor then pools its own draws: a median over an ensemble's members would hide their dissent.
        """
        if isinstance(self.network, Predictor):
            return self.network.pool(self.task.median(draws.unflatten(1, (self.draws, -1))))
        return self.task.median(draws)

    def _one_by_one(self, image: Tensor, draw: int) -> Tensor:
        with seeded(image.device, self.seed, draw):
            return self.augment(image[None])
