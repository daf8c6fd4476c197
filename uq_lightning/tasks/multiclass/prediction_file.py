"""A table of any model's probabilities: a `label` column, and a `p_<class>` column for each class."""

import csv
import re
from collections import Counter
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.record import Record
from uq_lightning.data.catalogue import Catalogue, as_frame, with_named_splits
from uq_lightning.data.classes import Classes
from uq_lightning.io.tables.cells import Cells
from uq_lightning.io.tables.headers import Header
from uq_lightning.io.tables.label_file import HEADER_WITHIN, table_below, well_split
from uq_lightning.io.tables.names import GROUP, HEADERS, bare, class_key, name_key, tidy
from uq_lightning.io.tables.sheets import Rows, is_workbook, read_sheets, text_rows
from uq_lightning.patients.grouping import Grouping, group
from uq_lightning.tasks.multiclass.columns import record_of_probabilities

_ROLES = dict.fromkeys(("image", "label", "patient", "split"))
_TRUTHS = {"y", "ytrue", "true", "truth", "groundtruth", "gt", "actual", "truelabel", "trueclass", "labels", "targets"}
_OWN = ("uncertainty", "refer")
_YES_OR_NO = {"0": False, "false": False, "no": False, "1": True, "true": True, "yes": True}


def read_predictions(path: Path, classes: Classes, label_column: str | None = None) -> tuple[Catalogue, Record]:
    """The table's rows and record. It may also have `id`, `patient`, `split`, `uncertainty` and `refer`."""
    rows, notes = _table(path, label_column), []
    warnings: list[str] = []
    names = {column: tidy(column[2:]) for column in rows.columns if column.startswith("p_")}
    if (
        "positive" in map(bare, rows.columns) and len(names) > 2
    ):  # as `uq-train` writes it for a screening rule, beside the classes'
        names = {column: name for column, name in names.items() if column.casefold() != "p_positive"}
    unlabelled, unpredicted = np.array(rows["label"]) == "", np.all([np.array(rows[name]) == "" for name in names], 0)
    if unlabelled.any():
        notes.append(f"Rows left out for having no label: {unlabelled.sum()}.")
    if (unpredicted := ~unlabelled & unpredicted).any():
        warnings.append(f"Rows left out for having no probabilities: {unpredicted.sum()}. The metrics are of the rest.")
    rows = rows.where(~unlabelled & ~unpredicted)
    if not len(rows):
        raise InputError(f"{path} has no row with both a label and probabilities.")
    # This package writes an apostrophe before what a spreadsheet would take for a formula.
    labels = [re.sub(r"^'(?=\s*[=+\-@])", "", label) for label in rows["label"]]
    probs = np.column_stack([_numbers(rows, column) for column in names])
    rows.refuse(((probs < 0) | (probs > 1 + 1e-6)).sum(1), "label", "values outside [0, 1], as logits are, for")
    order = list(names.values())
    labels = _as_in_headers(labels, order)
    if len(order) == 1:
        order, probs = [_other_class(path, labels, order[0]), order[0]], np.c_[(1 - probs).clip(0), probs]
    rounding = min(0.005 * len(order) + 1e-9, 0.05)  # of two decimals
    rows.refuse(np.abs(probs.sum(1) - 1) > rounding, "label", "probabilities that do not sum to 1, for")
    classes = classes.found_in((), order)
    if len(classes) != len(order):
        raise InputError(f"classes.names has {len(classes)} names, and {path} has columns for {listing(order)}.")
    probs = probs[:, np.argsort(classes.encode(order))]
    known = _known(rows.with_columns({name: rows[name] for name in rows.columns if name not in names}), notes)
    record = _described(record_of_probabilities(probs, classes.encode(labels)), rows, known, classes)
    return Catalogue(known, notes=notes, warnings=warnings), record


def _table(path: Path, label_column: str | None) -> Cells:
    if not path.is_file():
        raise InputError(f"The file {path} does not exist.")
    try:
        grids = [sheet.rows() for sheet in read_sheets(path)] if is_workbook(path) else text_rows(path, "utf-8")
        found = [(header, rows) for rows in grids if (header := _header(path, rows, label_column))]
        if len(found) != 1:
            raise InputError(
                f"{path} must hold one table, whose header has {label_column or 'label'!r} and a 'p_<class>' for each "
                "class. Name another column of labels with label_column=."
            )
        ((header, rows),) = found
        return table_below(str(path), header, rows if is_workbook(path) else well_split(path, header, rows))
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8' or as .xlsx.") from error
    except csv.Error as error:
        raise InputError(f"{path} cannot be read as a table: {error}") from error


def _header(path: Path, rows: Rows, label_column: str | None) -> Header | None:
    named = _ROLES | {"label": label_column}
    for _, row in islice(rows, HEADER_WITHIN):
        cells = _spelt_alike(row, label_column)
        if not any(cell.startswith("p_") for cell in cells):
            continue
        # `p_id` would pass for a patient's, and the prediction sets that this package writes for splits.
        hidden = {"set"} if "set_size" in cells else set()
        others = ["" if cell.startswith("p_") or cell in hidden else cell for cell in cells]
        labels = [cell for cell in others if bare(cell) in _TRUTHS.union(*HEADERS["label"])]
        if len(labels) > 1 and not label_column:
            raise InputError(f"{path}: any of {listing(map(repr, labels))} could be the label. Set label_column=.")
        try:
            header = Header.of(others, named) or Header.of(
                others, {role: named[role] for role in named if role != "image"}
            )
        except InputError as error:  # its advice is for label files
            cause = re.sub(r"Set data\..*", "Rename or remove all but one.", str(error))
            raise InputError(f"{path}: {cause}") from error
        if header:
            used = [cell for cell in cells if cell.startswith("p_") or cell in _OWN]
            if twice := sorted({cell for cell in used if used.count(cell) > 1}):
                raise InputError(f"{path} has several columns {listing(twice)}. Rename or remove all but one.")
            return replace(header, cells=cells)
    return None


def _spelt_alike(row: list[str], label_column: str | None) -> list[str]:
    """`P_a` as `p_a`, and `Refer` as `refer`. `P a` counts only where no header has the underscore."""
    cells = [cell.strip() for cell in row]
    prefix = r"[pP]\s*_\s*(?=\S)"
    if not any(re.match(prefix, cell) for cell in cells):
        prefix = r"[pP]\s+"

    def spelt(cell: str) -> str:
        if label_column and name_key(cell) == name_key(label_column):
            return re.sub("^p_", "P_", cell)
        return bare(cell) if bare(cell) in _OWN else re.sub(f"^{prefix}", "p_", cell)

    return list(map(spelt, cells))


def _as_in_headers(labels: list[str], classes: list[str]) -> list[str]:
    """The label `pleural effusion` is the class of `p_Pleural_Effusion`."""
    keys = {name_key(name): name for name in classes}
    if len(keys) < len(classes):
        return labels
    spelt = {label: keys.get(name_key(label), label) for label in set(labels)}
    return [spelt[label] for label in labels]


def _numbers(rows: Cells, column: str) -> np.ndarray:
    """With a decimal point or comma. Probabilities have no thousands to separate."""
    values = pd.to_numeric(pd.Series(rows[column]).str.replace(",", "."), errors="coerce")
    rows.refuse(~np.isfinite(values), column, f"cells of {column} that are not numbers")
    return values.to_numpy(float)


def _other_class(path: Path, labels: list[str], named: str) -> str:
    keys = {class_key(label): tidy(label) for label in labels}
    if len(keys) != 2 or class_key(named) not in keys:
        raise InputError(
            f"{path} has the one column p_{named}, so its labels must be {named} and one other class. They are "
            f"{listing(keys.values())}."
        )
    return next(label for key, label in keys.items() if key != class_key(named))


def _known(rows: Cells, notes: list[str]) -> pd.DataFrame:
    if "id" in rows.columns:
        counts = Counter(rows["id"])
        rows.refuse((counts[name] > 1 for name in rows["id"]), "id", "ids in several rows, which would count twice")
    else:
        rows = rows.assign(id=(f"row {row}" for _, row in rows.origins or ()))
    grouped = group(with_named_splits(rows), rows["id"], (), Grouping(), classes=rows["label"])
    notes += filter(None, [grouped.note])
    return as_frame(grouped.rows)


def _described(record: Record, rows: Cells, known: pd.DataFrame, classes: Classes) -> Record:
    scores: dict[str, np.ndarray] = {}
    for onset in classes.onsets:
        diseased = record.probs[:, classes.grades >= onset].sum(1)
        scores |= {f"onset{onset}_median": diseased, f"onset{onset}_one_pass": diseased}
    if "uncertainty" in rows.columns:
        scores["uncertainty"] = _numbers(rows, "uncertainty")
        record = replace(record, ranked_by="uncertainty")
    if "refer" in rows.columns:
        refer = pd.Series(rows["refer"]).map(class_key).map(_YES_OR_NO)
        rows.refuse(refer.isna(), "refer", "cells of refer that are not 0 or 1")
        record = record.updated(refer=refer.to_numpy(bool))
    groups = pd.factorize(known[GROUP if GROUP in known else "id"], sort=True)[0]
    columns = known.drop(columns=["id", "label", GROUP], errors="ignore")
    task = record.task.with_classes(classes)
    return replace(record.updated(**scores), task=task, ids=known["id"].to_numpy(), groups=groups, columns=columns)
