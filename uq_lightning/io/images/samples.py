"""Bit depth: converting a file's samples of up to 16 bits to an 8-bit image."""

import numpy as np
from PIL import Image

from uq_lightning.core.errors import InputError

MOST_PIXELS = 178_956_970  # where Pillow refuses its own formats

TOO_LARGE = f"it has more than {MOST_PIXELS:,} pixels"
DAMAGED = "it is damaged"
SEVERAL_FRAMES = "it holds several frames; save the one that you mean"
NO_RANGE = "its signed or 32-bit pixels have no fixed range; save it with 8 or 16 bits"


class PastBitsError(InputError):
    """An image has a pixel value that is too high for `preprocessing.bits`."""

    def __init__(self, highest: int, bits: int) -> None:
        super().__init__(f"it holds the value {highest}, which is past preprocessing.bits={bits}")
        self.highest = highest


def require_whole_numbers(*values: object) -> None:
    """Refuse a damaged header, which may give text, a list or nothing where a number belongs."""
    if not all(isinstance(value, int | np.integer) for value in values):
        raise InputError(DAMAGED)


def require_few_pixels(width: int, height: int) -> None:
    require_whole_numbers(width, height)
    if width * height > MOST_PIXELS:
        raise InputError(TOO_LARGE)


def from_samples(samples: np.ndarray, depth: int, bits: int | None, mode: str | None = None) -> Image.Image:
    """Make an 8-bit image of unsigned samples `[H, W]` or `[H, W, channels]`.

    Args:
        depth: The bits that the file says a sample has.
        bits: How many of them are in use, if it says 16.
        mode: Pillow's name for the channels. By default, grey or RGB, with or without alpha.
    """
    samples = np.atleast_3d(samples)
    mode = mode or {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}.get(samples.shape[2])
    if not (mode and samples.size) or samples.shape[2] < len(mode):
        raise InputError(DAMAGED)
    depths = [depth] * len(mode)
    if bits and depth == 16:
        colours = len(mode.rstrip("Aa"))
        if (highest := samples[..., :colours].max()) >= 2**bits:
            raise PastBitsError(int(highest), bits)
        bits = max(bits, 8)  # `brightened` does the rest, as for a file of 8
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


def brightened(image: Image.Image, bits: int | None) -> Image.Image:
    """Rescale an 8-bit image that uses fewer than 8 bits, so that 2^bits − 1 becomes white."""
    if not bits or bits >= 8:
        return image
    if (highest := int(np.asarray(image).max())) >= 2**bits:
        raise PastBitsError(highest, bits)
    return image.point(lambda level: min(round(level * 255 / (2**bits - 1)), 255))
