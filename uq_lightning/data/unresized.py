"""Taking a picture at its own size, without PyTorch, so that an export runs the same code."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from uq_lightning.core.errors import InputError

DECLARE = "Say how with uq.calibrate(preprocessing=...), such as uq.data.Resize(224, keep=0.875)"


def unresized(image: Image.Image, size: Sequence[int], channels: int) -> np.ndarray:
    """`[H, W]` or `[H, W, 3]`. A picture of another size is refused."""
    if (image.height, image.width) != tuple(size):
        raise InputError(
            f"it is {image.height} × {image.width}, and it is not known how the model's Dataset came to "
            f"{size[0]} × {size[1]}. {DECLARE}"
        )
    return np.array(image.convert("L") if channels == 1 else image)
