"""Test-time augmentation (Ayhan and Berens 2018)."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from uq_lightning.data.augmentation import Augmentation
from uq_lightning.predictions import Score
from uq_lightning.predictors.base import Draws, Predictor
from uq_lightning.runtime import seeded
from uq_lightning.settings import Seed, checked, storable


@storable
class TestTimeAugmentation(Predictor):
    """Predict `draws` random transformations of each image, and pool them by the per-class median.

    Draw s is one transformation, shared by all images and fixed by `seed`; more draws extend the same sequence.
    `augment` is an `Augmentation`, or any function of a batch that draws from torch's global random stream.
    """

    __test__ = False  # pytest would collect it by its name

    @checked
    def __init__(
        self,
        network: nn.Module,
        augment: Callable[[Tensor], Tensor],
        draws: Draws = 128,
        uncertainty: Score = "iqr",
        seed: Seed = 0,
    ) -> None:
        super().__init__(network, uncertainty)
        self.augment, self.draws, self.seed = augment, draws, seed

    def forward(self, images: Tensor) -> Tensor:
        uniforms = torch.from_numpy(np.random.default_rng(self.seed).random((self.draws, Augmentation.UNIFORMS)))

        def augmented(chosen: Tensor, draws: Tensor) -> Tensor:
            if isinstance(self.augment, Augmentation):
                return self.augment.transform(chosen, uniforms[draws])
            return torch.cat(list(map(self._one_by_one, chosen, draws.tolist())))

        return self._transformed(images, self.draws, augmented)

    def pool(self, draws: Tensor) -> Tensor:
        """The logarithm of each class's median probability, renormalised, since medians do not sum to 1.

        A wrapped Predictor then pools its own draws: a median over an ensemble's members would hide their dissent.
        """
        if isinstance(self.network, Predictor):
            return self.network.pool(_median(draws.unflatten(1, (self.draws, -1))))
        return _median(draws)

    def _one_by_one(self, image: Tensor, draw: int) -> Tensor:
        with seeded(image.device, self.seed, draw):
            return self.augment(image[None])


def _median(draws: Tensor) -> Tensor:
    count, ordered = draws.shape[1], draws.sort(1).values
    return (torch.logaddexp(ordered[:, (count - 1) // 2], ordered[:, count // 2]) - math.log(2)).log_softmax(-1)
