"""Telling which images of a user's Dataset a network was trained on."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from uq_lightning.core.errors import InputError
from uq_lightning.core.files import digest_of
from uq_lightning.data.blank import is_blank
from uq_lightning.data.image_set import ImageSet, fingerprint
from uq_lightning.data.loading import Loading
from uq_lightning.data.originals import located, original

_LEVELS = np.float32(255 * 256)  # which hold those of 8 bits, and halves, quarters and so on


@dataclass(frozen=True)
class GivenImages:
    """The images that have been read from a user's data."""

    loading: Loading
    images: ImageSet

    @cached_property
    def fingerprints(self) -> np.ndarray:
        """Two hashes `[N, 2]` for each image: exact, and without the rounding of an undone normalisation."""
        pixels = (self.images.read(item).astype(np.float32) for item in self.images.items)
        return np.array(
            [(fingerprint(each), fingerprint(np.abs(np.rint(each * _LEVELS)) / _LEVELS)) for each in pixels]
        )

    def untrained(self, trained: np.ndarray, training: "GivenImages | None", *, by_name: bool) -> tuple[ImageSet, str]:
        """Leave out the patients who have a training image. Also gives a warning if there were any.

        Args:
            trained: The fingerprints of training images.
            training: Training images that are at hand. These are also recognised by their file, under any transform.
            by_name: Whether a patient of one name in both sets is one person.
        """
        images, found = self.images, np.isin(self.fingerprints, trained).sum(1) > 0
        if training:
            known = set(training._origins()) - {None}
            found |= np.array([each in known for each in self._origins()])
        for row in np.flatnonzero(found).tolist():  # blank images are alike whoever they are of
            found[row] = not is_blank(images[[row]].images)[0]
        if training and by_name:
            people = set(training._patients()) - {None}
            found |= np.array([each in people for each in self._patients()])
        kept = ~np.isin(images.groups, images.groups[found])
        cause = f"{(~kept).sum():,} of the {len(kept):,} images to calibrate on are training images, or their patients'"
        if not kept.any():
            raise InputError(f"{cause}. Give images of patients whom the network was not trained on.")
        return images.subset(kept), "" if kept.all() else f"{cause}. They were left out."

    def _origins(self) -> list[object]:
        """For each image its file's or raw picture's hash, or else its place in the Dataset that holds it."""
        dataset = self.loading.indexed

        def origin(position: int) -> object:
            if (source := original(dataset, position)) is not None:
                return digest_of(source) if isinstance(source, Path) else fingerprint(np.asarray(source))
            part, index = located(dataset, position)
            return None if part is None else (id(part), index)

        return list(map(origin, self.images.items.tolist()))

    def _patients(self) -> list[str | None]:
        """Each image's patient name, or None where it has only the image's own id."""
        images = self.images
        names = images.ids if images.columns is None else images.columns.get("patient", images.ids)
        return [None if name == own else name for name, own in zip(names, images.ids, strict=True)]
