"""Reading segmentation masks from image files, and aligning them with their images."""

import re
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from uq_lightning.core.errors import InputError
from uq_lightning.io.images.metadata import exif_transposition
from uq_lightning.io.images.squares import decode_rgb

COLOUR = 1 << 24  # a colour's value is this and its red, green and blue as three bytes; a grey's is its level
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP", "PPM")
_SIDEWAYS = (
    Image.Transpose.TRANSPOSE,
    Image.Transpose.TRANSVERSE,
    Image.Transpose.ROTATE_90,
    Image.Transpose.ROTATE_270,
)
_UNREADABLE = (OSError, RuntimeError, SyntaxError, ValueError, Image.DecompressionBombError)

DrawnOn = Literal["upright", "stored"]


class StoredMask(NamedTuple):
    """A mask as its file stores it: `values` `[H, W]` are palette indices, grey levels or packed colours.

    Attributes:
        palette: For a file with one, or with fewer than 8 bits, the value of the colour that each index shows.
        is_lossy: Whether it is a JPEG, whose values are only near those that were drawn.
        is_upright: Whether it has been turned by an EXIF orientation of its own.
    """

    values: np.ndarray
    palette: np.ndarray | None
    is_lossy: bool
    is_upright: bool = False


def read_mask(path: Path) -> StoredMask:
    try:
        content = path.read_bytes()
        image = Image.open(BytesIO(content), formats=_FORMATS)
        is_lossy = image.format in ("JPEG", "MPO")
        if getattr(image, "n_frames", 1) > 1 and not is_lossy:
            raise ValueError("it has several frames. Save one class for each pixel, in one.")
        layout = str(image.tile[0].args) if image.tile else ""  # Pillow's name for the stored samples, such as L;4
        turn = exif_transposition(image)
        image.load()
        if re.search(r"(RGB.?|LA);16", layout):
            mask = _mask_from_16_bit_colour(content)
        else:
            mask = mask_from_image(image, path, is_lossy=is_lossy)
            mask = (
                mask if exif_transposition(image) == turn else mask._replace(is_upright=True)
            )  # Pillow has turned a TIFF
    except InputError:
        raise
    except _UNREADABLE as error:
        raise InputError(f"The mask {path} cannot be read: {error}") from error
    if bits := re.search(r"\bL;([24])", layout):  # Pillow stretches these to 8 bits
        step = 255 // (2 ** int(bits[1]) - 1)
        mask = mask._replace(values=mask.values // step, palette=np.arange(0, 256, step))
    return mask if turn is None or mask.is_upright else _turned(mask, turn)


def mask_from_image(image: Image.Image, name: object, *, is_lossy: bool = False) -> StoredMask:
    if image.mode == "1":
        return StoredMask((np.asarray(image) != 0).astype(np.uint8), np.array([0, 255]), is_lossy)
    if image.mode == "P":
        indices, palette = np.asarray(image), np.zeros(256, np.int32)
        palette[indices] = _rgba_values(np.asarray(image.convert("RGBA")))
        return StoredMask(indices, palette, is_lossy)
    if len(image.getbands()) > 1:
        return StoredMask(_rgba_values(np.asarray(image.convert("RGBA"))), None, is_lossy)
    return mask_from_array(np.asarray(image), name, is_lossy=is_lossy)


def _mask_from_16_bit_colour(content: bytes) -> StoredMask:
    """Decode with imagecodecs: Pillow keeps only a colour's upper 8 bits, and class indices lie in the lower."""
    import imagecodecs

    samples = imagecodecs.imread(content, codec=["png", "tiff"])
    bands = [(band >> 8 if band.max() > 255 else band).astype(np.uint8) for band in np.moveaxis(samples, -1, 0)]
    return mask_from_image(Image.fromarray(np.dstack(bands)), "")


def _rgba_values(pixels: np.ndarray) -> np.ndarray:
    """The mask values of RGBA pixels. A pixel that is at most half as opaque as its colour ever gets is 0."""
    values, alpha = value_of(pixels[..., :3]), pixels[..., 3]
    if alpha.min() == alpha.max() > 0:
        return values
    if not values[alpha > 0].any():  # black ink: the drawing is in the alpha
        return alpha
    present, places = np.unique(values, return_inverse=True)
    most = np.zeros(len(present), np.uint8)
    np.maximum.at(most, places, alpha)
    return values * (alpha > most[places] // 2)


def mask_from_array(values: np.ndarray, name: object, *, is_lossy: bool = False) -> StoredMask:
    if values.ndim != 2:
        raise InputError(f"The mask {name} has the shape {list(values.shape)}, and must be [H, W].")
    if values.dtype.kind == "f" and (values % 1 != 0).any():
        raise InputError(f"The mask {name} holds fractions, and no classes.")
    values = values != 0 if values.dtype == bool else values  # Pillow's true is a byte of 255
    return StoredMask(values if values.dtype == np.uint8 else values.astype(np.int32), None, is_lossy)


def value_of(colours: np.ndarray) -> np.ndarray:
    """Pack red, green and blue, along the last axis, into one mask value. A grey's value is its level."""
    red, green, blue = np.moveaxis(np.asarray(colours).astype(np.int32), -1, 0)
    return np.where((red == green) & (green == blue), red, COLOUR | red << 16 | green << 8 | blue)


def colour_of(values: np.ndarray) -> np.ndarray:
    """Unpack mask values into red, green and blue, along a new last axis."""
    values = np.asarray(values)[..., None]
    return np.where(values >= COLOUR, values >> np.array([16, 8, 0]) & 255, values)


def shown(value: int) -> str:
    return str(tuple(colour_of(np.array(value)).tolist())) if value >= COLOUR else str(value)


def aligned_to_image(mask: StoredMask, name: str, picture: Path, drawn_on: DrawnOn | None) -> StoredMask:
    """Turn a mask to fit its upright image. Annotation tools differ in whether they heed EXIF orientation."""
    size, turn = _upright_size_and_turn(picture, None)
    if turn is not None and not mask.is_upright:
        if drawn_on is None and (turn not in _SIDEWAYS or size[0] == size[1]):
            raise InputError(
                f"{picture} has an EXIF orientation that turns or mirrors it, and its mask {name} has none. Set "
                "data.drawn_on=upright if the masks fit the photographs as a viewer shows them, or "
                "data.drawn_on=stored if they fit the pixels as they are stored."
            )
        if drawn_on == "stored" or (drawn_on is None and mask.values.shape == size[::-1]):
            mask = _turned(mask, turn)
    if mask.values.shape != size:
        sizes = (f"{width} × {height}" for height, width in (mask.values.shape, size))
        cause = f", with its EXIF orientation and data.drawn_on={drawn_on}" if drawn_on and turn is not None else ""
        raise InputError(f"The mask {name} is {next(sizes)} pixels, and its picture {picture} is {next(sizes)}{cause}.")
    return mask


def _turned(mask: StoredMask, turn: Image.Transpose) -> StoredMask:
    return mask._replace(values=np.asarray(Image.fromarray(mask.values).transpose(turn)), is_upright=True)


def picture_size(path: Path, bits: int | None = None) -> tuple[int, int]:
    """The height and width of an upright picture."""
    return _upright_size_and_turn(path, bits)[0]


def _upright_size_and_turn(path: Path, bits: int | None) -> tuple[tuple[int, int], Image.Transpose | None]:
    turn = None
    with suppress(*_UNREADABLE), Image.open(path, formats=_FORMATS) as image:
        # Pillow decodes a PNG to look for EXIF behind its pixels, so that is looked for here.
        content = path.read_bytes() if image.format == "PNG" else None
        if content is None or any(mark in content for mark in (b"eXIf", b"Raw profile", b"Orientation")):
            turn = exif_transposition(image)
        if image.format in ("JPEG", "MPO", "PNG"):
            return image.size if turn in _SIDEWAYS else image.size[::-1], turn
    try:
        return decode_rgb(path, 2**30, bits or 16).size[::-1], turn
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
