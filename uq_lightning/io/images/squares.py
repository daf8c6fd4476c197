"""Decoding, cropping and resizing for every preprocessing, without PyTorch, so that an export runs the same code."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from traceback import walk_tb

import numpy as np
from PIL import Image

from uq_lightning.core.errors import InputError
from uq_lightning.io.images.pictures import open_picture, upright_rgb
from uq_lightning.io.images.retina import retina
from uq_lightning.io.images.samples import DAMAGED

Square = Callable[[Image.Image], np.ndarray]

DECLARE = "Say how with uq.calibrate(preprocessing=...), such as uq.data.Resize(224, keep=0.875)"
_DECODERS = ("PIL", "imagecodecs", "pillow_heif", "pydicom", "tifffile")


def as_square(image: Image.Image, square: Square, bits: int | None) -> np.ndarray:
    """Apply the preprocessing function `square` to a PIL image. Gives `uint8` pixels `[channels, H, W]`."""
    return _channels_first(square(upright_rgb(image, bits)))


def read_square(path: Path, square: Square, least_side: int, bits: int | None) -> np.ndarray:
    """Decode and preprocess a file. An `InputError` means that it is unreadable; any other error is a bug."""
    try:
        return _channels_first(square(decode_rgb(path, least_side, bits)))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def decode_rgb(path: Path, least_side: int, bits: int | None) -> Image.Image:
    """Decode a file to an upright RGB image. A decoder's error becomes an `InputError`."""
    try:
        image = upright_rgb(open_picture(path, least_side, bits), bits)
    except InputError:
        raise
    except Exception as error:
        if not (isinstance(error, OSError) or _raised_in_decoder(error)):
            raise
        raise InputError(" ".join(str(error).split())[:300] or DAMAGED) from error
    if not (image.width and image.height):
        raise InputError("it has no pixels")
    return image


def _raised_in_decoder(error: Exception) -> bool:
    """Whether an error came from a decoding library. Those raise every type, so only the traceback can tell."""
    # A compiled decoder's frames have no module, but their file is named from its package down.
    places = [frame.f_globals.get("__name__", frame.f_code.co_filename) for frame, _ in walk_tb(error.__traceback__)]
    packages = [re.split(r"[./\\]", place)[0] for place in places]
    called = packages[len(packages) - packages[::-1].index(packages[0]) :]  # by the last of this package's lines
    return bool(called) and called[0] in _DECODERS


def _channels_first(pixels: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(np.atleast_3d(pixels).transpose(2, 0, 1))


def resized(image: Image.Image, size: int | Sequence[int], channels: int, keep: float, stretch: bool) -> np.ndarray:
    """Crop the centre and resize it bicubically. `uq.data.Resize` explains the arguments."""
    width, height = image.size
    rows, columns = (size, size) if isinstance(size, int) else size
    across = width if stretch else min(width, height * columns / rows)
    down = height if stretch else min(height, width * rows / columns)
    left, top = (width - keep * across) / 2, (height - keep * down) / 2
    box = (left, top, width - left, height - top)
    image = image.convert("L") if channels == 1 else image
    return np.array(image.resize((columns, rows), Image.Resampling.BICUBIC, box))


def unresized(image: Image.Image, size: Sequence[int], channels: int) -> np.ndarray:
    """An image's own pixels, `[H, W]` or `[H, W, 3]`. An image of another size is refused."""
    if (image.height, image.width) != tuple(size):
        raise InputError(
            f"it is {image.height} × {image.width}, and it is not known how the model's Dataset came to "
            f"{size[0]} × {size[1]}. {DECLARE}"
        )
    return np.array(image.convert("L") if channels == 1 else image)


SQUARES: dict[str, Callable[..., np.ndarray]] = {"Resize": resized, "Fundus": retina, "Unresized": unresized}
