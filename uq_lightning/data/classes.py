"""Class names, their order, and what the order means."""

from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np

from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.settings import settings, storable
from uq_lightning.data.labels import refuse_non_classes
from uq_lightning.io.tables.names import WHOLE_NUMBER, class_key, composed, tidy

MOST_CLASSES = 50_000


@storable
@settings
class Classes:
    """The classes of a task, in the order of a network's outputs.

    Attributes:
        names: Empty until they are read from the data.
        ordered: Whether the classes are grades of one scale.
        onsets: For ordered classes, each k for which "grade k or worse" is scored as a yes-or-no question.
        titles: What a report calls the classes, such as No DR for grade 0. Files and keys keep the names.
    """

    names: tuple[str, ...] = ()
    ordered: bool = False
    onsets: tuple[int, ...] = ()
    titles: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.onsets and not self.ordered:
            raise InputError("classes.onsets needs classes.ordered=true.")
        if len({class_key(name) for name in self.names}) < len(self.names):
            raise InputError(f"A class is named twice in {listing(self.names)}.")

    def __len__(self) -> int:
        return len(self.names)

    def found_in(self, labels: Iterable[str], order: Sequence[str] | None = None) -> Self:
        """Fill in `names`, unless they are set: from the source's own `order`, or else from the sorted labels."""
        names = list(self.names or order or ())
        if not names:
            labels = list(labels)
            names = list({composed(class_key(label)): tidy(label) for label in sorted(set(labels))}.values())
            refuse_non_classes(names, labels)
            if all(map(WHOLE_NUMBER.fullmatch, names)):
                names.sort(key=int)
            elif self.ordered:
                raise InputError(
                    f"The grades ({listing(names)}) are not all whole numbers, so their order is unknown. "
                    "Mend the labels, or list the grades from best to worst: 'classes.names=[none,mild,severe]'."
                )
            else:
                names.sort(key=str.casefold)
        if len(names) < 2:
            raise InputError(f"A classifier needs two classes or more, and the labels hold only {listing(names)}.")
        if len(names) > MOST_CLASSES:
            raise InputError(f"{len(names):,} classes are past the limit of {MOST_CLASSES:,}. Are these labels ids?")
        found = type(self)(tuple(names), self.ordered, self.onsets, self.titles)
        if len(self.titles) not in (0, len(names)):
            raise InputError(f"classes.titles needs one title for each of the classes {listing(names)}.")
        if unusable := [onset for onset in self.onsets if not found.grades.min() < onset <= found.grades.max()]:
            raise InputError(
                f"Onset {listing(unusable)} does not divide the grades {listing(names)}. Set classes.onsets."
            )
        return found

    def encode(self, labels: Sequence[str]) -> np.ndarray:
        """Each label's position among the classes, whatever its letter case or padding."""
        positions = {class_key(name): position for position, name in enumerate(self.names)}
        # An older model may have both spellings of é as classes, so the exact one comes first.
        alike = {composed(key): position for key, position in positions.items()}
        keys = {label: class_key(label) for label in set(labels)}
        codes = {label: positions.get(key, alike.get(composed(key), -1)) for label, key in keys.items()}
        if unknown := sorted(repr(label) for label, code in codes.items() if code < 0):
            raise InputError(
                f"The model does not know the label {listing(unknown)}. Its classes are {listing(self.names)}. "
                "Leave a label empty to skip its image; a new model's classes are set with classes.names."
            )
        return np.array([codes[label] for label in labels], dtype=np.int64)

    @property
    def shown(self) -> tuple[str, ...]:
        """What a report calls each class."""
        if not self.titles:
            return self.names
        return tuple(f"{name} ({title})" for name, title in zip(self.names, self.titles, strict=True))

    def or_worse(self, onset: int) -> str:
        """Name the grades from `onset` up for a report, as in "grade 2 or worse"."""
        lowest = self.shown[int(np.where(self.grades >= onset, self.grades, np.inf).argmin())]
        return f"grade {lowest} or worse" if self.are_numbers else f"{lowest} or worse"

    def median(self, probs: np.ndarray) -> np.ndarray:
        """For probabilities `[N, C]`, the position of the grade at which they first sum to a half."""
        order = np.argsort(self.grades)
        return order[(probs[:, order].cumsum(1) < 0.5).sum(1)]

    @property
    def are_numbers(self) -> bool:
        return all(map(WHOLE_NUMBER.fullmatch, self.names))

    @property
    def grades(self) -> np.ndarray:
        """Each class's place on the scale: its name where all names are whole numbers, else its position."""
        return np.array([int(tidy(name)) for name in self.names] if self.are_numbers else range(len(self)))
