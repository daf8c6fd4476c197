"""Test-time augmentation (Ayhan and Berens 2018)."""

import copy
from collections.abc import Callable
from functools import cache
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from uq_lightning.core.errors import InputError
from uq_lightning.core.runtime import seeded, upload
from uq_lightning.core.settings import Seed, checked, storable
from uq_lightning.data.augmentation import Augmentation, MovesWithImage, moved_back
from uq_lightning.data.pixel_range import from_pixels
from uq_lightning.predictors.base import Draws, Predictor, Score


@storable
class TestTimeAugmentation(Predictor):
    """Predict `draws` random transformations of each image, and pool them by the median (Ayhan and Berens 2018).

    Draw s is one transformation, shared by all images and fixed by `seed`; more draws extend the same sequence.
    `augment` is an `Augmentation`, or any function of a batch that draws from torch's global random stream. A mask's
    draws are each moved back onto the image, and pool by their mean. The paper has `draws=128, uncertainty="iqr"`.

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
        draws: Draws = 32,
        uncertainty: Score = "margin",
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
            draws = self._transformed(images, stop - start, augmented)
        return self._moved_back(draws, images, uniforms[start:]) if isinstance(self.task, MovesWithImage) else draws

    def _moved_back(self, draws: Tensor, images: Tensor, uniforms: Tensor) -> Tensor:
        """In place. Where a draw has not seen a part of the image, one plain pass stands in."""
        if not isinstance(self.augment, Augmentation):
            raise InputError("A mask's draws must be moved back, which takes a uq.data.Augmentation.")
        if not self.augment.moves:
            return draws
        way = self.augment.way_back(uniforms.float().numpy(), images.shape)
        by_draw, plain = draws.unflatten(1, (len(uniforms), -1)), cache(lambda: self._inner(images).flatten(0, 1))
        for number in range(len(uniforms)):
            maps = by_draw[:, number].flatten(0, 1)
            own = [upload(torch.from_numpy(part[[number] * len(maps)]), maps.device) for part in way]
            maps, covered = moved_back(maps, own)
            maps = maps if covered.all() else torch.where(covered, maps, plain())
            by_draw[:, number] = self.task.link(maps).unflatten(0, (len(images), -1))
        return draws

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
