"""From an image file to the square of pixels that a network sees."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from PIL import Image
from pydantic import Field

from uq_lightning.data.pictures import open_picture, upright_rgb
from uq_lightning.errors import InputError
from uq_lightning.settings import settings, storable

Side = Annotated[int, Field(gt=0, le=4096)]
Bits = Annotated[int, Field(ge=1, le=16)]


class Preprocessing(ABC):
    """A fixed function from a picture to `uint8` pixels `[channels, size, size]`, which model files store.

    Attributes:
        bits: How many of a 16-bit file's bits are in use, so that with 12 it is 4,095 that is white.
    """

    size: int
    channels: int
    bits: int | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.channels, self.size, self.size

    def __call__(self, picture: Image.Image) -> np.ndarray:
        square = self._square(upright_rgb(picture, self.bits))
        return np.ascontiguousarray(np.atleast_3d(square).transpose(2, 0, 1))

    def read(self, path: Path) -> np.ndarray:
        """Decode and preprocess a file."""
        try:
            picture = open_picture(path, self._least_side, self.bits)
        except Exception as error:  # a damaged file can fail in any part of any decoder
            raise InputError(f"{path}: {' '.join(str(error).split())[:300] or 'it is damaged'}") from error
        try:
            return self(picture)
        except (EOFError, OSError, RuntimeError, SyntaxError, TypeError, ValueError) as error:
            raise InputError(f"{path}: {error}") from error

    @property
    def _least_side(self) -> int:
        """What a picture may be reduced to first. By default there is room for a crop."""
        return 2 * self.size

    @abstractmethod
    def _square(self, picture: Image.Image) -> np.ndarray:
        """An upright RGB picture to `[size, size]` or `[size, size, 3]`."""


@storable
@settings
class Resize(Preprocessing):
    """Resize the centre square, of `keep` times the shorter side; or with `stretch`, the whole picture."""

    size: Side = 224
    channels: Literal[1, 3] = 3
    keep: Annotated[float, Field(gt=0, le=1)] = 1.0
    stretch: bool = False
    bits: Bits | None = None

    @property
    def _least_side(self) -> int:
        return round(1.25 * self.size / self.keep)

    def _square(self, picture: Image.Image) -> np.ndarray:
        width, height = picture.size
        across, down = (width, height) if self.stretch else (min(width, height),) * 2
        left, top = (width - self.keep * across) / 2, (height - self.keep * down) / 2
        box = (left, top, width - left, height - top)
        picture = picture.convert("L") if self.channels == 1 else picture
        return np.array(picture.resize((self.size, self.size), Image.Resampling.BICUBIC, box))
