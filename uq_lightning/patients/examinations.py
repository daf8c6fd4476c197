"""Grouping a patient's images into examinations (visits), and those into eyes."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from uq_lightning.core.errors import InputError, listing
from uq_lightning.io.tables.names import EYE_HEADERS, SIDES, TAGS, bare, class_key, header_named
from uq_lightning.patients.identifiers import is_placeholder
from uq_lightning.patients.paths import eyes_in

Columns = Mapping[str, Sequence[str]]

NO_VISITS = "none"  # in place of a header: all of a patient's images are one examination

_OCCASIONS = (
    *("visit", "study", "exam", "examination", "encounter", "episode"),
    *("session", "accession", "appointment", "timepoint", "followup", "round"),
)
_EVENTS = ("", *_OCCASIONS, "acquisition", "capture", "scan", "image", "imaging", "photo", "screening")
# Two sites may each number their patients from 1.
_SITES = ("site", "hospital", "clinic", "centre", "center", "institution")
_VISIT_HEADERS = {name + tag for name in (*_OCCASIONS, *_SITES) for tag in (*TAGS, "name", "uid", "instanceuid")}
_VISIT_HEADERS |= {name + when for name in _EVENTS for when in ("date", "datetime", "day", "year", "timestamp")}
_VISIT_HEADERS |= {f"dateof{name}" for name in _EVENTS} | {"visitinpath", "datetaken"}
_TIME_OF_DAY = re.compile(r"[ T]+\d\d?:\d\d.*")
_NO_ONE_EYE = ("both", "ou", "b", "u", "bilateral", "unpaired", "unclear")


@dataclass(frozen=True)
class Examinations:
    """Each image's examination, visit and eye, as arrays with an entry for each image.

    Attributes:
        numbers: The number of its examination, from 0 in the order of their first images.
        visits: The date or name of its visit. Empty if no patient has several.
        eyes: Its eye, or nothing where that is not known.
    """

    numbers: np.ndarray
    visits: np.ndarray
    eyes: np.ndarray

    @classmethod
    def of(
        cls,
        ids: Sequence[str],
        patients: Sequence[Hashable],
        columns: Columns,
        eye_column: str | None = None,
        visit_column: str | None = None,
    ) -> Self:
        """Find the visits and eyes in a table's columns: the named ones if present, else those with a usual header."""
        count, telling = len(set(patients)), []
        for header in visit_headers(columns, visit_column):
            days = [_TIME_OF_DAY.sub("", str(cell)) for cell in columns[header]]
            if len(set(zip(patients, map(class_key, days), strict=True))) > count:
                telling.append(days)
        numbers = numbered(zip(patients, *(map(class_key, days) for days in telling), strict=True))
        visits = [" ".join(each) for each in zip(*telling, strict=True)] or [""] * len(ids)
        return cls(numbers, np.array(visits, object), np.array(eyes_of(ids, columns, eye_column), object))

    @property
    def firsts(self) -> np.ndarray:
        """The position of each examination's first image."""
        return np.unique(self.numbers, return_index=True)[1]

    @cached_property
    def eye_numbers(self) -> np.ndarray:
        """A number for each image, shared by the views of one eye at one visit. An unknown eye has its own."""
        pairs = enumerate(zip(self.numbers.tolist(), self.eyes, strict=True))
        return numbered((number, eye or position) for position, (number, eye) in pairs)

    def total(self, values: np.ndarray) -> np.ndarray:
        """Sum the images' values within each examination."""
        return np.bincount(self.numbers, values)

    def any(self, marks: np.ndarray) -> np.ndarray:
        return self.total(marks) > 0


def numbered(keys: Iterable[Hashable]) -> np.ndarray:
    """Number the distinct keys from 0, in order of first appearance, as `pandas.factorize` does."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)


def eye_header(columns: Iterable[str] | None, named: str | None = None) -> str | None:
    return header_named(columns, *filter(None, [named]), *EYE_HEADERS)


def eyes_of(ids: Sequence[str], columns: Columns, named: str | None = None) -> list[str]:
    """A key for each image's eye, or nothing: from the column `named` or a usual one, or from names such as 10_left."""
    if (header := eye_header(columns, named)) is None:
        return eyes_in([str(name).replace("\\", "/") for name in ids])
    cells = list(map(str, columns[header]))
    if empty := [name for name, cell in zip(ids, cells, strict=True) if not cell]:
        raise InputError(f"The column {header!r} does not say which eye these show: {listing(empty)}.")
    keys = {cell: SIDES.get(bare(cell), "") for cell in set(cells)}
    if not any(keys.values()):  # codes such as 1 and 2, or another language
        keys = {cell: "" if is_placeholder(cell) or bare(cell) in _NO_ONE_EYE else class_key(cell) for cell in keys}
    return [keys[cell] for cell in cells]


def visit_headers(columns: Columns, named: str | None) -> list[str]:
    if named and (header := header_named(columns, named)):
        return [header]
    return [] if named == NO_VISITS else [header for header in columns if bare(header) in _VISIT_HEADERS]
