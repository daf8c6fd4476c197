"""How a picture is lit. A network classifies one that holds nearly nothing with confidence all the same."""

import numpy as np
import torch
from torch import Tensor

FLAT = 2.5 / 255  # between a channel's lowest and highest pixel
DARK = 18.5 / 255  # 12 bits that are read as 16 reach 16, and resizing overshoots a little
WHITE = 249.5 / 255


def is_blank(images: np.ndarray | Tensor) -> np.ndarray:
    """Whether each of the images `[B, C, H, W]` in [0, 1] is one flat colour, or nearly black everywhere."""
    pixels = images if isinstance(images, Tensor) else torch.tensor(images)
    if pixels.ndim != 4:  # vectors
        return np.zeros(len(pixels), bool)
    return blank_mask(pixels).cpu().numpy()


def blank_mask(images: Tensor) -> Tensor:
    lowest, highest = images.amin((2, 3)), images.amax((2, 3))
    return ((highest - lowest).amax(1) < FLAT) | (highest.amax(1) < DARK)


def exposure(images: np.ndarray | Tensor) -> Tensor:
    """`[B, 2]`: the logarithm of each image's mean brightness, and the share of its values that are at white."""
    pixels = images if isinstance(images, Tensor) else torch.tensor(images)
    if pixels.ndim != 4:  # vectors
        return pixels.new_zeros(len(pixels), 2)
    values = pixels.flatten(1).float()
    return torch.stack([values.mean(1).clamp(min=1 / 255).log(), (values > WHITE).sum(1) / values.shape[1]], 1)
