"""Readers, which give the preprocessed pixels of one of a catalogue's items."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.files import sha256_of
from uq_lightning.core.settings import describe
from uq_lightning.data.cache import Cache
from uq_lightning.data.catalogue import Catalogue
from uq_lightning.data.preprocessing import Preprocessing
from uq_lightning.io.tables.names import name_key

_CACHE_VERSION = 3  # to be raised whenever a preprocessing gives other pixels, beyond rounding, for the same settings


@dataclass(frozen=True)
class FileReader:
    """Decodes files. With a `cache` folder, the same bytes are decoded once for each preprocessing."""

    preprocessing: Preprocessing
    cache: Path | None = None
    _digests: dict[tuple[object, ...], bytes] = field(default_factory=dict, init=False, repr=False, compare=False)
    _kept: dict[str, np.ndarray] = field(default_factory=dict, init=False, repr=False, compare=False)

    def __call__(self, item: str) -> np.ndarray:
        pixels = self._kept[item] if item in self._kept else self._pixels(Path(item))
        return np.divide(pixels, 255, dtype=np.float32)

    def keep(self, item: str) -> np.ndarray:
        """Read a file, and answer for it from memory from now on."""
        self._kept[item] = self._pixels(Path(item))
        return self(item)

    def _pixels(self, path: Path) -> np.ndarray:
        if self._entries is None:
            return self.preprocessing.read(path)
        key = (_CACHE_VERSION, self._digest(path), self._settings)
        name = hashlib.sha256(ascii(key).encode()).hexdigest()[:32]
        if (pixels := self._entries.read(name)) is None:
            pixels = self.preprocessing.read(path)
            self._entries.write(name, pixels)
        return pixels

    @cached_property
    def _settings(self) -> dict[str, Any]:
        return describe(self.preprocessing)

    @cached_property
    def _entries(self) -> Cache | None:
        return Cache(self.cache) if self.cache else None

    def _digest(self, path: Path) -> bytes:
        """Hash a file's bytes, once in a run. Times and sizes would not do: files from an archive share them."""
        try:
            status = path.stat()
            key = (str(path), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            if key not in self._digests:
                self._digests[key] = sha256_of(path)
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from error
        return self._digests[key]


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
        pil_image = Image.fromarray((255 * image).round().astype(np.uint8).transpose(1, 2, 0).squeeze())
        return self.preprocessing(pil_image).astype(np.float32) / 255


def reader_for(catalogue: Catalogue, preprocessing: Preprocessing, cache: Path | None) -> Callable[[Any], np.ndarray]:
    """A function from one of the catalogue's items to float pixels in [0, 1]."""
    if catalogue.reader:
        return catalogue.reader(preprocessing)
    if catalogue.pixels is None:
        return FileReader(preprocessing, cache)
    if catalogue.pixels.ndim == 2 or len(preprocessing.shape) == 1:
        if (shape := catalogue.pixels.shape[1:]) != preprocessing.shape:
            advice = " Points need model=flow and preprocessing=vectors." * (len(shape) < len(preprocessing.shape))
            raise InputError(
                f"The data has shape {list(shape)}, and the model takes {list(preprocessing.shape)}.{advice}"
            )
        own, names = getattr(preprocessing, "names", ()), catalogue.coordinates
        if own and names and list(map(name_key, own)) != list(map(name_key, names)):
            raise InputError(
                f"The model's coordinates are {listing(own, 20)}. List them in that order, as data.columns."
            )
        return catalogue.pixels.__getitem__
    unchanged = preprocessing.leaves_alone(catalogue.pixels.shape[1:])
    return ArrayReader(catalogue.pixels, catalogue.levels, None if unchanged else preprocessing)
