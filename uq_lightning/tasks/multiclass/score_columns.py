"""Which columns of a table of predictions are its scores, and which class each is for."""

import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import softmax

from uq_lightning.core.errors import InputError, listing
from uq_lightning.data.classes import Classes
from uq_lightning.io.tables.cells import Cells
from uq_lightning.io.tables.names import NUMBER, YES_OR_NO, bare, class_key, name_key, tidy
from uq_lightning.patients.identifiers import is_placeholder
from uq_lightning.posthoc.screening import evident_disease

BESIDE_SCORES = ("uncertainty", "refer")


class ScoreColumns(NamedTuple):
    """The score columns that a user names, in place of `p_<class>`: one for the disease, or one for each class."""

    headers: tuple[str, ...] = ()
    are_logits: bool = False

    def respelt(self, row: list[str], others: Collection[str]) -> list[str]:
        """The header row, renamed so that only the scores begin with `p_`. `others` are known not to be scores."""
        return _with_scores(row, self.headers) if self.headers else _spelt_alike(row, others)

    def are_given(self, rows: Cells) -> np.ndarray:
        """Which rows have a score. The others are empty, or say so with a word such as `n/a`."""
        cells = [rows[column] for column in self._names(rows)]
        absent = {cell for cell in set().union(*cells) if not NUMBER.fullmatch(cell) and is_placeholder(cell)}
        return np.array([not absent.issuperset(own) for own in zip(*cells, strict=True)], bool)

    def read(self, path: Path, rows: Cells, classes: Classes) -> tuple[Classes, np.ndarray, np.ndarray]:
        """The classes; the probabilities `[N, C]`, NaN where a row has none; and the labels, −1 where it has none."""
        names = self._names(rows)
        # This package writes an apostrophe before what a spreadsheet would take for a formula.
        labels, order = [re.sub(r"^'(?=\s*[=+\-@])", "", label) for label in rows["label"]], list(names.values())
        is_scored, probs = self.are_given(rows), np.full((len(rows), max(len(names), 2)), np.nan)
        probs[is_scored] = _probabilities(rows.where(is_scored), list(names), self)
        if self.headers:
            labels, order = _classes_of_scores(labels, classes, self.headers)
        else:
            labels = _as_in_headers(labels, order)
            order = order if len(order) > 1 else [_other_class(path, [*labels, *classes.names], order[0]), order[0]]
        classes = classes.found_in((), order)
        if len(classes) != len(order):
            raise InputError(f"classes.names has {len(classes)} names, and {path} has columns for {listing(order)}.")
        codes = np.full(len(labels), -1)
        codes[np.array(labels) != ""] = classes.encode(list(filter(None, labels)))
        return classes, probs[:, np.argsort(classes.encode(order))], codes

    def _names(self, rows: Cells) -> dict[str, str]:
        """The class's name for each column of scores."""
        if self.headers:
            return {f"p_{number}": header for number, header in enumerate(self.headers)}
        names = {column: tidy(column[2:]) for column in rows.columns if column.startswith("p_")}
        if "positive" in map(bare, rows.columns) and len(names) > 2:  # a screening rule's, beside the classes'
            return {column: name for column, name in names.items() if column.casefold() != "p_positive"}
        return names


def numbers_in(rows: Cells, column: str, header: str) -> np.ndarray:
    """A column's cells as numbers. A comma is a decimal mark, since probabilities have no thousands to separate."""
    values = pd.to_numeric(pd.Series(rows[column], dtype=str).str.replace(",", "."), errors="coerce")
    rows.refuse(~np.isfinite(values), column, f"cells of {header} that are not numbers")
    return values.to_numpy(float)


def _probabilities(rows: Cells, columns: list[str], scores: ScoreColumns) -> np.ndarray:
    """The probabilities `[N, C]`. A single column is that of the second of two classes."""
    values = np.column_stack([numbers_in(rows, *each) for each in zip(columns, scores.headers or columns, strict=True)])
    if scores.are_logits:
        return softmax(values if len(columns) > 1 else np.c_[0 * values, values], axis=1)
    outside = ((values < 0) | (values > 1 + 1e-6)).sum(1)
    rows.refuse(outside, columns[-1], "values outside [0, 1], as logits are (name those with logit_column), such as")
    probs = values if len(columns) > 1 else np.c_[(1 - values).clip(0), values]
    rounding = min(0.005 * probs.shape[1] + 1e-9, 0.05)  # of two decimals
    rows.refuse(np.abs(probs.sum(1) - 1) > rounding, "label", "probabilities that do not sum to 1, for")
    return probs


def _classes_of_scores(labels: list[str], classes: Classes, headers: tuple[str, ...]) -> tuple[list[str], list[str]]:
    """The labels, and the classes in the order of the columns. True and False are 1 and 0."""
    count, present = max(len(headers), 2), {class_key(label): tidy(label) for label in sorted(set(labels) - {""})}
    numbers = list(map(str, range(count)))
    if classes.names and len(classes) != count:
        raise InputError(f"classes.names has {len(classes)} names, and the columns are of {count} classes.")
    if count == 2 and present.keys() <= YES_OR_NO.keys() and classes.names in ((), tuple(numbers)):
        return [label and str(int(YES_OR_NO[class_key(label)])) for label in labels], numbers
    if classes.names:
        return labels, list(classes.names)
    if present.keys() <= set(numbers):
        return labels, numbers
    if len(headers) > 1 and set(_as_in_headers(list(present.values()), list(headers))) <= set(headers):
        return _as_in_headers(labels, list(headers)), list(headers)
    if len(present) == count == 2:
        with suppress(InputError):
            names = list(present.values())
            return labels, names[::-1] if evident_disease(Classes(tuple(names)))[0] else names
    raise InputError(
        f"It is not known which of the labels {listing(present.values())} each of {listing(headers)} is for. List them "
        "in that order, or for one column the disease last: 'classes.names=[healthy,ill]'."
    )


def _with_scores(row: list[str], scores: tuple[str, ...]) -> list[str]:
    """The header row with the named `scores` renamed `p_0`, `p_1`, …. It is empty if the row lacks any of them."""
    cells = [bare(cell) if bare(cell) in BESIDE_SCORES else re.sub("^p_", "P_", cell.strip()) for cell in row]
    places = [[place for place, cell in enumerate(row) if name_key(cell) == name_key(name)] for name in scores]
    if not all(places):
        return []
    if len({place for each in places for place in each}) != len(scores) or max(map(len, places)) > 1:
        raise InputError(f"each of {listing(map(repr, scores))} must name one column, and another than the rest.")
    for number, (place,) in enumerate(places):
        cells[place] = f"p_{number}"
    return cells


def _spelt_alike(row: list[str], others: Collection[str]) -> list[str]:
    """The header row with `P_a` as `p_a` and `Refer` as `refer`. `P a` counts only if no header has the underscore."""
    cells = [cell.strip() for cell in row]
    prefix = r"[pP]\s*_\s*(?=\S)"
    if not any(re.match(prefix, cell) for cell in cells):
        prefix = r"[pP]\s+"

    def spelt(cell: str) -> str:
        if name_key(cell) in map(name_key, others):
            return re.sub("^p_", "P_", cell)
        return bare(cell) if bare(cell) in BESIDE_SCORES else re.sub(f"^{prefix}", "p_", cell)

    return list(map(spelt, cells))


def _as_in_headers(labels: list[str], classes: list[str]) -> list[str]:
    """The labels, spelt as the headers spell the classes: `pleural effusion` is the class of `p_Pleural_Effusion`."""
    keys = {name_key(name): name for name in classes}
    if len(keys) < len(classes):
        return labels
    spelt = {label: keys.get(name_key(label), label) for label in set(labels)}
    return [spelt[label] for label in labels]


def _other_class(path: Path, labels: list[str], named: str) -> str:
    keys = {class_key(label): tidy(label) for label in labels if label}
    if len(keys) != 2 or class_key(named) not in keys:
        raise InputError(
            f"{path} has the one column p_{named}, so its labels must be {named} and one other class. They are "
            f"{listing(keys.values())}."
        )
    return next(label for key, label in keys.items() if key != class_key(named))
