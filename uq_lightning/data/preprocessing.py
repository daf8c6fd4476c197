"""From an image file to the square of pixels that a network sees."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from PIL import Image, ImageOps
from pydantic import Field

from uq_lightning.errors import InputError
from uq_lightning.settings import settings, storable

Side = Annotated[int, Field(gt=0, le=4096)]


class Preprocessing(ABC):
    """A fixed function from a picture to `uint8` pixels `[channels, size, size]`, which model files store."""

    size: int
    channels: int

    @property
    def shape(self) -> tuple[int, ...]:
        return self.channels, self.size, self.size

    def __call__(self, picture: Image.Image) -> np.ndarray:
        square = self._square(_to_rgb(ImageOps.exif_transpose(picture)))
        return np.ascontiguousarray(np.atleast_3d(square).transpose(2, 0, 1))

    def read(self, path: Path) -> np.ndarray:
        """Decode and preprocess a file."""
        try:
            with Image.open(path) as picture:
                # JPEG can decode straight to a half, a quarter or an eighth of its size, several times faster.
                picture.draft(None, (2 * self.size, 2 * self.size))
                return self(picture)
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            raise InputError(f"{path}: {error}") from error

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

    def _square(self, picture: Image.Image) -> np.ndarray:
        width, height = picture.size
        across, down = (width, height) if self.stretch else (min(width, height),) * 2
        left, top = (width - self.keep * across) / 2, (height - self.keep * down) / 2
        box = (left, top, width - left, height - top)
        picture = picture.convert("L" if self.channels == 1 else "RGB")
        return np.array(picture.resize((self.size, self.size), Image.Resampling.BICUBIC, box))


def _to_rgb(picture: Image.Image) -> Image.Image:
    if picture.mode.startswith("I;16"):
        # Pillow's own conversion clips at 255, which turns a 16-bit image white.
        picture = Image.fromarray((np.asarray(picture) / 257).round().astype(np.uint8))
    elif picture.mode in ("I", "F"):
        raise InputError("its 32-bit pixels have no fixed range; save it with 8 or 16 bits")
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "black"), picture.convert("RGBA"))
    return picture.convert("RGB")
