"""The work of every preprocessing, without PyTorch, so that an export runs the same code."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from uq_lightning.data.pictures import open_picture, upright_rgb
from uq_lightning.data.retina import retina
from uq_lightning.errors import InputError

Square = Callable[[Image.Image], np.ndarray]


def as_square(picture: Image.Image, square: Square, bits: int | None) -> np.ndarray:
    """`uint8` pixels `[channels, size, size]`."""
    return np.ascontiguousarray(np.atleast_3d(square(upright_rgb(picture, bits))).transpose(2, 0, 1))


def read_square(path: Path, square: Square, least_side: int, bits: int | None) -> np.ndarray:
    try:
        picture = open_picture(path, least_side, bits)
    except Exception as error:  # a damaged file can fail in any part of any decoder
        raise InputError(f"{path}: {' '.join(str(error).split())[:300] or 'it is damaged'}") from error
    try:
        return as_square(picture, square, bits)
    except (EOFError, OSError, RuntimeError, SyntaxError, TypeError, ValueError) as error:
        raise InputError(f"{path}: {error}") from error


def resized(picture: Image.Image, size: int, channels: int, keep: float, stretch: bool) -> np.ndarray:
    """See `Resize`."""
    width, height = picture.size
    across, down = (width, height) if stretch else (min(width, height),) * 2
    left, top = (width - keep * across) / 2, (height - keep * down) / 2
    box = (left, top, width - left, height - top)
    picture = picture.convert("L") if channels == 1 else picture
    return np.array(picture.resize((size, size), Image.Resampling.BICUBIC, box))


SQUARES: dict[str, Callable[..., np.ndarray]] = {"Resize": resized, "Fundus": retina}
