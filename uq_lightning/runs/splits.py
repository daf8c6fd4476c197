"""A source's images, read once and divided into splits."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from uq_lightning.core.errors import listing
from uq_lightning.core.runtime import from_first_process
from uq_lightning.data.bit_depth import require_few_blanks, require_right_bits
from uq_lightning.data.blank import is_black_or_white
from uq_lightning.data.catalogue import Catalogue
from uq_lightning.data.classes import Classes
from uq_lightning.data.image_set import ImageSet
from uq_lightning.data.label_map import refuse_yes_or_no_as_grades
from uq_lightning.data.splits import SPLITS
from uq_lightning.models.model import Model
from uq_lightning.models.provenance import column_digest, digest_of_test, unseen_mask

log = logging.getLogger(__name__)

HELD_OUT = ("val", "calibration")


@dataclass(frozen=True)
class Surveyed:
    """A source's images, each of which has been read: its fingerprint, whether it is blank, and its exposure."""

    images: ImageSet
    fingerprints: np.ndarray
    blank: np.ndarray
    exposure: np.ndarray

    @classmethod
    def of(cls, catalogue: Catalogue, model: Model, cache: Path | None, workers: int) -> Self:
        """Read every image once. The first process does so, which fills the cache, while the others wait."""
        if model.is_graded:
            refuse_yes_or_no_as_grades(catalogue, model.classes)
        images = replace(ImageSet.of(catalogue, model.preprocessing, model.task, cache), workers=workers)
        return cls(images, *from_first_process(images.survey))

    @classmethod
    def to_learn_from(
        cls, catalogue: Catalogue, model: Model, cache: Path | None, workers: int, max_blank: float, is_new: bool
    ) -> Self:
        """Read every image, and refuse too many blank ones, or for a new model a wrong bit depth."""
        if is_new:
            require_right_bits(ImageSet.of(catalogue, model.preprocessing, None))
        surveyed = cls.of(catalogue, model, cache, workers)
        require_few_blanks(surveyed.images, surveyed.blank & is_black_or_white(surveyed.exposure), max_blank)
        return surveyed

    def subset(self, rows: np.ndarray) -> "Surveyed":
        return Surveyed(self.images.subset(rows), self.fingerprints[rows], self.blank[rows], self.exposure[rows])


@dataclass(frozen=True)
class Splits:
    """The images of each split, what their survey found, and what a reader should know of how they were chosen.

    Attributes:
        test_digest: A hash of the ids that were assigned to the test split.
        left_out: How many of those are not scored, because the model learns from them or from their patients.
    """

    parts: dict[str, Surveyed]
    notes: list[str]
    warnings: list[str]
    test_digest: str
    left_out: int

    @classmethod
    def of(
        cls,
        surveyed: Surveyed,
        catalogue: Catalogue,
        assigned: np.ndarray,
        notes: list[str],
        classes: Classes,
        trained: np.ndarray,
        disjoint: dict[str, tuple[str, ...]],
    ) -> Self:
        """Divide the images by the name of the split that each is `assigned`.

        A split in `disjoint` loses the patients who have an image in the splits that it lists there, or among the
        fingerprints that are `trained` on already.
        """
        test_digest, tested = digest_of_test(surveyed.images.ids, assigned), int((assigned == "test").sum())
        assigned, leaks = _without_leaks(surveyed, assigned, trained, disjoint)
        parts = {name: surveyed.subset(assigned == name) for name in SPLITS}
        images = {name: part.images for name, part in parts.items()}
        sizes = "; ".join(f"{name} {len(split):,}" for name, split in images.items() if len(split))
        notes, warnings = [f"Images in each split: {sizes}.", *catalogue.notes, *notes], list(catalogue.warnings)
        if classes and (labels := images["train"].labels) is not None:
            counts = np.bincount(labels, minlength=len(classes))
            notes.append(f"Training images by class: {listing(map('{}: {:,}'.format, classes.names, counts), 12)}.")
            if absent := np.delete(classes.names, labels).tolist():
                notes.append(f"The training split has no image of class {listing(absent)}.")
        if len(blank := surveyed.images.ids[surveyed.blank & (assigned != "test")]):
            warnings.append(
                f"{len(blank):,} images that the model learns from are blank or nearly black: {listing(blank, 4)}."
            )
        return cls(parts, notes, warnings + leaks, test_digest, left_out=tested - len(images["test"]))

    def __getitem__(self, name: str) -> Surveyed:
        return self.parts[name]

    @property
    def images(self) -> dict[str, ImageSet]:
        return {name: part.images for name, part in self.parts.items()}

    def log_notes(self) -> None:
        for note in self.notes:
            log.info(note)
        for warning in self.warnings:
            log.warning("Warning: %s", warning)

    @property
    def digest(self) -> str:
        """A hash of the training and validation images and their labels."""
        train, val = self["train"], self["val"]
        return column_digest(train.fingerprints, train.images.labels, val.fingerprints, val.images.labels)


def _without_leaks(
    surveyed: Surveyed, assigned: np.ndarray, trained: np.ndarray, disjoint: dict[str, tuple[str, ...]]
) -> tuple[np.ndarray, list[str]]:
    """Mark as `unused` the patients with an image that their split must avoid. Also gives warnings that count them."""
    prints, groups, assigned, warnings = surveyed.fingerprints, surveyed.images.groups, assigned.copy(), []
    for name, others in disjoint.items():
        rows, known = np.flatnonzero(assigned == name), np.r_[trained, prints[np.isin(assigned, others)]]
        is_unseen, warning = unseen_mask(prints[rows], groups[rows], known, blank=surveyed.blank[rows], split=name)
        assigned[rows[~is_unseen]] = "unused"
        warnings += [warning] if warning else []
    return assigned, warnings
