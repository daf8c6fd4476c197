"""The preprocessing of a network whose images come ready from its user's own loader."""

import numpy as np
from PIL import Image

from uq_lightning.core.errors import InputError
from uq_lightning.core.settings import settings, storable
from uq_lightning.data.preprocessing import Preprocessing


@storable
@settings
class AsGiven(Preprocessing):
    """Tensors of any one shape, square or not. `dimensions` is empty until the first has been seen."""

    dimensions: tuple[int, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.dimensions

    @property
    def keeps_whole_picture(self) -> bool:
        return True

    def _square(self, image: Image.Image) -> np.ndarray:
        raise InputError("this network came without a preprocessing, so it takes tensors and not files")
