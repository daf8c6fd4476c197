"""Preprocessing of fundus photographs: crop to the retina, and remove the illumination."""

import numpy as np
from PIL import Image

from uq_lightning.core.settings import settings, storable
from uq_lightning.data.preprocessing import Bits, Preprocessing, Side
from uq_lightning.io.images.retina import retina


@storable
@settings
class Fundus(Preprocessing):
    """4 I − 4 blur(I) + 128, with a Gaussian σ of radius / 30; 128 outside 0.9 × radius and where the frame clips.

    The square spans the whole retina, or with `tight` only the disc that is kept, which spends no pixels on the rim.
    Without `normalise`, the disc keeps its colours, on black: that is what a backbone has seen of photographs.
    """

    size: Side = 512
    tight: bool = False
    bits: Bits | None = None
    normalise: bool = True

    channels = 3

    def _square(self, image: Image.Image) -> np.ndarray:
        return retina(image, self.size, self.tight, self.normalise)
