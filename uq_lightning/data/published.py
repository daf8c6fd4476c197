"""Corrupted test sets as they are published."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from uq_lightning.core.errors import InputError
from uq_lightning.data.catalogue import Catalogue
from uq_lightning.data.corruptions import SEVERITIES
from uq_lightning.data.folders import Folder

_CIFAR10 = np.array(["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"])


def published_corruptions(root: Path) -> dict[str, Callable[[int], Catalogue]]:
    """For each type under `root`, a function from a severity to its images.

    CIFAR-10-C is `labels.npy` beside one `<type>.npy` that holds the five severities in turn. ImageNet-C is
    `<type>/<severity>/<class>/…`, with or without a folder such as `blur` above the types.
    """
    if (root / "labels.npy").is_file():
        found = {path.stem: partial(_from_array, path) for path in root.glob("[!.]*.npy") if path.stem != "labels"}
    else:
        levels = [path for pattern in ("*/[1-5]", "*/*/[1-5]") for path in root.glob(pattern) if path.is_dir()]
        # A class folder may be called 1 as well.
        found = {path.parent.name: partial(_from_folder, path.parent) for path in levels if path.parent not in levels}
    if not found:
        raise InputError(f"{root} holds neither CIFAR-10-C (labels.npy, fog.npy, …) nor ImageNet-C (fog/1/<class>/…).")
    return dict(sorted(found.items()))


def _from_folder(folder: Path, severity: int) -> Catalogue:
    return Folder(folder / str(severity)).read()


def _from_array(path: Path, severity: int) -> Catalogue:
    pixels, labels = _array(path), _array(path.with_name("labels.npy"))
    if pixels.dtype != np.uint8 or pixels.shape[1:] != (32, 32, 3) or labels.shape != pixels.shape[:1]:
        raise InputError(
            f"{path} must hold bytes [N, 32, 32, 3] for N labels, not {pixels.dtype} {list(pixels.shape)}."
        )
    if len(labels) % len(SEVERITIES) or not len(labels) or not np.isin(labels, range(10)).all():
        raise InputError(f"{path.with_name('labels.npy')} must hold CIFAR-10's labels, 0 to 9, once for each severity.")
    positions = np.arange(len(labels)).reshape(len(SEVERITIES), -1)[severity - 1]
    ids, names = [f"row {position}" for position in positions], _CIFAR10[labels[positions].astype(int)]
    return Catalogue(pd.DataFrame({"id": ids, "item": positions, "label": names}), pixels.transpose(0, 3, 1, 2))


def _array(path: Path) -> np.ndarray:
    try:
        return np.load(path, mmap_mode="r")
    except (EOFError, ValueError) as error:
        raise InputError(f"{path} is not a whole array of numbers.") from error
