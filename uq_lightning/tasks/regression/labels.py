"""A source's labels as numbers."""

import re
from dataclasses import replace

import pandas as pd

from uq_lightning.core.errors import InputError, listing
from uq_lightning.data.catalogue import STRATUM, Catalogue

_STRATA = 10  # of a number's values


def with_numbers(catalogue: Catalogue, decimal: str | None) -> Catalogue:
    """Each `label` as Python writes its number, with a stratum for the splits."""
    values = _numbers(catalogue.rows["label"], decimal)
    strata = (values.rank(method="min") - 1) * _STRATA // len(values)
    rows = catalogue.rows.assign(**{"label": values.map(float.__repr__), STRATUM: strata.astype(int)})
    return replace(catalogue, rows=rows, classes=None)


def _numbers(cells: pd.Series, decimal: str | None) -> pd.Series:
    texts = cells.str.strip().str.replace("−", "-")
    if texts.str.startswith("{").any():
        raise InputError("task=regression takes one column of numbers. Set data.label_column to one header.")
    mark = decimal or _decimal_mark(texts)
    other = re.escape("." if mark == "," else ",")
    is_grouped = texts.str.fullmatch(rf"[+-]?[1-9]\d{{0,2}}(?:[{other}\s]\d{{3}})+(?:{re.escape(mark)}\d*)?")
    texts = texts.where(~is_grouped, texts.str.replace(rf"[{other}\s]", "", regex=True))
    values = pd.to_numeric(texts.str.replace(mark, "."), errors="coerce").astype(float)
    if wrong := sorted(set(cells[~(values.abs() < 1e15)])):
        raise InputError(
            f"These labels are not numbers below 1e15: {listing(map(repr, wrong))}. Empty a cell to skip its image."
        )
    return values


def _decimal_mark(texts: pd.Series) -> str:
    """A mark is surely decimal unless it could be the thousands', as in 1,234."""
    used = {mark: texts[texts.str.fullmatch(rf".*\{mark}[^.,]*")] for mark in ".,"}
    doubtful = {mark: each.str.fullmatch(rf"[+-]?[1-9]\d{{0,2}}(?:\{mark}\d{{3}})+") for mark, each in used.items()}
    if used[","].empty:
        return "."
    if doubtful[","].all() or (len(used["."]) and (doubtful[","].any() or doubtful["."].any())):
        example = pd.concat([used[mark][doubtful[mark]] for mark in ",."]).iloc[0]
        raise InputError(
            f"The label {example!r} could have a decimal mark or a thousands mark. Say which is the decimal one: "
            """task.decimal=. or "task.decimal=','"."""
        )
    return ","
