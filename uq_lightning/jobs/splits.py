"""A source's images, divided into splits."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from uq_lightning.data.catalogue import Catalogue
from uq_lightning.data.image_set import ImageSet
from uq_lightning.data.splits import SPLITS, Splitting
from uq_lightning.errors import listing
from uq_lightning.models.base import Model, digest
from uq_lightning.runtime import from_first_process


@dataclass(frozen=True)
class Splits:
    """The images of each split, their fingerprints, and what a reader should know of how they were chosen."""

    images: dict[str, ImageSet]
    fingerprints: dict[str, np.ndarray]
    notes: list[str]
    warnings: list[str]

    @classmethod
    def of(
        cls, catalogue: Catalogue, splitting: Splitting, model: Model[Any], cache: Path | None, workers: int
    ) -> Self:
        everything = replace(ImageSet.of(catalogue, model.preprocessing, model.classes, cache), workers=workers)
        assigned, notes = splitting.assign(catalogue.rows)
        images = {name: everything.subset(assigned == name) for name in SPLITS}
        sizes = "; ".join(f"{name} {len(split):,}" for name, split in images.items())
        notes = [f"Images in each split: {sizes}.", *catalogue.notes, *notes]
        if model.classes and (labels := images["train"].labels) is not None:
            counts = np.bincount(labels, minlength=len(model.classes))
            notes.append(
                f"Training images by class: {listing(map('{}: {:,}'.format, model.classes.names, counts), 12)}."
            )
            if absent := np.delete(model.classes.names, labels).tolist():
                notes.append(f"The training split has no image of class {listing(absent)}.")
        fingerprints = read_once(everything)
        return cls(images, {name: fingerprints[assigned == name] for name in SPLITS}, notes, catalogue.warnings)

    @property
    def digest(self) -> str:
        """Changes with any image or label that training sees."""
        train, val = self.images["train"], self.images["val"]
        return digest(self.fingerprints["train"], train.labels, self.fingerprints["val"], val.labels)


def read_once(images: ImageSet) -> np.ndarray:
    """The images' fingerprints. The first process reads them, which fills the cache, while the others wait."""
    return from_first_process(images.fingerprints)
