"""Validating a label column: missing values, measurements and multi-label cells are not classes."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from uq_lightning.core.errors import InputError, listing
from uq_lightning.data.finding_names import multilabel_cells
from uq_lightning.io.tables.names import NUMBER, WHOLE_NUMBER, composed, is_failed_formula, tidy

MANY_CLASSES = 20

_GRADE = re.compile(r"(?:grade|stage|level|class|[a-z]) ?\d", re.IGNORECASE)
_MEASURED = re.compile(rf"[<>≤≥~]? ?{NUMBER.pattern} ?(?:[%°]|[^\W\d_]{{1,6}}(?:/[^\W_]{{1,3}})?[²³]?)?", re.IGNORECASE)
_SEVERITY = re.compile(r"mild|moderate|severe|benign|malignant|positive|negative|(?:ab)?normal|yes|no", re.IGNORECASE)
_UNGRADED = re.compile(
    r"(?:un|non|not)[ _-]?(?:grade?able|graded|readable|assessable|evaluable|labell?ed|available)", re.IGNORECASE
)
_UNSURE = re.compile(r"unknown|unk|unclear|uncertain|unsure|missing|pending|tbd|[ux]", re.IGNORECASE)
_CODES = {"9", "99", "999", "9999", "255", "-9", "-99", "-999", "-9999"}  # for no value, beside a short scale
_PLACEHOLDER = re.compile(r"n[/.]?a\.?|null|[-‐-―−_.…?]+", re.IGNORECASE)  # noqa: RUF001


def is_placeholder(text: str) -> bool:
    """Whether a cell is what a person writes for no value, such as `n/a` or `?`."""
    return bool(_PLACEHOLDER.fullmatch(text))


def unify_accents(labels: Sequence[str]) -> list[str]:
    """Compose the accents of labels that occur in both Unicode forms. Others stay: their order decides the split."""
    spellings = defaultdict(set)
    for label in set(labels):
        spellings[composed(label).casefold()].add(label.casefold())
    return [composed(label) if len(spellings[composed(label).casefold()]) > 1 else label for label in labels]


def refuse_non_classes(names: Collection[str], labels: Sequence[str]) -> None:
    """Refuse missing values, measurements and joined findings among `names`, the distinct ones of the `labels`."""
    if missing := _missing_values(names):
        raise InputError(
            f"The label {listing(missing)} looks like a missing value. Empty those cells to skip their images, "
            "or, if it is a class, list all the classes in classes.names."
        )
    if _are_measurements(names, labels):
        raise InputError(
            f"The labels are {len(names)} different numbers for {len(labels)} images: measurements, and not classes. "
            "Add task=regression, or set data.label_column or, if they are classes, list them in classes.names."
        )
    if joined := multilabel_cells(names):
        raise InputError(
            f"Labels such as {joined[0]!r} join several findings. Add task=multilabel or, if each combination is a "
            "class of its own, list them in classes.names."
        )


def label_warnings(labels: Collection[str]) -> list[str]:
    """Warn if there are so many classes that the labels may be ids."""
    count = len(set(map(str.casefold, labels)))
    if count > max(MANY_CLASSES, len(labels) / 4):
        return [f"The labels make {count} classes of {len(labels)} images. Are they ids?"]
    return []


def _missing_values(names: Collection[str]) -> list[str]:
    numbers = [name for name in names if NUMBER.fullmatch(name)]
    if any("+" in name for name in names):  # then a dash is the negative result
        names = [name for name in names if name not in ("-", "−", "–")]
    missing = [name for name in names if is_failed_formula(name) or is_placeholder(name)]
    words = [name for name in names if not re.search(r"\d", name)]
    if len(words) <= 2 <= len(numbers):
        missing += words
    is_of_quality = any(re.fullmatch(r"(?i)grade?able|readable|good|usable|adequate", name) for name in names)
    if len(names) > 2 and not is_of_quality:
        missing += filter(_UNGRADED.fullmatch, words)
    if sum(bool(_GRADE.fullmatch(name) or _SEVERITY.match(name)) for name in names) >= 2:
        missing += filter(_UNSURE.fullmatch, words)
    scale = sorted(int(name) for name in names if name.isdecimal() and len(name) < 3 and name not in _CODES)
    if 2 <= len(scale) <= 6 and scale[-1] <= len(scale) == len(set(numbers) - _CODES - {"-1"}):
        missing += [name for name in numbers if name in _CODES or (name == "-1" and scale[-1] > 1)]
    return list(dict.fromkeys(missing))


def _are_measurements(names: Collection[str], labels: Sequence[str]) -> bool:
    if not all(map(_MEASURED.fullmatch, names)):
        return False
    if any(re.search(r"[.,]\d*[1-9]", name) for name in names):
        return len(names) > min(MANY_CLASSES, max(5, len(labels) / 2))
    if len(names) <= MANY_CLASSES:
        return False
    if not all(map(WHOLE_NUMBER.fullmatch, names)):  # they have a unit, or are codes such as 1a and 2b
        return len({re.sub(r"[\W\d]", "", name) for name in names}) == 1
    if len(names) == len(labels) and all(map(str.isdigit, names)):  # a caller's list of classes, and no column
        return False
    if set(map(int, names)) <= set(range(len(names) + 1)):  # as classes are numbered
        return len(names) > len(labels) / 2
    # Ages thin out towards their ends, and a class of so few images could not be split.
    return len(names) > len(labels) / 4 or min(Counter(map(tidy, labels)).values()) < 3
