"""A table of any model's probabilities: a `label` column, and a `p_<class>` column for each class."""

import csv
import re
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from uq_lightning.data.catalogue import SPLIT_NAMES, Catalogue
from uq_lightning.data.classes import Classes
from uq_lightning.data.finding_names import name_key
from uq_lightning.data.headers import Header
from uq_lightning.data.label_file import HEADER_WITHIN, table_below, well_split
from uq_lightning.data.matching import refuse_rows
from uq_lightning.data.names import HEADERS, bare, class_key, tidy
from uq_lightning.data.patients import patients_in_column
from uq_lightning.data.sheets import Rows, is_workbook, read_sheets, text_rows
from uq_lightning.errors import InputError, listing
from uq_lightning.predictions import Predictions

_ROLES = dict.fromkeys(("image", "label", "patient", "split"))
_TRUTHS = {"y", "ytrue", "true", "truth", "groundtruth", "gt", "actual", "truelabel", "trueclass", "labels", "targets"}
_OWN = ("uncertainty", "refer")
_YES_OR_NO = {"0": False, "false": False, "no": False, "1": True, "true": True, "yes": True}


def read_predictions(
    path: Path, classes: Classes, label_column: str | None = None
) -> tuple[Catalogue, Classes, Predictions]:
    """The table's rows, classes and record. It may also have `id`, `patient`, `split`, `uncertainty` and `refer`."""
    rows, notes = _table(path, label_column), []
    warnings: list[str] = []
    names = {column: tidy(column[2:]) for column in rows if column.startswith("p_")}
    if (
        "positive" in map(bare, rows) and len(names) > 2
    ):  # as `uq-train` writes it for a screening rule, beside the classes'
        names = {column: name for column, name in names.items() if column.casefold() != "p_positive"}
    if (unlabelled := rows["label"] == "").any():
        notes.append(f"Rows left out for having no label: {unlabelled.sum()}.")
    if (unpredicted := ~unlabelled & (rows[list(names)] == "").all(axis=1)).any():
        warnings.append(f"Rows left out for having no probabilities: {unpredicted.sum()}. The figures are of the rest.")
    rows = rows[~unlabelled & ~unpredicted]
    if rows.empty:
        raise InputError(f"{path} has no row with both a label and probabilities.")
    # This package writes an apostrophe before what a spreadsheet would take for a formula.
    labels = rows["label"].str.replace(r"^'(?=\s*[=+\-@])", "", regex=True).tolist()
    probs = np.column_stack([_numbers(rows, column) for column in names])
    refuse_rows(rows[((probs < 0) | (probs > 1 + 1e-6)).any(1)], "label", "values outside [0, 1], as logits are, for")
    order = list(names.values())
    labels = _as_in_headers(labels, order)
    if len(order) == 1:
        order, probs = [_other_class(path, labels, order[0]), order[0]], np.c_[(1 - probs).clip(0), probs]
    rounding = min(0.005 * len(order) + 1e-9, 0.05)  # of two decimals
    refuse_rows(rows[np.abs(probs.sum(1) - 1) > rounding], "label", "probabilities that do not sum to 1, for")
    classes = classes.found_in((), order)
    if len(classes) != len(order):
        raise InputError(f"classes.names has {len(classes)} names, and {path} has columns for {listing(order)}.")
    probs = probs[:, np.argsort(classes.encode(order))]
    known = _known(rows.drop(columns=list(names)), notes, warnings)
    record = _described(Predictions.of_probabilities(probs, classes.encode(labels)), rows, known, classes)
    return Catalogue(known, notes=notes, warnings=warnings), classes, record


def _table(path: Path, label_column: str | None) -> pd.DataFrame:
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
        table = table_below(str(path), header, rows if is_workbook(path) else well_split(path, header, rows))
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8' or as .xlsx.") from error
    except csv.Error as error:
        raise InputError(f"{path} cannot be read as a table: {error}") from error
    return pd.concat({path: table}, names=["file", "row"])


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


def _numbers(rows: pd.DataFrame, column: str) -> np.ndarray:
    """With a decimal point or comma. Probabilities have no thousands to separate."""
    values = pd.to_numeric(rows[column].str.replace(",", "."), errors="coerce")
    refuse_rows(rows[~np.isfinite(values)], column, f"cells of {column} that are not numbers")
    return values.to_numpy(float)


def _other_class(path: Path, labels: list[str], named: str) -> str:
    keys = {class_key(label): tidy(label) for label in labels}
    if len(keys) != 2 or class_key(named) not in keys:
        raise InputError(
            f"{path} has the one column p_{named}, so its labels must be {named} and one other class. They are "
            f"{listing(keys.values())}."
        )
    return next(label for key, label in keys.items() if key != class_key(named))


def _known(rows: pd.DataFrame, notes: list[str], warnings: list[str]) -> pd.DataFrame:
    if "id" in rows:
        refuse_rows(rows[rows["id"].duplicated(keep=False)], "id", "ids in several rows, which would count twice")
    else:
        rows = rows.assign(id=[f"row {row}" for _, row in rows.index])
    if "patient" in rows:
        rows = rows.assign(patient=patients_in_column(rows, warnings))
    else:
        notes.append("The table has no patient column, so its rows are taken to be independent.")
    if "split" in rows:
        splits = rows["split"].str.casefold().map(SPLIT_NAMES)
        refuse_rows(rows[splits.isna()], "split", "splits that are not train, val, calibration or test")
        rows = rows.assign(split=splits)
    return rows.reset_index(drop=True)


def _described(record: Predictions, rows: pd.DataFrame, known: pd.DataFrame, classes: Classes) -> Predictions:
    scores = dict(record.scores)
    for onset in classes.onsets:
        diseased = record.probs[:, classes.grades >= onset].sum(1)
        scores |= {f"onset{onset}_median": diseased, f"onset{onset}_one_pass": diseased}
    if "uncertainty" in rows:
        scores["uncertainty"] = _numbers(rows, "uncertainty")
        record = replace(record, ranked_by="uncertainty")
    if "refer" in rows:
        refer = rows["refer"].map(class_key).map(_YES_OR_NO)
        refuse_rows(rows[refer.isna()], "refer", "cells of refer that are not 0 or 1")
        record = replace(record, refer=refer.to_numpy(bool))
    groups = pd.factorize(known["patient" if "patient" in known else "id"], sort=True)[0]
    columns = known.drop(columns=["id", "label"])
    return replace(record, ids=known["id"].to_numpy(), groups=groups, scores=scores, columns=columns)
