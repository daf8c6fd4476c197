"""What a source of images holds, before any image is read."""

import os
import re
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from uq_lightning.data.pictures import SUFFIXES, is_picture
from uq_lightning.data.preprocessing import Preprocessing
from uq_lightning.errors import InputError, listing

ROLES = ("id", "item", "label", "patient", "split")

STRATUM = " stratum"  # where labels are no classes, what the splits keep in proportion. No header begins with a space.
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "public"), "val"),
    **dict.fromkeys(("calibration", "calib", "cal"), "calibration"),
    **dict.fromkeys(("test", "testing", "private"), "test"),
}

# What operating systems and archivers keep among a user's files. Some cannot be opened.
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "lost+found", "$RECYCLE.BIN", "System Volume Information")


@dataclass(frozen=True)
class Catalogue:
    """One row for each image.

    Attributes:
        rows: Columns `id`, `label` (text) and `item`, and where the source has them `patient` and `split`.
            An item is a file's path, or a position in `pixels`. A label file's other columns follow, as text.
        pixels: `uint8` images `[N, channels, H, W]` or float vectors `[N, D]`, for a source that is one array.
        levels: The number of grey levels in `pixels`.
        classes: The source's own order of classes, if it has one.
        notes: What the reader of a report should know about how the source was read.
        warnings: What may make the figures wrong, and could still be meant.
        reader: For a source of other items: from a preprocessing to a function that gives an item's float pixels.
    """

    rows: pd.DataFrame
    pixels: np.ndarray | None = None
    levels: int = 256
    classes: tuple[str, ...] | None = None
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    reader: Callable[[Preprocessing], Callable[[Any], np.ndarray]] | None = None


class Source(ABC):
    """Where labelled images come from."""

    @abstractmethod
    def read(self) -> Catalogue: ...

    def read_cells(self) -> Catalogue:
        """As `read`, with labels that are not taken for classes. Several cells of one image are a JSON object."""
        return self.read()


def split_in(name: str) -> str | None:
    """The one split that a name such as `training_set`, `TestData` or `a. Training Set` speaks of."""
    word = r"(?<![a-z])(train(?:ing)?|val(?:id|idation)?|test(?:ing)?)(?:set|data|dataset|images|labels)?(?![a-z])"
    splits = {SPLIT_NAMES[found] for found in re.findall(word, name.casefold())}
    return splits.pop() if len(splits) == 1 else None


def find_images(folder: Path, warnings: list[str] | None = None) -> dict[str, str]:
    """The paths of the images under a folder, by their relative path, in order. Hidden files are left out.

    Links are followed, and each folder is read once: under its own name if it has one here. `warnings` is told.
    """
    if not folder.is_dir():
        raise InputError(f"The folder {folder} does not exist.")
    found, again, pending = {}, [], deque([folder])
    seen = set(folder.resolve().parents)  # a link upwards is a loop too
    while pending:
        parent = pending.popleft()
        prefix = "".join(f"{part}/" for part in parent.relative_to(folder).parts)
        if (real := parent.resolve()) in seen:
            again.append(prefix)
            continue
        seen.add(real)
        try:
            entries = sorted(os.scandir(parent), key=lambda entry: entry.name)
        except OSError as error:
            raise InputError(f"The folder {parent} cannot be opened: {error.strerror}.") from error
        for entry in entries:
            if entry.name.startswith(".") or entry.name in _SYSTEM_FOLDERS:
                continue
            if entry.is_dir(follow_symlinks=False):
                pending.appendleft(parent / entry.name)
            elif entry.is_symlink() and os.path.isdir(entry):  # noqa: PTH112 - Path raises where it may not look
                pending.append(parent / entry.name)
            elif is_picture(str(parent), entry.name):
                found[prefix + entry.name] = f"{parent}{os.sep}{entry.name}"
    if again and warnings is not None:
        warnings.append(f"These links lead back to folders that are read already, and were left out: {listing(again)}.")
    if not found:
        raise InputError(f"There are no images in {folder}. These endings count: {' '.join(SUFFIXES)}.")
    return dict(sorted(found.items()))
