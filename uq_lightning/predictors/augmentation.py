"""Test-time augmentation (Ayhan and Berens 2018)."""

from collections.abc import Callable
from functools import cache
from itertools import pairwise
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from uq_lightning.core.errors import InputError
from uq_lightning.core.link import Softmax
from uq_lightning.core.runtime import seeded, upload
from uq_lightning.core.settings import Fraction, Seed, checked, storable
from uq_lightning.data.augmentation import Augmentation, MovesWithImage, moved_back
from uq_lightning.data.pixel_range import from_pixels
from uq_lightning.predictors.base import Draws, Predictor, Score
from uq_lightning.predictors.stopping import draws_taken, is_settled, looks

Points = Literal["sobol", "random"]
Pool = Literal["median", "mean"]
OnsetScore = Annotated[str, Field(pattern=r"^onset-?\d+_iqr$")]

_BITS = 30  # of a coordinate of torch's Sobol points
# The Sobol dimension of each of an `Augmentation`'s numbers. The first are the most evenly spread against each other,
# and go to what changes a prediction most: the mirror, the shifts, the turn and the flip.
_DIMENSIONS = [5, 6, 7, 8, 9, 11, 13, 12, 10, 0, 4, 3, 1, 2]


@storable
class TestTimeAugmentation(Predictor):
    """Predict `draws` transformations of each image, and pool them (Ayhan and Berens 2018).

    Draw s is one transformation, shared by all images and fixed by `seed`; more draws extend the same sequence.
    The paper has `draws=128, sequence="random", uncertainty="onset1_iqr"`.

    Args:
        augment: An `Augmentation`, or any function of a batch that draws from torch's global random stream.
        uncertainty: Also `onset1_iqr`, the interquartile range of "grade 1 or worse", and so for each onset.
        sequence: Of an `Augmentation`'s random numbers. Scrambled Sobol points cover its ranges evenly.
        pooling: A mask's draws are each moved back onto the image, and always pool by their mean.
        tolerance: For a classifier, an image stops after 4, 8, 16, … draws once no class's probability has a larger
            standard error, and its draws are repeated to fill the output. At 0, every image takes all draws.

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
        uncertainty: Score | OnsetScore = "margin",
        seed: Seed = 0,
        sequence: Points = "sobol",
        pooling: Pool = "median",
        tolerance: Fraction = 0.0,
    ) -> None:
        super().__init__(network, uncertainty)
        self.augment, self.draws, self.seed = augment, draws, seed
        self.sequence, self.pooling, self.tolerance = sequence, pooling, tolerance
        if tolerance and not isinstance(self.task, Softmax):
            raise InputError("Draws stop early by the probabilities of an image's classes, so only for classifiers.")

    def forward(self, images: Tensor) -> Tensor:
        if not self.tolerance:
            return self._between(images, 0, self.draws)
        counts = looks(self.draws)
        draws = self._between(images, 0, counts[0]).unflatten(1, (counts[0], -1))
        result, waiting = draws.new_empty(len(images), self.draws, *draws.shape[2:]), torch.arange(len(images))
        for done, look in pairwise(counts):
            result[waiting] = draws.repeat(1, self.draws // done, 1, 1)
            unsettled = torch.from_numpy(~is_settled(_probabilities(draws), self.tolerance))
            waiting, draws = waiting[unsettled], draws[unsettled]
            if not len(waiting):
                return result.flatten(1, 2)
            draws = torch.cat([draws, self._between(images[waiting], done, look).unflatten(1, (look - done, -1))], 1)
        result[waiting] = draws
        return result.flatten(1, 2)

    def scores(self, draws: Tensor) -> dict[str, Tensor]:
        """How many `draws` each image took, where that differs between them."""
        if not self.tolerance:
            return {}
        probs = _probabilities(draws.unflatten(1, (self.draws, -1)))
        return {"draws": torch.from_numpy(draws_taken(probs, self.tolerance) * probs.shape[2])}

    def uniforms(self, draws: int) -> Tensor:
        """The numbers from which an `Augmentation` makes the first so many draws."""
        if self.sequence == "sobol":
            return torch.from_numpy(scrambled_sobol(draws, Augmentation.UNIFORMS, self.seed)[:, _DIMENSIONS])
        return torch.from_numpy(np.random.default_rng(self.seed).random((draws, Augmentation.UNIFORMS)))

    def _between(self, images: Tensor, start: int, stop: int) -> Tensor:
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
        """For a classifier, the logarithm of each class's mean probability, or of its median, renormalised.

        A wrapped Predictor then pools its own draws: a median over an ensemble's members would hide their dissent.
        """
        pool = self.task.median if self.pooling == "median" else self.task.mean
        if isinstance(self.network, Predictor):
            return self.network.pool(pool(draws.unflatten(1, (self.draws, -1))))
        return pool(draws)

    def _one_by_one(self, image: Tensor, draw: int) -> Tensor:
        with seeded(image.device, self.seed, draw):
            return self.augment(image[None])


def scrambled_sobol(count: int, dimensions: int, seed: int) -> np.ndarray:
    """The first `count` Sobol points in [0, 1), under a random linear scramble and a digital shift (Matoušek 1998).

    A library's own scrambling may change with its version. The plain points and the bits of PCG64 do not, so a stored
    model keeps its draws.
    """
    points = torch.quasirandom.SobolEngine(dimensions).draw(count, dtype=torch.float64).numpy()
    digits = (points * 2**_BITS).astype(np.uint64)
    *columns, scrambled = np.random.PCG64(seed).random_raw((_BITS + 1, dimensions)) >> (64 - _BITS)
    for bit, column in enumerate(columns):  # each digit that is set flips itself, and the later ones at random
        scrambled = scrambled ^ (digits >> bit & 1) * (1 << bit | column % (1 << bit))
    return scrambled / 2**_BITS


def _probabilities(draws: Tensor) -> np.ndarray:
    return draws.detach().cpu().double().exp().numpy()
