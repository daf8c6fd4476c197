"""A table of any model's probabilities: a `label` column, and a `p_<class>` column for each class."""

import csv
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from uq_lightning.data.catalogue import SPLIT_NAMES, Catalogue
from uq_lightning.data.classes import Classes
from uq_lightning.data.headers import Header
from uq_lightning.data.label_file import HEADER_WITHIN, table_below, well_split
from uq_lightning.data.matching import refuse_rows
from uq_lightning.data.names import class_key, tidy
from uq_lightning.data.patients import patients_in_column
from uq_lightning.data.sheets import Rows, is_workbook, read_sheets, text_rows
from uq_lightning.errors import InputError, listing
from uq_lightning.predictions import Predictions

_ROLES = dict.fromkeys(("image", "label", "patient", "split"))


def read_predictions(path: Path, classes: Classes) -> tuple[Catalogue, Classes, Predictions]:
    """The table's rows, classes and record. It may also have `id`, `patient`, `split`, `uncertainty` and `refer`."""
    rows, notes = _table(path), []
    warnings: list[str] = []
    names = {column: tidy(column[2:]) for column in rows if _is_probability(column)}
    if "positive" in rows and len(names) > 2:  # as `uq-train` writes it for a screening rule, beside the classes'
        names = {column: name for column, name in names.items() if column != "p_positive"}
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


def _is_probability(header: str) -> bool:
    return header.casefold().startswith("p_") and len(header) > 2


def _table(path: Path) -> pd.DataFrame:
    if not path.is_file():
        raise InputError(f"The file {path} does not exist.")
    try:
        grids = [sheet.rows() for sheet in read_sheets(path)] if is_workbook(path) else text_rows(path, "utf-8")
        found = [(header, rows) for rows in grids if (header := _header(rows))]
        if len(found) != 1:
            raise InputError(f"{path} must hold one table, whose header has 'label' and a 'p_<class>' for each class.")
        ((header, rows),) = found
        table = table_below(str(path), header, rows if is_workbook(path) else well_split(path, header, rows))
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8' or as .xlsx.") from error
    except csv.Error as error:
        raise InputError(f"{path} cannot be read as a table: {error}") from error
    return pd.concat({path: table}, names=["file", "row"])


def _header(rows: Rows) -> Header | None:
    for _, row in islice(rows, HEADER_WITHIN):
        if any(_is_probability(cell.strip()) for cell in row):
            # Without its p_ columns, of which `p_id` would pass for a patient's.
            others = ["" if _is_probability(cell.strip()) else cell for cell in row]
            header = Header.of(others, _ROLES) or Header.of(others, {role: None for role in _ROLES if role != "image"})
            if header:
                return replace(header, cells=[cell.strip() for cell in row])
    return None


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
        refer = rows["refer"].map(class_key).map({"0": False, "false": False, "1": True, "true": True})
        refuse_rows(rows[refer.isna()], "refer", "cells of refer that are not 0 or 1")
        record = replace(record, refer=refer.to_numpy(bool))
    groups = pd.factorize(known["patient" if "patient" in known else "id"], sort=True)[0]
    columns = known.drop(columns=["id", "label"])
    return replace(record, ids=known["id"].to_numpy(), groups=groups, scores=scores, columns=columns)
