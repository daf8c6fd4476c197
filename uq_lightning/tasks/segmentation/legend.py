"""From the values in mask files to classes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from uq_lightning.core.errors import InputError, listing
from uq_lightning.io.images.masks import COLOUR, StoredMask, colour_of, shown
from uq_lightning.io.tables.names import name_key
from uq_lightning.metrics.pixels import IGNORED

MOST_CLASSES = 255
UNKNOWN = -2
_VOID = ("void", "ignore", "ignored")
_NEAR, _MOST_FAR = 48, 0.05  # of a smeared mask: levels from a class's value, and the share of pixels that are farther
_WIDEST_EDGE = 7  # pixels: a solid square of far ones is no smeared edge


@dataclass(frozen=True)
class Legend:
    """`classes` has each value's position among the `names`, or `IGNORED`. Several values may have one."""

    names: tuple[str, ...]
    classes: Mapping[int, int]

    @classmethod
    def of_table(cls, table: Mapping[int, str], names: Sequence[str], ignore: Collection[int | str]) -> Self:
        """With a model's `names`, the table's classes are found among those."""
        skipped = {name_key(str(each)) for each in (*ignore, *_VOID)} - set(map(name_key, names))
        kept = {value: name for value, name in table.items() if value not in ignore and name_key(name) not in skipped}
        # The background comes first, whatever the order of the rows. Colours keep theirs otherwise, and black is 0.
        order = sorted(
            kept, key=lambda value: (not is_background(kept[value]), value if max(kept) < COLOUR else value > 0)
        )
        names = tuple(names or dict.fromkeys(map(kept.__getitem__, order)))
        positions = {name_key(name): position for position, name in enumerate(names)}
        if unknown := [name for name in kept.values() if name_key(name) not in positions]:
            raise InputError(
                f"The class table has {listing(dict.fromkeys(unknown))}, and the classes are {listing(names)}. Rename "
                "its rows, or list them in task.ignore."
            )
        ignored = dict.fromkeys([*table, *(each for each in ignore if isinstance(each, int))], IGNORED)
        return cls(names, ignored | {value: positions[name_key(name)] for value, name in kept.items()})

    @classmethod
    def of_values(cls, values: Sequence[int], names: Sequence[str], ignore: Collection[int | str]) -> Self:
        """One value for each class. Of two classes, the second may be either 1 or 255."""
        if words := [each for each in ignore if isinstance(each, str)]:
            raise InputError(f"task.ignore names {listing(words)}, which takes a data.class_table. Give its value.")
        classes = {256 - values[1]: 1} if tuple(values) in ((0, 1), (0, 255)) else {}
        classes |= {value: position for position, value in enumerate(values)}
        if not names:
            names = ("background", "object") if len(values) == 2 else tuple(map(str, values))
        return cls(tuple(names), classes | dict.fromkeys(map(int, ignore), IGNORED))

    @classmethod
    def found_in(cls, found: Mapping[int, str], names: Sequence[str], ignore: Collection[int | str]) -> Self:
        """From each value that the masks hold, with a file that has it: indices from 0, or black and one other."""
        values = sorted(set(found) - set(ignore))
        if len(set(values) - {0}) == 1 and len(names) in (0, 2) and (values[-1] > MOST_CLASSES // 2 or values[-1] == 1):
            return cls.of_values((0, values[-1]), names, ignore)
        if names:
            return cls.of_values(range(len(names)), names, ignore)
        if colours := [value for value in values if value >= COLOUR]:
            raise InputError(
                f"{found[colours[0]]} is drawn in colours, such as {shown(colours[0])}. Name their classes with "
                "data.class_table=FILE, whose columns are name, r, g and b."
            )
        if not values or values[-1] == 0:
            raise InputError("The masks hold one class alone. If 255 is the object, leave out task.ignore.")
        # Indices leave few gaps. A value far past the others is an ignore value, a smeared edge, or a grey for a class.
        if strays := [value for rank, value in enumerate(values) if value > min(2 * rank + 8, MOST_CLASSES - 1)]:
            raise refusal(found[strays[-1]], strays)
        return cls.of_values(range(values[-1] + 1), names, ignore)

    @property
    def values(self) -> tuple[int, ...]:
        """The last of each class's. One that has none gets −1, which no mask holds."""
        by_class = {position: value for value, position in self.classes.items()}
        return tuple(by_class.get(position, -1) for position in range(len(self.names)))

    def reads_indices(self, mask: StoredMask) -> bool:
        """Whether it has a palette whose colours are only for show."""
        known = np.array(list(self.classes))
        return mask.palette is not None and known.max() < COLOUR and not _is_grey_ramp(mask, known)

    def read(self, mask: StoredMask, file: str, *, is_smeared: bool) -> np.ndarray:
        """The class of each pixel, or `IGNORED`."""
        known, classes = np.array(sorted(self.classes.items())).T
        values = mask.values
        if mask.palette is not None and not self.reads_indices(mask):
            values = mask.palette[values]
        present, places = distinct(values)
        if is_smeared:
            return classes[_nearest(present, known, places, file)].astype(np.int16)[places]
        found = np.array([self.classes.get(value, UNKNOWN) for value in present.tolist()], np.int16)
        if (found == UNKNOWN).any():
            raise refusal(file, present[found == UNKNOWN].tolist())
        return found[places]


def is_background(name: str) -> bool:
    return name_key(name) in ("background", "bg")


def distinct(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `np.unique` with its inverse, without sorting the pixels."""
    if values.dtype == np.uint8:
        is_present = np.bincount(values.ravel(), minlength=256) > 0
        return np.flatnonzero(is_present), (is_present.cumsum() - 1).astype(np.uint8)[values]
    import pandas as pd

    places, present = pd.factorize(values.ravel())
    return present, places.reshape(values.shape)


def refusal(file: str, values: Sequence[int]) -> InputError:
    return InputError(
        f"The mask {file} holds {listing(map(shown, values))}, which is no class. Set task.ignore={values[-1]} for "
        "pixels without a label, name the classes with data.class_table=FILE, or set task.smeared=true for masks whose "
        "edges are blurred."
        if values[-1] < COLOUR
        else f"The mask {file} holds the colour {listing(map(shown, values))}, which is no class. Add it to "
        "data.class_table=FILE, or set task.smeared=true for masks whose edges are blurred."
    )


def _is_grey_ramp(mask: StoredMask, known: np.ndarray) -> bool:
    """Whether an optimiser has given a grey mask a palette, whose indices then mean nothing."""
    assert mask.palette is not None
    return bool(np.isin(mask.palette[np.unique(mask.values)], known).all() and mask.palette.max() < COLOUR)


def _nearest(present: np.ndarray, known: np.ndarray, places: np.ndarray, file: str) -> np.ndarray:
    """For each value that is present, the position of the known one that it is a smeared copy of."""
    from scipy.ndimage import minimum_filter

    usable = np.flatnonzero(~((known == 1) & (255 in known)))  # of 1 and 255, only 255 survives smearing
    ours, theirs = colour_of(present).astype(np.int32), colour_of(known[usable]).astype(np.int32)
    apart = np.abs(theirs[:, None] - theirs).max(2)[np.triu_indices(len(usable), 1)]
    gaps = np.stack([np.square(ours - each).sum(1) for each in theirs], 1)
    nearest = gaps.argmin(1)
    far = (gaps.min(1) > 3 * _NEAR**2)[places]
    has_another_class = far.any() and minimum_filter(far, _WIDEST_EDGE, mode="constant").any()
    is_faint = len(present) > 1 and not theirs[nearest].any()  # as indices are, which would all be read as 0
    if apart.min() < 16 or is_faint or has_another_class or far.mean() > _MOST_FAR:
        raise InputError(
            f"The mask {file} is a JPEG or is smeared, and its values cannot be told apart for certain. Name them "
            "all in data.class_table, or save the masks as PNG, without smoothing."
        )
    return usable[nearest]
