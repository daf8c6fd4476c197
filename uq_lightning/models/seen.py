"""Keeping images that a model has learnt from out of its test and calibration."""

import numpy as np

from uq_lightning.core.errors import InputError

KEEP_SEEN = "keep_seen=true uses them all the same, for figures that flatter the model."


def are_seen(fingerprints: np.ndarray, known: np.ndarray, blank: np.ndarray | None = None) -> np.ndarray:
    """Whether each image is identical to a `known` one. Blank images are alike whoever they are of, so none is."""
    return np.isin(fingerprints, known) & (True if blank is None else ~blank)


def unseen(
    fingerprints: np.ndarray,
    groups: np.ndarray,
    known: np.ndarray,
    *,
    blank: np.ndarray | None = None,
    split: str = "test",
    remedy: str = KEEP_SEEN,
) -> tuple[np.ndarray, str]:
    """A mask of the images whose patients have no `known` image, and a sentence if there are others.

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
