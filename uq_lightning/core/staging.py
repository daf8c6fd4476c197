"""Holding each image's predicted masks in a hidden folder until all the results are written.

An export copies this file, so it uses the standard library alone.
"""

import os
import re
import shutil
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from uq_lightning.core.errors import InputError, listing


class Staging:
    """A hidden folder with a PNG file of each of the `kinds` for each image. It outlasts a stop, for resuming.

    A file has its image's path, with `.png` for the extension; or after it, where two would else have one name.

    Args:
        prefix: Begins each folder's name in the output folder.
    """

    def __init__(self, folder: Path, ids: Iterable[str], kinds: Sequence[str], prefix: str = "") -> None:
        self.folder, self.kinds, self.prefix = folder, kinds, prefix
        self._names = _file_names(ids) if kinds else {}

    @property
    def names(self) -> list[str]:
        """The paths of all the files, relative to the output folder."""
        return [f"{self.prefix}{kind}/{name}" for kind in self.kinds for name in self._names.values()]

    def path(self, kind: str, image: str) -> Path:
        path = self.folder / f"{self.prefix}{kind}" / self._names[image]
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def has(self, images: Iterable[str]) -> bool:
        return all(self.path(kind, image).exists() for kind in self.kinds for image in images)

    def copy_into(self, draft: Path) -> None:
        for name in self.names:
            if (self.folder / name).exists():
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(self.folder / name, draft / name)

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def _file_names(ids: Iterable[str]) -> dict[str, str]:
    whole = {image: _inside(image) for image in ids}
    stems = {image: re.sub(r"\.[a-z]\w{1,4}$", "", path, flags=re.IGNORECASE) for image, path in whole.items()}
    counts = Counter(map(str.casefold, stems.values()))
    names = {image: f"{stem if counts[stem.casefold()] == 1 else whole[image]}.png" for image, stem in stems.items()}
    counts = Counter(map(os.path.normcase, names.values()))
    if clashing := [image for image, name in names.items() if counts[os.path.normcase(name)] > 1]:
        raise InputError(f"The masks of {listing(clashing)} would have one name. Rename the images.")
    return names


def _inside(image: str) -> str:
    """An image's id as a relative path that cannot leave the folder, though it be absolute or hold `..`."""
    parts = PurePosixPath(image.replace("\\", "/").replace(":", "_")).parts
    return "/".join(part for part in parts if part.strip("/") and part != "..") or "_"
