"""From an image file to the square of pixels that a network sees."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from PIL import Image
from pydantic import Field

from uq_lightning.data.squares import as_square, read_square, resized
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
        return as_square(picture, self._square, self.bits)

    def read(self, path: Path) -> np.ndarray:
        """Decode and preprocess a file."""
        return read_square(path, self._square, self._least_side, self.bits)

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
        return resized(picture, self.size, self.channels, self.keep, self.stretch)
