"""The preprocessings of a network whose images come ready from its user's own loader."""

from typing import Literal

import numpy as np
from PIL import Image

from uq_lightning.core.errors import InputError
from uq_lightning.core.settings import settings, storable
from uq_lightning.data.preprocessing import Preprocessing
from uq_lightning.io.images.squares import DECLARE, unresized


@storable
@settings
class AsGiven(Preprocessing):
    """No preprocessing: the network takes tensors of one shape. `dimensions` is empty until one has been seen."""

    dimensions: tuple[int, ...] = ()

    keeps_whole_picture = True

    @property
    def shape(self) -> tuple[int, ...]:
        return self.dimensions

    def _square(self, image: Image.Image) -> np.ndarray:
        raise InputError("this network came without a preprocessing, so it takes tensors and not files")


@storable
@settings
class Unresized(Preprocessing):
    """Takes files at their own size, as the model's Dataset did. A file of another size is refused."""

    size: tuple[int, int]
    channels: Literal[1, 3]

    keeps_whole_picture = True

    def _square(self, image: Image.Image) -> np.ndarray:
        return unresized(image, self.size, self.channels)


@storable
@settings
class Undeclared(Unresized):
    """Refuses every file, since the model's Dataset made its images in a way that cannot be repeated."""

    refusal = (
        f"The model's Dataset changes its pictures in a way that is not known, so it takes tensors alone. {DECLARE}"
    )

    def _square(self, image: Image.Image) -> np.ndarray:
        raise InputError(self.refusal)
