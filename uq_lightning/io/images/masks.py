"""Mask files: their values as they are stored, and the size of the picture that they belong to."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from uq_lightning.core.errors import InputError
from uq_lightning.io.images.metadata import turn_of
from uq_lightning.io.images.squares import decoded

COLOUR = 1 << 24  # a colour's value is this and its red, green and blue as three bytes; a grey's is its level
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP", "PPM")
_SIDEWAYS = (
    Image.Transpose.TRANSPOSE,
    Image.Transpose.TRANSVERSE,
    Image.Transpose.ROTATE_90,
    Image.Transpose.ROTATE_270,
)


class StoredMask(NamedTuple):
    """`values` `[H, W]` are indices, grey levels or colours.

    Attributes:
        palette: For a file with one, the value of each index's colour.
        is_lossy: Whether it is a JPEG, whose values are only near those that were drawn.
    """

    values: np.ndarray
    palette: np.ndarray | None
    is_lossy: bool


def read_mask(path: Path) -> StoredMask:
    """Upright, and 0 where it is transparent."""
    try:
        with path.open("rb") as file:
            image: Image.Image = Image.open(file, formats=_FORMATS)
            is_lossy, frames = image.format in ("JPEG", "MPO"), getattr(image, "n_frames", 1)
            image.load()
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"The mask {path} cannot be read: {error}") from error
    if frames > 1 and not is_lossy:
        raise InputError(f"The mask {path} has several frames. Save one class for each pixel, in one.")
    return mask_in(image if (turn := turn_of(image)) is None else image.transpose(turn), path, is_lossy=is_lossy)


def mask_in(image: Image.Image, name: object, *, is_lossy: bool = False) -> StoredMask:
    if image.mode == "P":
        colours = np.array([*(image.getpalette() or ()), *[0] * 768][:768])
        return StoredMask(np.asarray(image), value_of(colours.reshape(256, 3)), is_lossy)
    if len(image.getbands()) > 1:
        pixels = np.asarray(image.convert("RGBA"))
        is_drawn_in_alpha = not pixels[..., :3].any() and np.ptp(pixels[..., 3])
        values = pixels[..., 3] if is_drawn_in_alpha else value_of(pixels[..., :3]) * (pixels[..., 3] > 0)
        return StoredMask(values, None, is_lossy)
    return mask_of(np.asarray(image), name, is_lossy=is_lossy)


def mask_of(values: np.ndarray, name: object, *, is_lossy: bool = False) -> StoredMask:
    if values.ndim != 2:
        raise InputError(f"The mask {name} has the shape {list(values.shape)}, and must be [H, W].")
    if values.dtype.kind == "f" and (values % 1 != 0).any():
        raise InputError(f"The mask {name} holds fractions, and no classes.")
    values = values != 0 if values.dtype == bool else values  # Pillow's true is a byte of 255
    return StoredMask(values if values.dtype == np.uint8 else values.astype(np.int32), None, is_lossy)


def value_of(colours: np.ndarray) -> np.ndarray:
    """From red, green and blue along the last axis."""
    red, green, blue = np.moveaxis(np.asarray(colours).astype(np.int32), -1, 0)
    return np.where((red == green) & (green == blue), red, COLOUR | red << 16 | green << 8 | blue)


def colour_of(values: np.ndarray) -> np.ndarray:
    """The inverse of `value_of`."""
    values = np.asarray(values)[..., None]
    return np.where(values >= COLOUR, values >> np.array([16, 8, 0]) & 255, values)


def shown(value: int) -> str:
    return str(tuple(colour_of(np.array(value)).tolist())) if value >= COLOUR else str(value)


def picture_size(path: Path, bits: int | None = None) -> tuple[int, int]:
    """The height and width of an upright picture. A JPEG's are in its header."""
    with (
        suppress(OSError, SyntaxError, ValueError, Image.DecompressionBombError),
        Image.open(path, formats=("JPEG", "PNG")) as image,
    ):
        # Pillow decodes a PNG to look for EXIF behind its pixels, so that is looked for here.
        if image.format != "PNG" or not any(
            mark in path.read_bytes() for mark in (b"eXIf", b"Raw profile", b"Orientation")
        ):
            is_sideways = image.format != "PNG" and turn_of(image) in _SIDEWAYS
            return image.size if is_sideways else image.size[::-1]
    try:
        return decoded(path, 2**30, bits or 16).size[::-1]
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
