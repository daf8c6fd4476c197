"""The embedded handwritten digits, labelled for classification, multi-label classification and segmentation."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from uq_lightning.core.errors import InputError
from uq_lightning.core.settings import settings, storable
from uq_lightning.data.catalogue import Catalogue, Source
from uq_lightning.io.images.masks import StoredMask

_HEIGHT, _WIDTH, _LEVELS = 16, 32, 17  # of a scene


@storable
@settings
class Digits(Source):
    """The 1,797 handwritten digits that scikit-learn bundles: 8 × 8 pixels, 17 grey levels."""

    def read(self) -> Catalogue:
        from sklearn.datasets import load_digits

        digits = load_digits()
        positions = np.arange(len(digits.target))
        rows = pd.DataFrame({"id": positions.astype(str), "item": positions, "label": digits.target.astype(str)})
        return Catalogue(rows, digits.images.astype(np.uint8)[:, None], levels=17, classes=tuple("0123456789"))


@storable
@settings
class DigitFindings(Source):
    """The digits with three findings, for multi-label tasks: `even`, `large` (5 or more) and `loop` (0, 6, 8, 9)."""

    def read(self) -> Catalogue:
        catalogue, findings = Digits().read(), {"even": "02468", "large": "56789", "loop": "0689"}
        labels = [
            "|".join(name for name, digits in findings.items() if digit in digits) or "No Finding"
            for digit in catalogue.rows["label"]
        ]
        return replace(catalogue, rows=catalogue.rows.assign(label=labels), classes=None)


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
        return Catalogue(rows, pixels, _LEVELS, class_table=table, stored_mask=partial(_mask_at, masks))


def _mask_at(masks: np.ndarray, position: int) -> StoredMask:
    return StoredMask(masks[position], None, False)
