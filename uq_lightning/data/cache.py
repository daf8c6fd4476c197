"""The disk cache of preprocessed images and of features. Only its owner can read it, and entries are checksummed."""

import io
import logging
import posixpath
import re
import stat
import zlib
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
import platformdirs

from uq_lightning.core.files import replacing

log = logging.getLogger(__name__)

_ENTRY = r"\.?[0-9a-f]{14,32}\.npy(\..*)?"


class Cache:
    """Arrays by key. Each is a `.npy` file under `folder`, which ends with a checksum of its content and its name.

    Args:
        part: A subfolder, such as that of one backbone's features.
    """

    def __init__(self, folder: Path, part: str = "") -> None:
        self.folder, self.part = folder, part
        _close_to_others(folder)

    def read(self, key: str) -> np.ndarray | None:
        """The array under this key. None if its file is absent, damaged, or renamed from another key's."""
        name = self._name(key)
        with suppress(OSError, ValueError):
            content = (self.folder / name).read_bytes()
            if content[-4:] == _checksum(name, content[:-4]):
                return _parsed(content[:-4])
        return None

    def write(self, key: str, array: np.ndarray) -> bool:
        """Store an array, and say whether that worked. A failure costs only time, so it warns and stops nothing."""
        name, buffer = self._name(key), io.BytesIO()
        np.save(buffer, array)
        path = self.folder / name
        try:
            for parent in () if path.parent.is_dir() else reversed(Path(name).parents):
                (self.folder / parent).mkdir(0o700, parents=True, exist_ok=True)
            with replacing(path, durable=False, private=True) as file:
                file.write(buffer.getvalue() + _checksum(name, buffer.getvalue()))
        except OSError as error:
            _warn_once(self.folder, getattr(error.__cause__ or error, "strerror", None))
            return False
        return True

    def _name(self, key: str) -> str:
        return posixpath.join(self.part, key[:2], f"{key}.npy")


@cache
def _warn_once(folder: Path, cause: str | None) -> None:
    log.warning("The cache %s cannot be written (%s), so work is repeated. Move it with cache=FOLDER.", folder, cause)


def _parsed(content: bytes) -> np.ndarray:
    """The array in a `.npy` file. `np.load` would spend most of its time on a header that all entries share."""
    start = content.index(b"\n", 10) + 1
    shape, is_fortran, dtype = _header(content[8:start])
    return np.frombuffer(content, dtype, offset=start).reshape(shape, order="F" if is_fortran else "C").copy("K")


@lru_cache(16)
def _header(content: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    return np.lib.format.read_array_header_1_0(io.BytesIO(content))


def _checksum(name: str, content: bytes) -> bytes:
    return zlib.crc32(content, zlib.crc32(name.encode())).to_bytes(4)


def _close_to_others(folder: Path) -> None:
    """Make existing entries private. A folder that the user names may hold other things, which are left alone."""
    found: list[Path] = []
    with suppress(OSError):
        found += [*folder.glob("[0-9a-f]" * 2), *folder.glob("features/" + "[0-9a-f]" * 32)]
    is_default = folder == platformdirs.user_cache_path("uq-lightning")
    for path in [folder] * is_default + found:
        with suppress(OSError):  # absent, or another user's
            mode = path.stat().st_mode
            if mode & 0o077 and (path == folder or _holds_only_entries(path)):
                path.chmod(stat.S_IMODE(mode) & ~0o077)


def _holds_only_entries(folder: Path) -> bool:
    names = [path.name for path in folder.rglob("*") if not path.is_dir() and path.name != ".DS_Store"]
    return bool(names) and all(re.fullmatch(_ENTRY, name) for name in names)
