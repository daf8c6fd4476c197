"""Telling labels from the other things that end up in their column."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection

import pandas as pd

from uq_lightning.data.names import is_failed_formula
from uq_lightning.errors import InputError, listing

MANY_CLASSES = 20

_NUMBER = re.compile(r"[+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[+-]?\d+)?", re.IGNORECASE)
_GRADE = re.compile(r"(?:grade|stage|level|class|[a-z]) ?\d", re.IGNORECASE)
_PLACEHOLDER = re.compile(r"n[/.]?a\.?|null|inf|[-‐-―−_.…?]+", re.IGNORECASE)  # noqa: RUF001


def is_placeholder(text: str) -> bool:
    """Whether this is what a person writes where they have no value. Among words it may be a class."""
    return bool(_PLACEHOLDER.fullmatch(text))


def composed(text: str) -> str:
    """é as one character. macOS writes names with it as two."""
    return unicodedata.normalize("NFC", text)


def unified(labels: pd.Series) -> pd.Series:
    """Labels that come both composed and decomposed, composed. The others stay, since their order decides the split."""
    spellings = defaultdict(set)
    for label in set(labels):
        spellings[composed(label).casefold()].add(label.casefold())
    return labels.map(lambda label: composed(label) if len(spellings[composed(label).casefold()]) > 1 else label)


def refuse_non_classes(names: Collection[str], images: int) -> None:
    """Refuse missing values and measurements among the distinct labels of so many images."""
    missing = list(filter(is_failed_formula, names))
    if any(_NUMBER.fullmatch(name) or _GRADE.fullmatch(name) for name in names):
        missing += _placeholders(names)
    if missing:
        raise InputError(
            f"The label {listing(missing)} looks like a missing value. Empty those cells to skip their images, "
            "or, if it is a class, list all the classes in classes.names."
        )
    listed = len(names) == images and all(map(str.isdigit, names))  # a caller's list of classes, and no column
    if len(names) > max(MANY_CLASSES, images / 2) and all(map(_NUMBER.fullmatch, names)) and not listed:
        raise InputError(
            f"The labels are {len(names)} different numbers for {images} images: measurements, and not classes. "
            "Add task=regression, or set data.label_column or, if they are classes, list them in classes.names."
        )


def label_warnings(labels: pd.Series) -> list[str]:
    """Doubts about labels that could still be meant as classes."""
    names = set({label.casefold(): label for label in sorted(set(labels))}.values())
    numbers = [name for name in names if _NUMBER.fullmatch(name)]
    words = sorted(set(names) - set(numbers))
    fractions = any(re.search(r"[.,]\d*[1-9]", number) for number in numbers)
    odd = words if len(words) <= 2 <= len(numbers) else _placeholders(words)
    warnings = []
    if odd:
        warnings.append(f"The label {listing(odd)} counts as a class. If it stands for no label, empty those cells.")
    if joined := [name for name in words if "|" in name or _joins(name, names)]:
        warnings.append(
            f"Labels such as {joined[0]!r} join several findings. Each combination counts as a class of its own, "
            f"{len(names)} in all, so no figure is about one finding. task=multilabel gives those."
        )
    elif len(names) > MANY_CLASSES and (len(names) > len(labels) / 4 or fractions):
        warnings.append(f"The labels make {len(names)} classes of {len(labels)} images. Are they measurements or ids?")
    return warnings


def _placeholders(names: Collection[str]) -> list[str]:
    if any("+" in name for name in names):  # then a dash is the negative result
        names = [name for name in names if name not in ("-", "−", "–")]
    return list(filter(is_placeholder, names))


def _joins(name: str, names: Collection[str]) -> bool:
    parts = re.split(r"\s*[,;+&/]\s*", name)
    return len(parts) > 1 and all(part in names for part in parts)
