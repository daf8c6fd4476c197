"""From a file's samples of 8 to 16 bits to a picture of 8."""

import numpy as np
from PIL import Image

from uq_lightning.errors import InputError

MOST_PIXELS = 178_956_970  # where Pillow refuses its own formats

SEVERAL_FRAMES = "it holds several frames; save the one that you mean"
NO_RANGE = "its signed or 32-bit pixels have no fixed range; save it with 8 or 16 bits"


def require_few_pixels(width: int, height: int) -> None:
    if width * height > MOST_PIXELS:
        raise InputError(f"it has more than {MOST_PIXELS:,} pixels")


def from_samples(samples: np.ndarray, depth: int, bits: int | None, mode: str | None = None) -> Image.Image:
    """A picture of unsigned samples `[H, W]` or `[H, W, channels]`.

    Args:
        depth: The bits that the file says a sample has.
        bits: How many of them are in use, if it says 16.
        mode: Pillow's name for the channels. By default, grey or RGB, with or without alpha.
    """
    samples = np.atleast_3d(samples)
    mode = mode or ("L", "LA", "RGB", "RGBA")[samples.shape[2] - 1]
    depths = [depth] * len(mode)
    if bits and depth == 16:
        colours = len(mode.rstrip("Aa"))
        if (highest := samples[..., :colours].max()) >= 2**bits:
            raise InputError(f"it holds the value {highest}, which is past preprocessing.bits={bits}")
        # Alpha may fill its 16 bits all the same.
        depths = [bits if samples[..., channel].max() < 2**bits else 16 for channel in range(len(mode))]
    bands = []
    for channel, band_depth in enumerate(depths):
        band = samples[..., channel]
        if band_depth == 16 and mode != "L":
            band = band >> 8  # as Pillow reads a PNG, so that formats agree
        elif band_depth != 8:
            band = (band.astype(np.float32) * (255 / (2**band_depth - 1))).round()
        bands.append(Image.fromarray(band.astype(np.uint8)))
    return Image.merge(mode, bands)
