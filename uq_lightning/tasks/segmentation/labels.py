"""A source's masks: each is checked once, and read again only when a batch needs it."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.hardware import own_cores
from uq_lightning.core.runtime import progress
from uq_lightning.data.catalogue import STRATUM, Catalogue
from uq_lightning.io.images.masks import StoredMask
from uq_lightning.metrics.pixels import IGNORED
from uq_lightning.tasks.segmentation.legend import MOST_CLASSES, Legend
from uq_lightning.tasks.segmentation.survey import Survey


@dataclass(frozen=True)
class Masks:
    """Reads an image's mask: called with its item, it gives each pixel's class `[H, W]` at the picture's own size.

    Attributes:
        parts: By item, what `stored` takes for each of its masks. They are joined, and a class covers class 0.
    """

    parts: dict[Any, tuple[Any, ...]]
    stored: Callable[[Any], StoredMask]
    legend: Legend

    def __call__(self, item: Any) -> np.ndarray:
        parts = self.parts[item]
        joined, *others = (self.legend.read(self.stored(part), str(part)) for part in parts)
        for other in others:
            if ((joined > 0) & (other > 0) & (joined != other)).any():
                raise InputError(f"The masks {listing(parts)} give one pixel different classes. Save them as one mask.")
            joined = np.where((other > 0) | (joined == 0), other, joined)
        return joined


def with_masks(
    catalogue: Catalogue,
    names: tuple[str, ...],
    values: tuple[int, ...],
    ignored: tuple[int | str, ...],
    smeared: bool | None,
) -> Catalogue:
    """The catalogue with each `label` as its mask's pixel count in each class. Refuses by name a mask that is unfit."""
    rows, stored, survey = catalogue.rows, catalogue.stored_mask, Survey()
    assert stored
    items, labels = rows["item"].tolist(), [each if isinstance(each, tuple) else (each,) for each in rows["label"]]
    parts = [part for label in labels for part in label]
    for each in _map_in_threads("Finding classes", lambda part: Survey.of(stored(part), str(part), smeared), parts):
        survey.add(each)
    legend = survey.legend(catalogue.class_table, values, names, ignored, smeared)
    if len(legend.names) < 2:
        raise InputError("The masks hold one class alone. If what is ignored is the object, leave out task.ignore.")
    if len(legend.names) > MOST_CLASSES:
        raise InputError(f"Segmentation takes up to {MOST_CLASSES} classes, and there are {len(legend.names)}.")
    masks = Masks(dict(zip(items, labels, strict=True)), stored, legend)

    def counted(item: Any) -> np.ndarray:
        return np.bincount(masks(item).ravel() - IGNORED, minlength=len(legend.names) + 1)

    void, counts = np.hsplit(np.array(list(_map_in_threads("Reading masks", counted, items))), [1])
    present = counts > 0
    rarity = np.argsort(np.argsort(-present.sum(0), kind="stable"))
    rows = rows.assign(label=[" ".join(map(str, each)) for each in counts], **{STRATUM: (present * rarity).max(1)})
    table = dict(zip(legend.values, legend.names, strict=True)) if -1 not in legend.values else {}
    notes, is_labelled = list(catalogue.notes), present.any(1)
    if not is_labelled.any():
        raise InputError("Every pixel of every mask is ignored. Check task.ignore.")
    if legend.has_background and not present[:, 1:].any() and void.any():
        raise InputError("All but the masks' background is ignored. If that is the object, leave out task.ignore.")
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


def _map_in_threads(title: str, work: Callable[[Any], Any], values: list[Any]) -> Iterator[Any]:
    with ThreadPoolExecutor(own_cores()) as pool, progress(title, len(values), unit="mask") as bar:
        for start in range(0, len(values), 64):
            for result in pool.map(work, values[start : start + 64]):
                bar.update()
                yield result
