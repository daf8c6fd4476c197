"""Pictures that hold nearly nothing, which a network classifies with confidence all the same."""

import numpy as np

FLAT = 2.5 / 255  # between a channel's lowest and highest pixel
DARK = 18.5 / 255  # 12 bits that are read as 16 reach 16, and resizing overshoots a little


def is_blank(images: np.ndarray) -> np.ndarray:
    """Whether each of the images `[B, C, H, W]` in [0, 1] is one flat colour, or nearly black everywhere."""
    lowest, highest = images.min(axis=(2, 3)), images.max(axis=(2, 3))
    return (highest - lowest < FLAT).all(axis=1) | (highest < DARK).all(axis=1)
