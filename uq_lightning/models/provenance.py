"""Which data a model has learnt from, and keeping those images out of its test and calibration."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from uq_lightning.core.errors import InputError
from uq_lightning.core.files import digest_of
from uq_lightning.core.task import Task
from uq_lightning.data.catalogue import Catalogue, Source, read_catalogue
from uq_lightning.data.splits import Splitting

KEEP_SEEN = "keep_seen=true uses them all the same, for figures that flatter the model."


@dataclass(frozen=True)
class Provenance:
    """Where a model came from, so that a later evaluation can find its test split and avoid the other ones.

    Only `evaluations`, `foreign`, `count`, `site` and `batch_size` are in `model.pt`. The rest stays private.

    Attributes:
        test_digest: A hash of the test split's ids.
        evaluations: The descriptions of those that it was tested with, by name, which `uq-eval` repeats.
        trained: The fingerprints of the images that trained or selected the weights.
        seen: Those, and the fingerprints of the images that post-hoc steps were fitted on.
        foreign: Whether the weights learnt their task elsewhere, from images that are not known.
        count: How many images trained or selected the weights; a lower bound if it went on from a lone `model.pt`.
        is_whole: False if a `model.pt` has left its run's folder, so that `trained` and `seen` lack its images.
        site: What the user called the site to which `uq-adapt` has adapted it. Empty if it has not.
        batch_size: That of training on each process, or 0 if it is not known.
    """

    source: Source | None = None
    splitting: Splitting | None = None
    test_digest: str = ""
    evaluations: dict[str, Any] = field(default_factory=dict)
    trained: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    seen: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    foreign: bool = False
    count: int = 0
    is_whole: bool = True
    site: str = ""
    batch_size: int = 0

    def catalogue(self, task: Task) -> Catalogue:
        """The model's own data, with each row's split as it was in training."""
        if self.site:
            raise InputError("This model was adapted on all of its site's graded images. Name others with data=.")
        if self.source is None or self.splitting is None:
            cause = "" if self.is_whole else ": that is in the provenance.pt of its run's folder, and not in model.pt"
            raise InputError(f"This model does not know where its data is{cause}. Add data=table or data=folder.")
        try:
            catalogue = read_catalogue(task, self.source.as_trained())
        except InputError as error:
            raise InputError(
                f"The model's own data cannot be read. If it has moved, name it with data=. {error}"
            ) from error
        own = self._with_splits(catalogue)
        if own is None:
            raise InputError(
                "The model's own data has changed since training, so its test split cannot be found again. "
                "Name the images to use with data=; the run's predictions.csv lists the old test images."
            )
        if "test" not in own.rows["split"].to_numpy():
            raise InputError(
                "This model was cross-validated, and has learnt from all of its own images. Name others with data=. "
                "For another rule on the same patients, run its command again with that rule and another output_dir."
            )
        return own

    def found_again(self, catalogue: Catalogue) -> Catalogue | None:
        """The catalogue with the splits of training, if it is the model's own data in any folder; else None."""
        if self.test_digest == column_digest(np.empty(0)):
            return None
        with suppress(InputError):
            if own := self._with_splits(catalogue):
                return replace(own, notes=["This is the model's own data, in the splits that it had.", *own.notes])
        return None

    def _with_splits(self, catalogue: Catalogue) -> Catalogue | None:
        if self.splitting is None:
            return None
        splits, notes = self.splitting.assign(catalogue.rows)
        if digest_of_test(catalogue.rows["id"].to_numpy(), splits) != self.test_digest:
            return None
        kept = splits != "unused"
        return replace(catalogue, rows=catalogue.rows.assign(split=splits)[kept], notes=catalogue.notes + notes)


def column_digest(*columns: np.ndarray | None) -> str:
    """A hash of whole columns. Model files and run folders hold these values, so the text that is hashed must stay."""
    return digest_of(ascii([None if column is None else column.tolist() for column in columns]).encode())


def digest_of_test(ids: np.ndarray, splits: np.ndarray) -> str:
    """The hash by which a model knows its test split again, in any order of the rows."""
    return column_digest(np.sort(ids[splits == "test"]))


def are_seen(fingerprints: np.ndarray, known: np.ndarray, blank: np.ndarray | None = None) -> np.ndarray:
    """Whether each image is identical to a `known` one. Blank images are alike whoever they are of, so none is."""
    return np.isin(fingerprints, known) & (True if blank is None else ~blank)


def unseen_mask(
    fingerprints: np.ndarray,
    groups: np.ndarray,
    known: np.ndarray,
    *,
    blank: np.ndarray | None = None,
    split: str = "test",
    remedy: str = KEEP_SEEN,
) -> tuple[np.ndarray, str]:
    """A mask of the images whose patients have no `known` image, and a warning if there are others.

    Images of which none would be left are refused.
    """
    seen = are_seen(fingerprints, known, blank)
    kept = ~np.isin(groups, groups[seen])
    if kept.all():
        return kept, ""
    cause = f"{seen.sum():,} of the {len(seen):,} {split} images are identical to ones that this model has learnt from"
    if not kept.any():
        raise InputError(f"{cause}, and no other patient is left. Name new images with data=. {remedy}")
    others = (~kept & ~seen).sum()
    return kept, f"{cause}. They were left out" + (
        f", with their patients' {others:,} other images." if others else "."
    )
