"""From the values in mask files to classes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from uq_lightning.core.errors import InputError, listing
from uq_lightning.data.class_table import is_background
from uq_lightning.io.images.masks import COLOUR, StoredMask, colour_of, shown
from uq_lightning.io.tables.names import name_key
from uq_lightning.metrics.pixels import IGNORED

MOST_CLASSES = 255
UNKNOWN = -2
DEEP = 257  # a grey of 16 bits, over the same grey of 8
_VOID = ("void", "ignore", "ignored")
_NEAR, _MOST_FAR = 48, 0.05  # of a smeared mask: levels from a class's value, and the share of a JPEG that is farther
_WIDEST_EDGE = 7  # pixels: a flat square of far ones is no smeared edge

Ignore = Collection[int | str]


@dataclass(frozen=True)
class Legend:
    """Maps mask values to classes. `classes` has each value's position among the `names`, or `IGNORED`.

    Attributes:
        by_index: Whether the values of a mask with a palette are its indices, and not the colours that they show.
        smeared: Whether a pixel has the class of the nearest value. None is so for a JPEG alone.
    """

    names: tuple[str, ...]
    classes: Mapping[int, int]
    by_index: bool = False
    smeared: bool | None = None

    @classmethod
    def of_table(cls, table: Mapping[int, str], names: Sequence[str], ignore: Ignore) -> Self:
        """The legend of a class table. If a model has `names`, the table's classes must be among them."""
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
                f"The masks' classes include {listing(dict.fromkeys(unknown))}, and the model's are {listing(names)}. "
                "Give each the model's name for it. Only what is none of those belongs in task.ignore."
            )
        ignored = dict.fromkeys([*table, *(each for each in ignore if isinstance(each, int))], IGNORED)
        return cls(names, ignored | {value: positions[name_key(name)] for value, name in kept.items()})

    @classmethod
    def of_values(cls, values: Sequence[int], names: Sequence[str], ignore: Ignore) -> Self:
        """The legend with one value for each class. Of two classes, the second may be either 1 or 255."""
        if words := [each for each in ignore if isinstance(each, str)]:
            raise InputError(f"task.ignore names {listing(words)}, which takes a data.class_table. Give its value.")
        classes = {256 - values[1]: 1} if tuple(values) in ((0, 1), (0, 255)) else {}
        classes |= {value: position for position, value in enumerate(values)}
        if not names:
            names = ("background", "object") if len(values) == 2 else tuple(map(str, values))
        return cls(tuple(names), classes | dict.fromkeys(map(int, ignore), IGNORED))

    @property
    def values(self) -> tuple[int, ...]:
        """One mask value for each class: its last, or −1, which no mask holds, if it has none."""
        by_class = {position: value for value, position in self.classes.items()}
        return tuple(by_class.get(position, -1) for position in range(len(self.names)))

    @property
    def has_background(self) -> bool:
        return len(self.names) == 2 or any(map(is_background, self.names[:1]))

    def class_of(self, value: int) -> int:
        grey, rest = divmod(value, DEEP)
        return self.classes.get(value, UNKNOWN if rest else self.classes.get(grey, UNKNOWN))

    def read(self, mask: StoredMask, file: str) -> np.ndarray:
        """The class of each pixel, or `IGNORED`."""
        present, places = distinct(mask.values)
        if mask.palette is not None and not self.by_index:
            present = mask.palette[present]
        if self.smeared or (mask.is_lossy and self.smeared is None):
            return self._nearest(present, places, file)
        classes = np.array(list(map(self.class_of, present.tolist())), np.int16)
        if (classes == UNKNOWN).any():
            raise unknown_values_error(file, present[classes == UNKNOWN].tolist())
        return classes[places]

    def _nearest(self, present: np.ndarray, places: np.ndarray, file: str) -> np.ndarray:
        """Give each pixel of a JPEG or blurred mask the class with the nearest value. Refuse where that is in doubt."""
        from scipy.ndimage import maximum_filter, minimum_filter

        # Of 1 and 255, only 255 survives smearing.
        known, classes = np.array([each for each in self.classes.items() if each[0] != 1 or 255 not in self.classes]).T
        ours = levels_of(present)
        theirs = np.concatenate([levels_of(each) for each in known[:, None]])
        apart = np.abs(theirs[:, None] - theirs).max(2)[classes[:, None] != classes]
        gaps = np.stack([np.square(ours - each).sum(1) for each in theirs], 1)
        nearest = gaps.argmin(1)
        far = (gaps.min(1) > 3 * _NEAR**2)[places]
        if (solid := minimum_filter(far, _WIDEST_EDGE, mode="constant")).any():
            brightness = ours.mean(1)[places]
            solid &= maximum_filter(brightness, _WIDEST_EDGE) - minimum_filter(brightness, _WIDEST_EDGE) < _NEAR / 2
        is_faint = len(present) > 1 and not theirs[nearest].any()  # as indices are, which would all be read as 0
        if (apart < 16).any() or is_faint or solid.any() or (not self.smeared and far.mean() > _MOST_FAR):
            raise InputError(
                f"The mask {file} is a JPEG or is smeared, and its values cannot be told apart for certain. Name them "
                "all in data.class_table, or save the masks as PNG, without smoothing."
            )
        return classes[nearest].astype(np.int16)[places]


def levels_of(values: np.ndarray) -> np.ndarray:
    """Red, green and blue `[N, 3]` from 0 to 255, also for the greys of a mask of 16 bits."""
    colours = colour_of(values).astype(np.int32)
    return (colours + DEEP // 2) // DEEP if colours.max() > 255 else colours


def distinct(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `np.unique` with its inverse, without sorting the pixels."""
    if values.dtype == np.uint8:
        is_present = np.bincount(values.ravel(), minlength=256) > 0
        return np.flatnonzero(is_present), (is_present.cumsum() - 1).astype(np.uint8)[values]
    places, present = pd.factorize(values.ravel())
    return present, places.reshape(values.shape)


def unknown_values_error(file: str, values: Sequence[int], *, may_be_void: bool = False) -> InputError:
    """The error for mask values that are no class. It advises ignoring one only if that `may_be_void`."""
    if max(values) >= COLOUR:
        return InputError(
            f"The mask {file} is drawn in colours that are no class, such as {shown(max(values))}. Name the classes in "
            "data.class_table=FILE, with the columns name, r, g and b. For blurred edges, add task.smeared=true."
        )
    void = f"it marks pixels without a label, set task.ignore={values[0]}"
    blurred = "only the edges are blurred, set task.smeared=true"
    return InputError(
        f"The mask {file} holds {listing(values)}, which is no class. Name the classes in data.class_table=FILE, with "
        f"the columns name and index. Or if {void if may_be_void else blurred}."
    )
