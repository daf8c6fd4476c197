"""Reading regression targets, with either decimal mark."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import pandas as pd

from uq_lightning.core.errors import InputError, listing
from uq_lightning.data.catalogue import STRATUM, Catalogue
from uq_lightning.data.numbers import parse_numbers
from uq_lightning.data.splits import deciles_of
from uq_lightning.io.tables.names import header_named


def with_numbers(catalogue: Catalogue, decimal: str | None, names: Sequence[str]) -> Catalogue:
    """The catalogue with each `label` as plain numbers, in the order of any `names`, and a stratum for the splits."""
    rows, notes = catalogue.rows, catalogue.notes
    cells = _in_order(pd.DataFrame(map(_cells, rows["label"]), rows.index), names)
    if not (is_whole := cells.map(str.strip).ne("").all(axis=1)).all():
        notes = [*notes, f"Rows left out for lacking a target: {(~is_whole).sum()}."]
        rows, cells = rows[is_whole].reset_index(drop=True), cells[is_whole].reset_index(drop=True)
    if rows.empty:
        raise InputError(f"No row has a number for each of {listing(cells)}.")
    values = cells.apply(_numbers, decimal=decimal)
    labels = [" ".join(map(repr, own)) for own in values.to_numpy().tolist()]
    targets = tuple(cells) if cells.shape[1] > 1 else None
    lacking = catalogue.unlabelled + len(catalogue.rows) - len(rows)
    rows = rows.assign(**{"label": labels, STRATUM: deciles_of(values.iloc[:, 0].to_numpy())})
    return replace(catalogue, rows=rows, classes=targets, notes=notes, unlabelled=lacking)


def _cells(label: str) -> dict[str, str]:
    with suppress(ValueError):
        if label.startswith('{"'):
            return json.loads(label)
    return {"": label}


def _in_order(cells: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """The columns in the order of the model's targets. A Dataset's go by position, and a table's by name."""
    if not names or list(cells) == list(map(str, range(len(names)))):
        return cells
    headers = [header_named(cells, name) for name in names]
    if not all(headers) or len(headers) < cells.shape[1]:
        raise InputError(f"The model's targets are {listing(names)}. Name their columns: data.label_column=[…].")
    return cells[headers]


def _numbers(cells: pd.Series, decimal: str | None) -> pd.Series:
    values = parse_numbers(cells, decimal, "task.decimal")
    if wrong := sorted(set(cells[~(values.abs() < 1e15)])):
        raise InputError(
            f"These labels are not numbers below 1e15: {listing(map(repr, wrong))}. Empty a cell to skip its image."
        )
    return values
