"""What all of a source's masks hold, and the one legend by which they are then read."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from uq_lightning.core.errors import InputError
from uq_lightning.io.images.masks import COLOUR, StoredMask
from uq_lightning.metrics.pixels import IGNORED
from uq_lightning.tasks.segmentation.legend import (
    DEEP,
    MOST_CLASSES,
    UNKNOWN,
    Ignore,
    Legend,
    distinct,
    levels_of,
    unknown_values_error,
)

_MOST_VALUES = 1024  # of one mask
_SOFT_LEVELS = 16
_GAP = 8  # indices leave few gaps: a value past twice its rank and this is none


@dataclass
class Survey:
    """The values found in a source's masks, each with a file that has it, for the error messages.

    Attributes:
        plain: The values of masks without a palette.
        pairs: For masks with a palette, each index with the value of the colour that it shows.
        smears: The values of which smeared masks are copies, if nothing names them.
    """

    plain: dict[int, str] = field(default_factory=dict)
    pairs: dict[tuple[int, int], str] = field(default_factory=dict)
    smears: dict[int, str] = field(default_factory=dict)

    @classmethod
    def of(cls, mask: StoredMask, file: str, smeared: bool | None) -> "Survey":
        present = np.sort(distinct(mask.values)[0])
        present = present[:: -(len(present) // _MOST_VALUES + 1)]
        colours = present if mask.palette is None else mask.palette[present]
        if mask.is_lossy if smeared is None else smeared:
            vivid = colours[np.ptp(levels_of(colours), axis=1) >= 64]
            return cls(smears=dict.fromkeys([0, *(vivid[:2].tolist() or [255])], file))
        if mask.palette is None:
            return cls(plain=dict.fromkeys(present.tolist(), file))
        return cls(pairs=dict.fromkeys(zip(present.tolist(), colours.tolist(), strict=True), file))

    def add(self, other: "Survey") -> None:
        if len(self.plain) < 2**17:  # photographs that were taken for masks have no end of colours
            self.plain |= other.plain
        self.pairs |= other.pairs
        self.smears |= other.smears

    def legend(
        self,
        table: Mapping[int, str],
        values: Sequence[int],
        names: Sequence[str],
        ignore: Ignore,
        smeared: bool | None,
    ) -> Legend:
        """The legend from a class table, a model's `values`, or else the masks alone. Refuses a value of no class."""
        given = Legend.of_table(table, names, ignore) if table else None
        if not table and (values or names):
            given = Legend.of_values(values or range(len(names)), names, ignore)
        file_of = self.plain | {colour: file for (_, colour), file in self.pairs.items()}
        is_soft = smeared is None and (given is None or len(given.names) == 2) and _are_soft(file_of)
        by_index = not is_soft and self._are_indices(given, ignore, is_declared=bool(table or values))
        if by_index:
            file_of = self.plain | {index: file for (index, _), file in self.pairs.items()}
        exact = {} if is_soft else file_of
        held = exact | self.smears | (dict.fromkeys((0, 255), "") if is_soft else {})
        legend = given if given and table else _plain_legend(held, values, names, ignore)
        _require_known(legend, exact if table or values or len(names) > 2 else held)
        if not table and {1, 255} <= exact.keys() and legend.class_of(1) == legend.class_of(255) == 1:
            raise InputError(
                f"The mask {exact[255]} holds 255, and {exact[1]} holds 1. If both are the object, say so in "
                "data.class_table. If 255 marks pixels without a label, set task.ignore=255."
            )
        return replace(legend, by_index=by_index, smeared=is_soft or smeared)

    def _are_indices(self, given: Legend | None, ignore: Ignore, *, is_declared: bool) -> bool:
        """Whether the palettes only colour the classes' numbers. A program that makes one may give it any order."""
        colours, seen = dict(self.pairs.keys()), {colour for _, colour in self.pairs}
        if not colours or len(colours) < len(self.pairs) or (given and max(given.classes) >= COLOUR):
            return False
        if max(seen) < COLOUR:
            if not given:  # the greys of 2 or 4 bits are indices that have been stretched
                steps = {colour / index for index, colour in colours.items() if index}
                return len(steps) == 1 and colours.get(0, 0) == 0 and not seen <= {0, 255}
            if seen <= given.classes.keys() or not colours.keys() <= given.classes.keys():
                return False
        classes = given.classes if given else dict.fromkeys(ignore, IGNORED)
        labelled = {index: colour for index, colour in colours.items() if classes.get(index) != IGNORED}
        if blacks := [classes.get(index, index) for index, colour in labelled.items() if colour == 0]:
            return 0 in blacks or bool(is_declared and given and not given.has_background)
        return is_declared or len(labelled) != 2  # of two colours, neither is plainly the background


def _are_soft(values: Collection[int]) -> bool:
    """Whether these are the greys of blurred edges, which run all the way from black to white."""
    if not values or max(values) >= COLOUR:
        return False
    greys = set(levels_of(np.array(list(values)))[:, 0].tolist())
    return len(greys) >= _SOFT_LEVELS and {grey // 64 for grey in greys - {0, 255}} == {0, 1, 2, 3}


def _plain_legend(held: Collection[int], values: Sequence[int], names: Sequence[str], ignore: Ignore) -> Legend:
    """The legend of masks that hold indices from 0, or black and one other value. Other values are left unknown."""
    present = sorted(set(held) - set(ignore))
    others = [value for value in present if value and not (value == 255 * DEEP and 255 in present)]
    is_binary = len(others) == 1 and (others[0] == 1 or others[0] > 2 + _GAP)
    if values:
        legend = Legend.of_values(values, names, ignore)
        is_same_object = is_binary and len(values) == 2 and values[0] == 0 and min(values[1], others[0]) < COLOUR
        return replace(legend, classes={others[0]: 1, **legend.classes}) if is_same_object else legend
    if is_binary and len(names) in (0, 2):
        return Legend.of_values((0, others[0]), names, ignore)
    indices = [value for rank, value in enumerate(present) if value <= min(2 * rank + _GAP, MOST_CLASSES - 1)]
    return Legend.of_values(range(len(names) or max([0, *indices]) + 1), names, ignore)


def _require_known(legend: Legend, file_of: Mapping[int, str]) -> None:
    if strays := [value for value in sorted(file_of) if legend.class_of(value) == UNKNOWN]:
        # Beside a white object, a grey is as likely another class or an edge.
        has_object = any(legend.class_of(value) > 0 for value in file_of if value != 255)
        raise unknown_values_error(
            file_of[strays[-1]], strays, may_be_void=has_object and len(strays) == 1 and strays[0] < COLOUR
        )
