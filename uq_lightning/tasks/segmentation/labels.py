"""A source's masks: each is checked once, and read again only when a batch needs it."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from uq_lightning.core.errors import InputError
from uq_lightning.core.hardware import own_cores
from uq_lightning.core.runtime import progress
from uq_lightning.data.catalogue import STRATUM, Catalogue
from uq_lightning.io.images.masks import COLOUR, StoredMask, colour_of, picture_size, read_mask
from uq_lightning.tasks.segmentation.legend import MOST_CLASSES, Legend, distinct

if TYPE_CHECKING:
    from uq_lightning.tasks.segmentation.task import Segmentation


@dataclass(frozen=True)
class Masks:
    """Called with an image's item, it gives the classes `[H, W]` of its pixels, at the picture's own size.

    Attributes:
        labels: By item, the path of its mask; or what a Dataset's `stored` takes.
    """

    labels: dict[Any, Any]
    stored: Callable[[Any], StoredMask]
    legend: Legend
    smeared: bool | None

    def __call__(self, item: Any) -> np.ndarray:
        return self.classes(self.stored(self.labels[item]), str(self.labels[item]))

    def classes(self, mask: StoredMask, name: str) -> np.ndarray:
        return self.legend.read(mask, name, is_smeared=mask.is_lossy if self.smeared is None else self.smeared)


def with_masks(catalogue: Catalogue, task: "Segmentation") -> Catalogue:
    """Each label becomes the number of its mask's pixels in each class. Refuses by name a mask that does not fit."""
    rows, stored = catalogue.rows, catalogue.stored_mask or _from_file
    items, labels = rows["item"].tolist(), rows["label"].tolist()
    if catalogue.class_table:
        legend = Legend.of_table(catalogue.class_table, task.names, task.ignored)
    elif task.values:
        legend = Legend.of_values(task.values, task.names, task.ignored)
    else:
        found = _each("Finding classes", lambda label: _values_in(stored(label), task.smeared), labels)
        examples = {value: str(label) for label, values in zip(labels, found, strict=True) for value in values}
        legend = Legend.found_in(examples, task.names, task.ignored)
    if not 2 <= len(legend.names) <= MOST_CLASSES:
        raise InputError(f"Segmentation takes 2 to {MOST_CLASSES} classes, and there are {len(legend.names)}.")
    masks = Masks(dict(zip(items, labels, strict=True)), stored, legend, task.smeared)

    colours: dict[int, tuple[int, Any]] = {}  # of each index of a palette, with a file that has it

    def counted(item: Any) -> tuple[np.ndarray, int]:
        """Also a bit for each of 1 and 255, if the mask holds exactly that."""
        mask = stored(label := masks.labels[item])
        if mask.palette is not None and legend.reads_indices(mask):
            for index in distinct(mask.values)[0].tolist():
                colour, first = colours.setdefault(index, (mask.palette[index], label))
                if colour != mask.palette[index]:
                    raise InputError(
                        f"The masks {first} and {label} give the index {index} different colours. If the colours are "
                        "the classes, name them in data.class_table=FILE, with the columns name, r, g and b."
                    )
        if catalogue.stored_mask is None and (size := picture_size(Path(item))) != mask.values.shape:
            sizes = (f"{width} × {height}" for height, width in (mask.values.shape, size))
            raise InputError(f"The mask {label} is {next(sizes)} pixels, and its picture {item} is {next(sizes)}.")
        counts = np.bincount(masks.classes(mask, str(label)).ravel() + 1, minlength=len(legend.names) + 1)[1:]
        is_exact = not (mask.is_lossy or task.smeared) and mask.palette is None
        return counts, sum(is_exact and bool((mask.values == value).any()) << bit for bit, value in enumerate((1, 255)))

    counts, marks = map(np.array, zip(*_each("Reading masks", counted, items), strict=True))
    ones, whites = (np.flatnonzero(marks & bit) for bit in (1, 2))
    if legend.classes.get(1) == legend.classes.get(255) == 1 and not catalogue.class_table and len(ones) * len(whites):
        raise InputError(
            f"The mask {labels[whites[0]]} holds 255, and {labels[ones[0]]} holds 1. If 255 "
            "marks pixels without a label, set task.ignore=255. If both are the object, say so in data.class_table."
        )
    present = counts > 0
    rarity = np.argsort(np.argsort(-present.sum(0), kind="stable"))
    rows = rows.assign(label=[" ".join(map(str, each)) for each in counts], **{STRATUM: (present * rarity).max(1)})
    table = dict(zip(legend.values, legend.names, strict=True)) if -1 not in legend.values else {}
    notes, is_labelled = list(catalogue.notes), present.any(1)
    if not is_labelled.any():
        raise InputError("Every pixel of every mask is ignored. Check task.ignore.")
    if left_out := int((~is_labelled).sum()):
        notes.append(f"Images left out because all their pixels are ignored: {left_out:,}.")
    if len(legend.names) > 2 and legend.names[0] == "0":
        notes.append(
            "The classes have no names, so Dice counts the first too. If it is the background, say so in task.names."
        )
    catalogue = replace(
        catalogue, rows=rows[is_labelled].reset_index(drop=True), unlabelled=catalogue.unlabelled + left_out
    )
    return replace(catalogue, classes=legend.names, class_table=table, targets=masks, notes=notes)


def _from_file(path: str) -> StoredMask:
    return read_mask(Path(path))


def _values_in(mask: StoredMask, smeared: bool | None) -> list[int]:
    """A smeared mask without a table can only be black and white."""
    present = distinct(mask.values)[0]
    if mask.is_lossy if smeared is None else smeared:
        colours = colour_of(present[present >= COLOUR])
        return (
            [0, 255]
            if (np.ptp(colours, axis=1) < 64).all()
            else present[present >= COLOUR][:1].tolist() * 2 + [COLOUR | 1]
        )
    if mask.palette is not None and mask.palette.max() < COLOUR:  # greys, of which the indices are a shorthand
        return mask.palette[present].tolist()
    return present[: 2 * MOST_CLASSES].tolist()


def _each(title: str, work: Callable[[Any], Any], values: list[Any]) -> list[Any]:
    results: list[Any] = []
    with ThreadPoolExecutor(own_cores()) as pool, progress(title, len(values), unit="mask") as bar:
        for start in range(0, len(values), 64):
            results += pool.map(work, values[start : start + 64])
            bar.update(len(results) - bar.n)
    return results
