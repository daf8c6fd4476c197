"""From an image file to the pixels that a network sees."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from PIL import Image
from pydantic import Field

from uq_lightning.core.settings import settings, storable
from uq_lightning.io.images.squares import as_square, read_square, resized

Side = Annotated[int, Field(gt=0, le=4096)]
Bits = Annotated[int, Field(ge=1, le=16)]


class Preprocessing(ABC):
    """A fixed function from an image to `uint8` pixels `[channels, H, W]`, which model files store.

    Attributes:
        size: The side of a square, or the height and width.
        keeps_whole_picture: Whether the picture is only resized, so that a mask of it can be resized alike.
        bits: How many of a 16-bit file's bits are in use, so that with 12 it is 4,095 that is white. Fewer than
            8 brighten 8-bit images too.
    """

    size: int | tuple[int, int]
    channels: int
    bits: int | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.channels, *(self.size if isinstance(self.size, tuple) else (self.size, self.size))

    @property
    def keeps_whole_picture(self) -> bool:
        return False

    def __call__(self, picture: Image.Image) -> np.ndarray:
        return as_square(picture, self._square, self.bits)

    def read(self, path: Path) -> np.ndarray:
        """Decode and preprocess a file."""
        return read_square(path, self._square, self._least_side, self.bits)

    def leaves_alone(self, shape: Sequence[int]) -> bool:
        """Whether pixels of this shape would come out as they went in, so that they need no rounding to 8 bits."""
        return False

    @property
    def _least_side(self) -> int:
        """What an image may be reduced to first. By default there is room for a crop."""
        return 2 * max(self.shape[1:])

    @abstractmethod
    def _square(self, image: Image.Image) -> np.ndarray:
        """An upright RGB image to `[H, W]` or `[H, W, 3]`. An `InputError` makes it unreadable."""


@storable
@settings
class Resize(Preprocessing):
    """Resize the whole image to a square, or to `size=(height, width)`; or with `keep`, only its centre.

    Attributes:
        keep: The centre's share of the largest cut with the proportions of `size`: 0.875 for
            "resize to 256, crop to 224".
        stretch: Whether `keep` is a share of each side, so that a wide image is squeezed and not cut to those.
            By default it is true unless `keep` is given.
    """

    size: Side | tuple[Side, Side] = 224
    channels: Literal[1, 3] = 3
    keep: Annotated[float, Field(gt=0, le=1)] | None = None
    stretch: bool | None = None
    bits: Bits | None = None

    def __post_init__(self) -> None:
        # Settled here, so that model files, exports and the cache hold what is done and not what was left unsaid.
        object.__setattr__(self, "stretch", self.keep is None if self.stretch is None else self.stretch)
        object.__setattr__(self, "keep", self.keep or 1.0)

    @property
    def keeps_whole_picture(self) -> bool:
        return self.keep == 1 and bool(self.stretch)

    def leaves_alone(self, shape: Sequence[int]) -> bool:
        return type(self) is Resize and tuple(shape) == self.shape and self.keep == 1 and self.bits is None

    @property
    def _least_side(self) -> int:
        return round(1.25 * max(self.shape[1:]) / (self.keep or 1.0))

    def _square(self, image: Image.Image) -> np.ndarray:
        return resized(image, self.size, self.channels, self.keep or 1.0, bool(self.stretch))
