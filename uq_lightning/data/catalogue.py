"""What a source of images holds, before any image is read."""

import os
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from uq_lightning.data.pictures import SUFFIXES, is_picture
from uq_lightning.errors import InputError

ROLES = ("id", "item", "label", "patient", "split")

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "public"), "val"),
    **dict.fromkeys(("calibration", "calib", "cal"), "calibration"),
    **dict.fromkeys(("test", "testing", "private"), "test"),
}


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
    """

    rows: pd.DataFrame
    pixels: np.ndarray | None = None
    levels: int = 256
    classes: tuple[str, ...] | None = None
    notes: list[str] = field(default_factory=list)


class Source(ABC):
    """Where labelled images come from."""

    @abstractmethod
    def read(self) -> Catalogue: ...


def find_images(folder: Path) -> dict[str, str]:
    """The paths of the images under a folder, by their relative path, in order. Hidden files are left out."""
    if not folder.is_dir():
        raise InputError(f"The folder {folder} does not exist.")

    def refuse(error: OSError) -> None:
        raise error

    found = {}
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".") and name not in ("__MACOSX", "@eaDir")]
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        found.update({prefix + name: f"{parent}{os.sep}{name}" for name in names if is_picture(parent, name)})
    if not found:
        raise InputError(f"There are no images in {folder}. These endings count: {' '.join(SUFFIXES)}.")
    return dict(sorted(found.items()))
