"""A prediction as PNG files. An export copies this file, so it needs only NumPy and Pillow."""

import colorsys
from collections.abc import Sequence

import numpy as np
from PIL import Image

from uq_lightning.io.images.masks import COLOUR, colour_of


def class_colours(values: Sequence[int]) -> np.ndarray:
    """`[C, 3]`: the masks' own colours, or else black and then hues that lie far apart."""
    if max(values) >= COLOUR:
        return colour_of(np.array(values)).astype(np.uint8)
    hues = (
        colorsys.hsv_to_rgb((0.5 + 0.382 * number) % 1, (0.9, 0.55)[number // 5 % 2], 1)
        for number in range(len(values) - 1)
    )
    return (255 * np.array([(0, 0, 0), *hues])).round().astype(np.uint8)


def pictures(
    classes: np.ndarray, entropy: np.ndarray, outer: np.ndarray | None, values: Sequence[int]
) -> dict[str, Image.Image]:
    """By their folders. A mask has the `values` of the training masks, so that it can be read as they are.

    Args:
        entropy: Of each pixel, as a share of the most that it can be.
    """
    indices = np.array(values if 0 <= min(values) <= max(values) <= 255 else range(len(values)), np.uint8)
    mask = Image.fromarray(indices[classes])
    if tuple(values) != (0, 255):
        palette = np.zeros((256, 3), np.uint8)
        palette[indices] = class_colours(values)
        mask.putpalette(palette.tobytes())
    found = {"masks": mask, "uncertainty": Image.fromarray((255 * entropy.clip(0, 1)).round().astype(np.uint8))}
    return found if outer is None else found | {"outer_masks": Image.fromarray(255 * outer.astype(np.uint8))}
