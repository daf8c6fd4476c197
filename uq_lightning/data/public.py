"""Public data sets that come as arrays."""

import gzip
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from uq_lightning.core.errors import InputError
from uq_lightning.core.settings import settings, storable
from uq_lightning.data.catalogue import Catalogue, Source
from uq_lightning.data.folders import Folder


@storable
@settings
class Digits(Source):
    """The 1,797 handwritten digits that scikit-learn bundles: 8 × 8 pixels, 17 grey levels."""

    def read(self) -> Catalogue:
        from sklearn.datasets import load_digits

        digits = load_digits()
        positions = np.arange(len(digits.target))
        rows = pd.DataFrame({"id": positions.astype(str), "item": positions, "label": digits.target.astype(str)})
        return Catalogue(rows, digits.images.astype(np.uint8)[:, None], levels=17)


@storable
@settings
class DigitFindings(Source):
    """The same digits, each labelled with which of `even`, `large` (5 or more) and `loop` (0, 6, 8, 9) it is or has."""

    def read(self) -> Catalogue:
        catalogue, findings = Digits().read(), {"even": "02468", "large": "56789", "loop": "0689"}
        labels = [
            "|".join(name for name, digits in findings.items() if digit in digits) or "No Finding"
            for digit in catalogue.rows["label"]
        ]
        return replace(catalogue, rows=catalogue.rows.assign(label=labels))


@storable
@settings
class CIFAR10(Source):
    """From torchvision's files under `root`, which are downloaded if absent; or from `root/{train,test}/<class>/`."""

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
    """From the four IDX files in `root`, gzipped or not, which may be Fashion-MNIST's; else through torchvision."""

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
