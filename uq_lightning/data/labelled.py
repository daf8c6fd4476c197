"""A source's labels as findings or as numbers."""

import json
import re
from dataclasses import replace

import numpy as np
import pandas as pd

from uq_lightning.data.catalogue import STRATUM, Catalogue, Source
from uq_lightning.data.labels import is_placeholder
from uq_lightning.data.names import bare, class_key, is_failed_formula, tidy
from uq_lightning.errors import InputError, listing
from uq_lightning.settings import settings, storable
from uq_lightning.tasks import Multilabel, Regression, Task

MOST_FINDINGS = 1000
_NONE = ("nofinding", "nofindings", "none", "normal")
_MARKS = {"1": 1, "true": 1, "yes": 1, "0": 0, "false": 0, "no": 0}
_POLICIES = {"positive": 1, "negative": 0, "mask": -1}
_STRATA = 10  # of a number's values


def for_task(source: Source, task: Task) -> Source:
    return Labelled(source, task) if isinstance(task, Multilabel | Regression) else source


@storable
@settings
class Labelled(Source):
    """Another source, whose `label` becomes text that the task's `encode` reads, with a stratum for the splits."""

    source: Source
    task: Multilabel | Regression

    def read(self) -> Catalogue:
        catalogue = self.source.read_cells()
        if "label" not in catalogue.rows:
            return catalogue
        if isinstance(self.task, Multilabel):
            return _with_findings(catalogue, self.task)
        values = _numbers(catalogue.rows["label"], self.task.decimal)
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


def _with_findings(catalogue: Catalogue, task: Multilabel) -> Catalogue:
    cells, warnings = catalogue.rows["label"], list(catalogue.warnings)
    has_columns = cells.str.startswith("{").all()
    marks = _from_columns(cells, task) if has_columns else _from_names(cells, task)
    headers = {bare(name): name for name in marks}
    names = task.names or tuple(marks)
    if has_columns and (absent := [name for name in names if bare(name) not in headers]):
        raise InputError(f"The data has no column for the finding {listing(absent)}. Add it to data.label_column.")
    if others := [name for key, name in headers.items() if key not in map(bare, names)]:
        warnings.append(f"The data's finding {listing(others)} is none of the model's, and is left out.")
    if not names or len(set(map(bare, names))) < len(names):
        raise InputError(f"There must be a finding, and none may be named twice. These are: {listing(names)}.")
    table = np.column_stack([marks.get(headers.get(bare(name)), np.zeros(len(cells), int)) for name in names])
    # An image's stratum is its rarest finding.
    rarity = (-(table == 1).sum(0)).argsort(kind="stable").argsort() + 1
    columns = {"label": [" ".join(map(str, row)) for row in table], STRATUM: ((table == 1) * rarity).max(1)}
    notes = list(catalogue.notes)
    if has_columns:
        notes.append(
            f"Uncertain labels (−1) are taken as {task.uncertain}"
            + (f", and empty cells as {task.empty}" if task.empty else "")
            + f". {(table < 0).sum():,} labels are masked."
        )
    return replace(catalogue, rows=catalogue.rows.assign(**columns), classes=names, notes=notes, warnings=warnings)


def _from_columns(cells: pd.Series, task: Multilabel) -> pd.DataFrame:
    rows = list(map(json.loads, cells))
    spelt = {bare(name): name for name in rows[0]}
    table = pd.DataFrame([{spelt.get(bare(name), name): cell for name, cell in row.items()} for row in rows])
    onsets = {bare(name): onset for name, onset in task.onsets.items()}
    if idle := [name for name in task.onsets if bare(name) not in {*spelt, *map(bare, task.names)}]:
        raise InputError(f"task.onsets names {listing(idle)}, which is not in data.label_column.")

    def mark(name: str, cell: str) -> int:
        key = class_key(cell.replace("−", "-"))
        if key == "" and task.empty is None:
            raise InputError(
                f"The column {name!r} has empty cells. Say what they stand for: task.empty=negative, as where a "
                "report does not mention the finding, or task.empty=mask, as where no one has looked."
            )
        if key in ("", "-1"):
            return _POLICIES[(task.empty if key == "" else None) or task.uncertain]
        if bare(name) in onsets and re.fullmatch(r"\d+([.,]\d+)?", key):
            return int(float(key.replace(",", ".")) >= onsets[bare(name)])
        if key not in _MARKS:
            raise InputError(
                f"The column {name!r} holds {cell!r}. A finding is 1 or 0, or −1 if uncertain. For grades, give the "
                f"lowest that counts: +task.onsets.{bare(name)}=2."
            )
        return _MARKS[key]

    return pd.DataFrame(
        {name: each.map({cell: mark(name, cell) for cell in each.unique()}) for name, each in table.items()}
    )


def _from_names(cells: pd.Series, task: Multilabel) -> pd.DataFrame:
    # A trained model has names, and may have learnt from another kind of file.
    if not task.names and (task.onsets or task.empty or task.uncertain != "mask"):
        raise InputError("task.uncertain, task.empty and task.onsets are for a column for each finding.")
    # A name may hold a comma where bars or semicolons join the names.
    separator = next((each for each in "|;" if cells.str.contains(each, regex=False).any()), ",")
    parts = {cell: [tidy(part) for part in cell.split(separator) if part.strip()] for cell in sorted(set(cells))}
    found = {part for each in parts.values() for part in each}
    if odd := sorted(name for name in found if is_failed_formula(name) or is_placeholder(name)):
        raise InputError(
            f"The label {listing(odd)} looks like a missing value. Empty those cells, or write No Finding."
        )
    names = {bare(name): name for name in sorted(found, reverse=True) if bare(name) not in _NONE}
    if len(names) > MOST_FINDINGS:
        raise InputError(f"{len(names):,} findings are past the limit of {MOST_FINDINGS:,}. Are these labels ids?")
    if set(names) <= {"0", "1"} or all(len(each) == 1 and each[0].isdigit() for each in parts.values()):
        raise InputError(
            "task=multilabel takes names that are joined by |, or a column for each finding: "
            "'data.label_column=[a,b]'. These labels are single numbers."
        )
    keys = {cell: set(map(bare, each)) for cell, each in parts.items()}
    return pd.DataFrame(
        {
            names[key]: cells.map({cell: int(key in own) for cell, own in keys.items()}).to_numpy()
            for key in sorted(names)
        }
    )
