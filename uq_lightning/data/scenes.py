"""Small scenes with masks, made of the embedded digits."""

import numpy as np
import pandas as pd

from uq_lightning.core.errors import InputError
from uq_lightning.core.settings import settings, storable
from uq_lightning.data.catalogue import Catalogue, Source
from uq_lightning.data.public import Digits
from uq_lightning.io.images.masks import StoredMask

_HEIGHT, _WIDTH, _LEVELS = 16, 32, 17


@storable
@settings
class DigitScenes(Source):
    """Pairs of the embedded digits on a noisy ground of 16 × 32 pixels. A mask says which ink is even and which odd."""

    def read(self) -> Catalogue:
        raise InputError("These images are labelled with masks. Add task=segmentation.")

    def read_masks(self) -> Catalogue:
        digits, random = Digits().read(), np.random.default_rng(0)
        assert digits.pixels is not None
        count = len(digits.pixels) // 2
        noise = random.normal(size=(count, _HEIGHT, _WIDTH)) * random.uniform(0, 3, (count, 1, 1))
        images, masks = np.zeros((2, count, _HEIGHT, _WIDTH), np.uint8)
        for place, number in enumerate(random.permutation(2 * count)):
            scene, side = divmod(place, 2)
            top, left = random.integers(9, size=2) + np.array([0, side * _WIDTH // 2])
            ink, box = digits.pixels[number, 0], np.s_[scene, top : top + 8, left : left + 8]
            images[box], masks[box] = ink, (ink >= 6) * (1 + int(digits.rows["label"][number]) % 2)
        pixels = (images + noise).round().clip(0, _LEVELS - 1).astype(np.uint8)[:, None]
        rows = pd.DataFrame({"id": np.arange(count).astype(str), "item": range(count), "label": range(count)})
        table = dict(enumerate(("background", "even", "odd")))
        return Catalogue(rows, pixels, _LEVELS, class_table=table, stored_mask=_Stored(masks))


class _Stored:
    def __init__(self, masks: np.ndarray) -> None:
        self.masks = masks

    def __call__(self, position: int) -> StoredMask:
        return StoredMask(self.masks[position], None, False)
