"""Getting one catalogued image's pixels."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from uq_lightning.data.catalogue import Catalogue
from uq_lightning.data.preprocessing import Preprocessing, Resize
from uq_lightning.errors import InputError
from uq_lightning.files import replacing
from uq_lightning.settings import describe

_CACHE_VERSION = 2  # to be raised whenever a preprocessing gives other pixels for the same settings


@dataclass(frozen=True)
class FileReader:
    """Decodes files. With a `cache` folder, a file is decoded once until it or the preprocessing changes."""

    preprocessing: Preprocessing
    cache: Path | None = None

    def __call__(self, item: str) -> np.ndarray:
        return self._pixels(Path(item)).astype(np.float32) / 255

    def _pixels(self, path: Path) -> np.ndarray:
        if self.cache is None:
            return self.preprocessing.read(path)
        status = path.stat()
        key = (_CACHE_VERSION, path.absolute(), status.st_size, status.st_mtime_ns, describe(self.preprocessing))
        name = hashlib.sha256(ascii(key).encode()).hexdigest()[:32]
        entry = self.cache / name[:2] / f"{name}.npy"
        try:
            return np.load(entry)
        except (OSError, EOFError, ValueError):  # absent, or cut short by a power failure
            pixels = self.preprocessing.read(path)
        with replacing(entry, durable=False) as file:
            np.save(file, pixels)
        return pixels


@dataclass(frozen=True)
class ArrayReader:
    """Looks images up in an array, and preprocesses them only if that would change them."""

    pixels: np.ndarray
    levels: int
    preprocessing: Preprocessing | None

    def __call__(self, item: int) -> np.ndarray:
        image = self.pixels[item].astype(np.float32) / (self.levels - 1)
        if self.preprocessing is None:
            return image
        picture = Image.fromarray((255 * image).round().astype(np.uint8).transpose(1, 2, 0).squeeze())
        return self.preprocessing(picture).astype(np.float32) / 255


def reader_for(catalogue: Catalogue, preprocessing: Preprocessing, cache: Path | None) -> Callable[[Any], np.ndarray]:
    """A function from one of the catalogue's items to float pixels in [0, 1]."""
    if catalogue.pixels is None:
        return FileReader(preprocessing, cache)
    if catalogue.pixels.ndim == 2 or len(preprocessing.shape) == 1:
        if (shape := catalogue.pixels.shape[1:]) != preprocessing.shape:
            raise InputError(f"The data has shape {list(shape)}, and the model takes {list(preprocessing.shape)}.")
        return catalogue.pixels.__getitem__
    channels, side, _ = catalogue.pixels.shape[1:]
    unchanged = preprocessing == Resize(side, channels) and preprocessing.shape == catalogue.pixels.shape[1:]
    return ArrayReader(catalogue.pixels, catalogue.levels, None if unchanged else preprocessing)
