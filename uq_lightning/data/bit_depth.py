"""Refusing to train on images that are read far too dark, as a 12-bit scan in a 16-bit file is."""

from pathlib import Path

import numpy as np

from uq_lightning.core.errors import InputError, listing
from uq_lightning.data.blank import is_blank
from uq_lightning.data.image_set import ImageSet
from uq_lightning.data.readers import FileReader
from uq_lightning.io.images.samples import PastBitsError
from uq_lightning.io.images.squares import decode_rgb

_FEW, _MANY = 16, 1000  # files that are read for a first look, and for the value that a refusal names
_FULL = 2**14  # 15 bits that are read as 16 are half as bright, which does no harm


def require_right_bits(images: ImageSet) -> None:
    """Refuse 16-bit files that use 14 bits or fewer, unless `bits` says how many they use."""
    if not isinstance(images.read, FileReader) or images.read.preprocessing.bits:
        return
    if all(255 < (highest := _highest(images.sample(count).items)) < _FULL for count in (_FEW, _MANY)):
        raise InputError(
            f"These 16-bit files reach only {highest:,} of 65,535, so they would be read as dark. Set "
            f"preprocessing.bits={_bits_for(highest)}, or the bits that their camera or scanner has. If they do have "
            "16 and are dark, set preprocessing.bits=16."
        )


def require_few_blanks(images: ImageSet, blank: np.ndarray, most: float) -> None:
    """Refuse a set of which more than the share `most` is blank, since a model refers every such image."""
    if blank.sum() <= most * len(blank):
        return
    advice = "If they are dark because they use few of their bits, give that number as preprocessing.bits"
    if isinstance(images.read, FileReader):
        bits = _bits_for(highest := _highest(images.sample(_MANY).items))
        if highest and not all(_stays_blank(Path(path), bits) for path in images.subset(blank).sample(_FEW).items):
            advice = f"The files reach only {highest:,}, so preprocessing.bits={bits} brightens a new model's images"
    raise InputError(
        f"{blank.sum():,} of the {len(blank):,} images are nearly black or white, and a model refers every such image: "
        f"{listing(images.ids[blank], 4)}. {advice}. To go on with them as they are, set max_blank=1."
    )


def _stays_blank(path: Path, bits: int) -> bool:
    try:
        return bool(is_blank(np.asarray(decode_rgb(path, 64, bits)).transpose(2, 0, 1)[None] / 255)[0])
    except InputError:
        return True


def _highest(paths: np.ndarray) -> int:
    """The highest pixel value that the files store. It stops at the first that needs 15 bits or more."""
    highest = 0
    for path in paths:
        try:
            value = int(np.asarray(decode_rgb(Path(path), 64, 8)).max())  # 8 bits leave a value as it is, or name it
        except PastBitsError as error:
            value = error.highest
        except InputError:  # the survey names every unreadable file
            continue
        if (highest := max(highest, value)) >= _FULL:
            break
    return highest


def _bits_for(highest: int) -> int:
    """The bit depth that holds this value. Above 8 it is rounded up to an even one, as sensors have."""
    bits = highest.bit_length()
    return bits + bits % 2 if bits > 8 else bits
