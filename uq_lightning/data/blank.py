"""Pictures that hold nearly nothing, which a network classifies with confidence all the same."""

import numpy as np
import torch
from torch import Tensor

FLAT = 2.5 / 255  # between a channel's lowest and highest pixel
DARK = 18.5 / 255  # 12 bits that are read as 16 reach 16, and resizing overshoots a little


def is_blank(images: np.ndarray | Tensor) -> np.ndarray:
    """Whether each of the images `[B, C, H, W]` in [0, 1] is one flat colour, or nearly black everywhere."""
    pixels = images if isinstance(images, Tensor) else torch.tensor(images)
    if pixels.ndim != 4:  # vectors
        return np.zeros(len(pixels), bool)
    lowest, highest = pixels.amin((2, 3)), pixels.amax((2, 3))
    return ((highest - lowest < FLAT).all(1) | (highest < DARK).all(1)).cpu().numpy()
