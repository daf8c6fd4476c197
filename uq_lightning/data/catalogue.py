"""A `Source` of images, and its `Catalogue`: the ids, labels, patients and splits, before any image is read."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np
import pandas as pd

from uq_lightning.core.errors import InputError
from uq_lightning.core.task import Task
from uq_lightning.data.preprocessing import Preprocessing
from uq_lightning.io.images.masks import StoredMask
from uq_lightning.io.tables.cells import Cells
from uq_lightning.io.tables.names import GROUP
from uq_lightning.patients.grouping import Setting
from uq_lightning.patients.identifiers import patient_key

STRATUM = " stratum"  # where labels are no classes, what the splits keep in proportion. No header begins with a space.
MISSING = " NaN"  # a Dataset's NaN among several numbers. No cell of a file begins with a space either.
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "public"), "val"),
    **dict.fromkeys(("calibration", "calib", "cal"), "calibration"),
    **dict.fromkeys(("test", "testing", "private"), "test"),
}


class Stage(NamedTuple):
    """A step in the flow of patients: the counts left after excluding images for a `cause`. None is unknown."""

    key: str
    cause: str
    images: int
    patients: int | None


@dataclass(frozen=True)
class Catalogue:
    """A source's images as a table with one row for each, and what was learnt while reading it.

    Attributes:
        rows: Columns `id`, `label` (text) and `item`, and where the source has them `patient` and `split`.
            An item is a file's path, or a position in `pixels`. A label file's other columns follow, as text.
        pixels: `uint8` images `[N, channels, H, W]` or float vectors `[N, D]`, for a source that is one array.
        levels: The number of grey levels in `pixels`.
        classes: The source's own order of classes, if it has one.
        notes: What the reader of a report should know about how the source was read.
        warnings: What may make the metrics wrong, and could still be meant.
        reader: For a source of other items: from a preprocessing to a function that gives an item's float pixels.
        grouping: The setting by which its patients were found, which a model keeps for later images.
        unlabelled: How many rows of a label file were left out for an empty label.
        unlabelled_patients: How many patients went with them. None if those rows do not name theirs.
        is_mapped: Whether the user has said what the labels mean, with a `label_map`.
        class_table: For masks, the class that each of their values stands for, where that is known.
        stored_mask: For segmentation, a function from a `label` to its mask.
        targets: For labels that are too large to hold, from an item to its own.
        unpredicted: For a table of predictions, what it held before its labelled rows without one were left out.
        coordinates: For points from a table, the headers of their columns.
    """

    rows: pd.DataFrame
    pixels: np.ndarray | None = None
    levels: int = 256
    classes: tuple[str, ...] | None = None
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    reader: Callable[[Preprocessing], Callable[[Any], np.ndarray]] | None = None
    grouping: Setting = field(default_factory=dict)
    unlabelled: int = 0
    unlabelled_patients: int | None = 0
    is_mapped: bool = False
    class_table: dict[int, str] = field(default_factory=dict)
    stored_mask: Callable[[Any], StoredMask] | None = None
    targets: Callable[[Any], np.ndarray] | None = None
    unpredicted: Stage | None = None
    coordinates: tuple[str, ...] = ()

    @property
    def stages(self) -> list[Stage]:
        """The flow of patients, from everyone in the source to those in `rows`."""
        groups = next((self.rows[name] for name in (GROUP, "patient") if name in self.rows), None)
        images, patients = len(self.rows), len(self.rows) if groups is None else groups.nunique()
        last = [Stage("unpredicted", "no prediction", images, patients)] if self.unpredicted else []
        labelled = self.unpredicted or Stage("", "", images, patients)
        lost = self.unlabelled if groups is None else self.unlabelled_patients
        enrolled = None if lost is None or labelled.patients is None else labelled.patients + lost
        first = Stage("enrolled", "", labelled.images + self.unlabelled, enrolled)
        return [first, labelled._replace(key="unlabelled", cause="no label"), *last]


class Source(ABC):
    """Where labelled images come from."""

    @abstractmethod
    def read(self) -> Catalogue: ...

    def read_cells(self, empty: str = "") -> Catalogue:
        """Read with labels as raw text, for findings or numbers. Several cells of one image are a JSON object.

        A label file's empty cell stands for the label `empty`, and without one its row is left out.
        """
        return self.read()

    def read_masks(self) -> Catalogue:
        """Read for segmentation. Each label is what the catalogue's `stored_mask` takes to give a mask."""
        if "label" in (catalogue := self.read()).rows:
            raise InputError(
                f"{type(self).__name__} has no masks. Use data=table with a `mask` column, or data=folder with "
                "data.masks=FOLDER."
            )
        return catalogue

    def grouped_as(self, grouping: Setting) -> Self:
        """A copy that groups patients as a model's training did, unless its own settings say otherwise."""
        return replace(self, trained_grouping=grouping) if hasattr(self, "trained_grouping") else self  # type: ignore[type-var]

    def as_trained(self) -> Self:
        """A copy for reading a model's data again. Earlier versions ignored the letter case of patient ids."""
        is_open = not (getattr(self, "patient_case", True) or getattr(self, "independent", False))
        return replace(self, patient_case="ignored") if is_open else self  # type: ignore[type-var]


@runtime_checkable
class ReadsLabels(Protocol):
    """A task that reads a source in its own way, since its labels are more than the text of one cell."""

    def read(self, source: Source) -> Catalogue: ...


def read_catalogue(task: Task, source: Source) -> Catalogue:
    """The source's images, with each `label` as the text that the task's `encode` takes."""
    return task.read(source) if isinstance(task, ReadsLabels) else source.read_cells()


def patients_lost(rows: Cells, kept: Iterable[object]) -> int | None:
    """How many patients of a table have none of its `kept` rows. None if some are lost and it names no patients."""
    left = rows.where(kept)
    if "patient" not in rows.columns:
        return 0 if len(left) == len(rows) else None
    return len(set(map(patient_key, filter(None, rows["patient"]))) - set(map(patient_key, left["patient"])))


def as_frame(rows: Cells) -> pd.DataFrame:
    return pd.DataFrame(rows.columns, dtype=object)


def with_named_splits(rows: Cells) -> Cells:
    if "split" not in rows.columns:
        return rows
    splits = [SPLIT_NAMES.get(name.casefold(), "") for name in rows["split"]]
    rows.refuse((not split for split in splits), "split", "splits that are not train, val, calibration or test")
    return rows.assign(split=splits)


def split_in(name: str) -> str | None:
    """The split in a name such as `training_set`, `TestData` or `a. Training Set`. None if it has none or several."""
    word = r"(?<![a-z])(train(?:ing)?|val(?:id|idation)?|test(?:ing)?)(?:set|data|dataset|images|labels)?(?![a-z])"
    splits = {SPLIT_NAMES[found] for found in re.findall(word, name.casefold())}
    return splits.pop() if len(splits) == 1 else None
