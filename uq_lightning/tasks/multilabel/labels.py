"""Reading multi-label targets: a column for each finding, or one column of joined names."""

import ast
import json
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import field, replace
from typing import Literal

import numpy as np
import pandas as pd

from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.settings import settings
from uq_lightning.data.catalogue import MISSING, STRATUM, Catalogue
from uq_lightning.data.finding_names import NO_FINDING, findings_in
from uq_lightning.data.labels import is_placeholder
from uq_lightning.io.tables.names import YES_OR_NO, bare, class_key, is_failed_formula, name_key, tidy

MOST_FINDINGS = 1000
_POLICIES = {"positive": 1, "negative": 0, "mask": -1}

Policy = Literal["mask", "negative", "positive"]


@settings
class FindingLabels:
    """How a label file names its findings. `Multilabel` says what each setting means."""

    names: tuple[str, ...] = ()
    uncertain: Policy = "mask"
    empty: Policy | None = None
    onsets: dict[str, float] = field(default_factory=dict)
    separator: str | None = None


def with_findings(catalogue: Catalogue, task: FindingLabels) -> Catalogue:
    """The catalogue with each `label` as the findings' marks, such as `1 0 -1`, and a stratum for the splits."""
    cells, warnings = catalogue.rows["label"], list(catalogue.warnings)
    has_columns = all(map(_by_finding, cells.unique()))
    marks = _from_columns(cells, task) if has_columns else _from_names(cells, task)
    if catalogue.unlabelled and not (task.empty or (marks == 0).all(axis=1).any()):
        raise InputError(
            f"{catalogue.unlabelled:,} rows name no finding, and none says No Finding. Say what an empty cell stands "
            "for: task.empty=negative, for an image without findings, or task.empty=mask, for one that no one has read."
        )
    headers = {name_key(name): name for name in marks}
    names = task.names or tuple(marks)
    keys = list(map(name_key, names))
    if has_columns and (absent := [name for name in names if name_key(name) not in headers]):
        raise InputError(f"The data has no column for the finding {listing(absent)}. Add it to data.label_column.")
    if others := [name for key, name in headers.items() if key not in keys]:
        warnings.append(f"The data's finding {listing(others)} is none of the model's, and is left out.")
    if not names or len(set(keys)) < len(names):
        raise InputError(f"There must be a finding, and none may be named twice. These are: {listing(names)}.")
    table = np.column_stack([marks.get(headers.get(key), np.zeros(len(cells), int)) for key in keys])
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


def _by_finding(cell: str) -> dict[str, str]:
    """Parse a cell that holds a JSON object or a Python dict of findings. Any other cell gives an empty dict."""
    cell = cell.replace(json.dumps(MISSING), '"-1"')
    for parse in (json.loads, ast.literal_eval) if cell.startswith("{") and ":" in cell else ():
        with suppress(ValueError, SyntaxError, TypeError):
            if isinstance(parsed := parse(cell), dict):
                return {str(name): "" if value is None else str(value) for name, value in parsed.items()}
    return {}


def _onsets(task: FindingLabels, headers: Collection[str]) -> dict[str, float]:
    """`task.onsets` by each column's key. A command line cannot hold every header, so `size` may mean `size (%)`."""
    keys, onsets = {name_key(name) for name in (*headers, *task.names)}, {}
    for name, onset in task.onsets.items():
        own = name_key(name)
        meant = [own] if own in keys else [key for key in keys if bare(key) == own]
        if len(meant) != 1:
            raise InputError(f"task.onsets names {name}, which is not one of data.label_column: {listing(headers)}.")
        if meant[0] in onsets:
            raise InputError(f"task.onsets names {name} twice.")
        onsets[meant[0]] = onset
    return onsets


def _onset_setting(name: str) -> str:
    key = name_key(name)
    if re.fullmatch(r"[a-z]\w*", key, re.ASCII) or not re.fullmatch(r"[\w+.%-]+", key, re.ASCII):
        return f"+task.onsets.{bare(name)}=2"
    return f"'+task.onsets={{{key}:2}}'"


def _from_columns(cells: pd.Series, task: FindingLabels) -> pd.DataFrame:
    if task.separator and not task.names:
        raise InputError("task.separator is for one column of joined names, and here each finding has a column.")
    rows = {cell: _by_finding(cell) for cell in cells.unique()}
    keys = {name: name_key(name) for name in dict.fromkeys(name for row in rows.values() for name in row)}
    spelt = {key: name for name, key in reversed(keys.items())}
    if twice := next((row for row in rows.values() if len({keys[name] for name in row}) < len(row)), None):
        raise InputError(f"Two of the columns {listing(twice)} are one finding. Leave one out of data.label_column.")
    rows = {cell: {spelt[keys[name]]: value for name, value in row.items()} for cell, row in rows.items()}
    table = pd.DataFrame([rows[cell] for cell in cells]).fillna("")
    onsets = _onsets(task, list(table))

    def mark(name: str, cell: str) -> int:
        key = class_key(cell.replace("−", "-"))
        if key == "" and task.empty is None:
            raise InputError(
                f"The column {name!r} has empty cells. Say what they stand for: task.empty=negative, as where a "
                "report does not mention the finding, or task.empty=mask, as where no one has looked."
            )
        if key in ("", "-1"):
            return _POLICIES[(task.empty if key == "" else None) or task.uncertain]
        if keys[name] in onsets and re.fullmatch(r"\d+([.,]\d+)?", key):
            return int(float(key.replace(",", ".")) >= onsets[keys[name]])
        if key not in YES_OR_NO:
            raise InputError(
                f"The column {name!r} holds {cell!r}. A finding is 1 or 0, or −1 if uncertain. For grades, give the "
                f"lowest that counts: {_onset_setting(name)}."
            )
        return int(YES_OR_NO[key])

    return table.apply(lambda column: column.map({cell: mark(column.name, cell) for cell in column.unique()}))


def _from_names(cells: pd.Series, task: FindingLabels) -> pd.DataFrame:
    # A trained model has names, and may have learnt from another kind of file.
    if not task.names and (task.onsets or task.empty == "positive" or task.uncertain != "mask"):
        raise InputError("task.uncertain, task.empty=positive and task.onsets are for a column for each finding.")
    named = findings_in(cells.unique().tolist(), task.separator, task.names)
    parts = {cell: list(map(tidy, each)) for cell, each in named.items()}
    present = {part for each in parts.values() for part in each}
    if odd := sorted(name for name in present if is_failed_formula(name) or is_placeholder(name)):
        raise InputError(
            f"The label {listing(odd)} looks like a missing value. Empty those cells, or write No Finding."
        )
    keys = {name: name_key(name) for name in sorted(present, reverse=True)}
    wanted = set(map(name_key, task.names))
    names = {key: name for name, key in keys.items() if key in wanted or key not in NO_FINDING}
    if len(names) > MOST_FINDINGS:
        raise InputError(f"{len(names):,} findings are past the limit of {MOST_FINDINGS:,}. Are these labels ids?")
    if wanted and names and wanted.isdisjoint(names):
        raise InputError(
            f"The labels name {listing(sorted(names.values()))}, and none of task.names: {listing(task.names)}. "
            "See data.label_column and task.separator."
        )
    own = {cell: {keys[name] for name in each} for cell, each in parts.items()}
    order = sorted(names, key=lambda key: (bare(key), key))
    marks = {names[key]: cells.map({cell: int(key in each) for cell, each in own.items()}) for key in order}
    return pd.DataFrame({name: each.to_numpy() for name, each in marks.items()})
