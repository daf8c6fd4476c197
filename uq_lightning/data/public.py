"""Readers of public benchmarks: CIFAR-10, MNIST, CIFAR-10-C and ImageNet-C."""

import gzip
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from uq_lightning.core.errors import InputError
from uq_lightning.core.settings import settings, storable
from uq_lightning.data.catalogue import Catalogue, Source
from uq_lightning.data.corruptions import SEVERITIES
from uq_lightning.data.folders import Folder

_CIFAR10 = np.array(["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"])


@storable
@settings
class CIFAR10(Source):
    """CIFAR-10 from torchvision's files under `root`, downloaded if absent; or from `root/{train,test}/<class>/`."""

    root: Path
    download: bool = True

    def read(self) -> Catalogue:
        if (self.root / "train").is_dir():
            return Catalogue(Folder(self.root).read().rows)
        sets = _torchvision("CIFAR10", self.root, self.download)
        parts = {name: (data.data.transpose(0, 3, 1, 2), np.array(data.targets)) for name, data in sets.items()}
        return _catalogue(parts, tuple(sets["train"].classes))


@storable
@settings
class MNIST(Source):
    """MNIST or Fashion-MNIST from the four IDX files in `root`, gzipped or not; else MNIST through torchvision."""

    root: Path
    download: bool = True

    def read(self) -> Catalogue:
        if any(self.root.glob("train-images*")):
            parts = {
                name: (self._idx(f"{prefix}-images")[:, None], self._idx(f"{prefix}-labels"))
                for name, prefix in (("train", "train"), ("test", "t10k"))
            }
        else:
            sets = _torchvision("MNIST", self.root, self.download)
            parts = {name: (data.data.numpy()[:, None], data.targets.numpy()) for name, data in sets.items()}
        return _catalogue(parts, tuple(str(digit) for digit in range(10)))

    def _idx(self, stem: str) -> np.ndarray:
        path = min((path for path in self.root.glob(f"{stem}*") if path.is_file()), default=None)
        if path is None:
            raise InputError(f"{self.root} has no {stem} file.")
        try:
            content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
            axes = content[3]
            shape = np.frombuffer(content, ">u4", axes, offset=4).tolist()
            return np.frombuffer(content, np.uint8, math.prod(shape), offset=4 + 4 * axes).reshape(shape)
        except (EOFError, IndexError, OSError, OverflowError, ValueError) as error:
            raise InputError(f"{path} is not a whole IDX file: {error}") from error


def _torchvision(name: str, root: Path, download: bool) -> dict[str, Any]:
    from torchvision import datasets

    try:
        return {
            split: getattr(datasets, name)(root, split == "train", download=download) for split in ("train", "test")
        }
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"{name} is not in {root} and was not downloaded. Set data.root to a copy. ({error})"
        ) from error


def _catalogue(parts: dict[str, tuple[np.ndarray, np.ndarray]], classes: tuple[str, ...]) -> Catalogue:
    rows = pd.DataFrame(
        [
            (f"{split}/{position}", classes[label], split)
            for split, (_, labels) in parts.items()
            for position, label in enumerate(labels)
        ],
        columns=["id", "label", "split"],
    )
    return Catalogue(rows.assign(item=rows.index), np.concatenate([p for p, _ in parts.values()]), classes=classes)


def published_corruptions(root: Path) -> dict[str, Callable[[int], Catalogue]]:
    """For each corruption type under `root`, a function from a severity to its images.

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
