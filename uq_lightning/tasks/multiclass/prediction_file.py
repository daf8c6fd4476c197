"""A table of any model's probabilities: a `label` column, and `p_<class>` columns or others that are named."""

import csv
import re
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import softmax

from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.record import Record
from uq_lightning.data.catalogue import Catalogue, Stage, as_frame, patients_lost, with_named_splits
from uq_lightning.data.classes import Classes
from uq_lightning.io.tables.cells import Cells
from uq_lightning.io.tables.headers import Header
from uq_lightning.io.tables.label_file import HEADER_WITHIN, table_below, well_split
from uq_lightning.io.tables.names import GROUP, HEADERS, bare, class_key, name_key, tidy
from uq_lightning.io.tables.sheets import Rows, is_workbook, read_sheets, text_rows
from uq_lightning.patients.grouping import Grouping, group
from uq_lightning.posthoc.screening import evident_disease
from uq_lightning.tasks.multiclass.columns import record_of_probabilities

_ROLES = dict.fromkeys(("image", "label", "patient", "split"))
_TRUTHS = {"y", "ytrue", "true", "truth", "groundtruth", "gt", "actual", "truelabel", "trueclass", "labels", "targets"}
_OWN = ("uncertainty", "refer")
_YES_OR_NO = {"0": False, "false": False, "no": False, "1": True, "true": True, "yes": True}


class ScoreColumns(NamedTuple):
    """The headers of a table that has no `p_<class>`: one for the disease, or one for each class in order."""

    headers: tuple[str, ...] = ()
    are_logits: bool = False


def read_predictions(
    path: Path,
    classes: Classes,
    label_column: str | None = None,
    scores: ScoreColumns = ScoreColumns(),  # noqa: B008 - a tuple
    *,
    needs_labels: bool = True,
) -> tuple[Catalogue, Record]:
    """The table's rows and record. It may also have `id`, `patient`, `split`, `uncertainty` and `refer`.

    Without `needs_labels`, a row that has none is kept, with the label −1.
    """
    everyone, notes, warnings = _table(path, label_column, scores.headers, needs_labels), [], []
    names = {column: tidy(column[2:]) for column in everyone.columns if column.startswith("p_")}
    if "positive" in map(bare, everyone.columns) and len(names) > 2 and not scores.headers:
        # As `uq-train` writes it for a screening rule, beside the classes'.
        names = {column: name for column, name in names.items() if column.casefold() != "p_positive"}
    labelled = everyone.where(everyone["label"]) if needs_labels else everyone
    rows = labelled.where(map(any, zip(*(labelled[name] for name in names), strict=True)))
    if unlabelled := len(everyone) - len(labelled):
        notes.append(f"Rows left out for having no label: {unlabelled}.")
    if unpredicted := len(labelled) - len(rows):
        warnings.append(f"Rows left out for having no probabilities: {unpredicted}. The metrics are of the rest.")
    if not len(rows):
        raise InputError(f"{path} has no row with {'both a label and ' * needs_labels}probabilities.")
    # This package writes an apostrophe before what a spreadsheet would take for a formula.
    labels = [re.sub(r"^'(?=\s*[=+\-@])", "", label) for label in rows["label"]]
    columns = [f"p_{number}" for number in range(len(scores.headers))] or list(names)
    probs, order = _probabilities(rows, columns, scores), list(names.values())
    if scores.headers:
        labels, order = _classes_of_scores(labels, classes, scores.headers)
    else:
        labels = _as_in_headers(labels, order)
        order = order if len(order) > 1 else [_other_class(path, [*labels, *classes.names], order[0]), order[0]]
    classes = classes.found_in((), order)
    if len(classes) != len(order):
        raise InputError(f"classes.names has {len(classes)} names, and {path} has columns for {listing(order)}.")
    has_label, codes = np.array(labels) != "", np.full(len(labels), -1)
    codes[has_label] = classes.encode(list(filter(None, labels)))
    known = _known(rows, list(names), notes)
    record = record_of_probabilities(probs[:, np.argsort(classes.encode(order))], codes)
    catalogue = Catalogue(known, notes=notes, warnings=warnings, unlabelled=unlabelled)
    catalogue = replace(catalogue, unlabelled_patients=patients_lost(everyone, everyone["label"]))
    if unpredicted:
        lost = patients_lost(labelled, map(any, zip(*(labelled[name] for name in names), strict=True)))
        lost = lost if "patient" in known else unpredicted
        patients = None if lost is None else (catalogue.stages[-1].patients or 0) + lost
        catalogue = replace(catalogue, unpredicted=Stage("", "", len(labelled), patients))
    return catalogue, _described(record, rows, known, classes)


def _probabilities(rows: Cells, columns: list[str], scores: ScoreColumns) -> np.ndarray:
    """`[N, C]`. One column is that of the second of two classes."""
    values = np.column_stack([_numbers(rows, *each) for each in zip(columns, scores.headers or columns, strict=True)])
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
    count, found = max(len(headers), 2), {class_key(label): tidy(label) for label in sorted(set(labels) - {""})}
    numbers = list(map(str, range(count)))
    if classes.names and len(classes) != count:
        raise InputError(f"classes.names has {len(classes)} names, and the columns are of {count} classes.")
    if count == 2 and found.keys() <= _YES_OR_NO.keys() and classes.names in ((), tuple(numbers)):
        return [label and str(int(_YES_OR_NO[class_key(label)])) for label in labels], numbers
    if classes.names:
        return labels, list(classes.names)
    if found.keys() <= set(numbers):
        return labels, numbers
    if len(headers) > 1 and set(_as_in_headers(list(found.values()), list(headers))) <= set(headers):
        return _as_in_headers(labels, list(headers)), list(headers)
    if len(found) == count == 2:
        with suppress(InputError):
            names = list(found.values())
            return labels, names[::-1] if evident_disease(Classes(tuple(names)))[0] else names
    raise InputError(
        f"It is not known which of the labels {listing(found.values())} each of {listing(headers)} is for. List them "
        "in that order, or for one column the disease last: 'classes.names=[healthy,ill]'."
    )


def _table(path: Path, label_column: str | None, named: tuple[str, ...], needs_labels: bool) -> Cells:
    """With the columns that are `named` as `p_0`, `p_1` and so on, and a column `label` even if it is empty."""
    if not path.is_file():
        raise InputError(f"The file {path} does not exist.")
    try:
        grids = [sheet.rows() for sheet in read_sheets(path)] if is_workbook(path) else text_rows(path, "utf-8")
        found = [(header, rows) for rows in grids if (header := _header(path, rows, label_column, named, needs_labels))]
        if len(named) == 1 and not is_workbook(path):  # one cell is a header under any separator
            found = sorted(found, key=lambda each: len(each[0].cells))[-1:]
        if len(found) != 1:
            scores = listing(map(repr, named)) or "a 'p_<class>' for each class"
            label = f"{label_column or 'label'!r} and " * needs_labels
            raise InputError(
                f"{path} must hold one table, whose header has {label}{scores}. Name other columns with label_column=, "
                "and probability_column= or logit_column=."
            )
        ((header, rows),) = found
        table = table_below(str(path), header, rows if is_workbook(path) else well_split(path, header, rows))
        return table if "label" in table.columns else table.assign(label=[""] * len(table))
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8' or as .xlsx.") from error
    except csv.Error as error:
        raise InputError(f"{path} cannot be read as a table: {error}") from error


def _header(
    path: Path, rows: Rows, label_column: str | None, scores: tuple[str, ...], needs_labels: bool
) -> Header | None:
    named = _ROLES | {"label": label_column}
    optional = [("image",), *([] if needs_labels else [("label",), ("image", "label")])]
    for _, row in islice(rows, HEADER_WITHIN):
        cells = _with_scores(path, row, scores) if scores else _spelt_alike(row, label_column)
        if not any(cell.startswith("p_") for cell in cells):
            continue
        # `p_id` would pass for a patient's, and the prediction sets that this package writes for splits.
        hidden = {"set"} if "set_size" in cells else set()
        others = ["" if cell.startswith("p_") or cell in hidden else cell for cell in cells]
        labels = [cell for cell in others if bare(cell) in _TRUTHS.union(*HEADERS["label"])]
        if len(labels) > 1 and not label_column:
            raise InputError(f"{path}: any of {listing(map(repr, labels))} could be the label. Set label_column=.")
        try:
            tried = (
                Header.of(others, {role: named[role] for role in named if role not in absent})
                for absent in [(), *optional]
            )
            header = next(filter(None, tried), None)
        except InputError as error:  # its advice is for label files
            cause = re.sub(r"Set data\..*", "Rename or remove all but one.", str(error))
            raise InputError(f"{path}: {cause}") from error
        if header:
            used = [cell for cell in cells if cell.startswith("p_") or cell in _OWN]
            if twice := sorted({cell for cell in used if used.count(cell) > 1}):
                raise InputError(f"{path} has several columns {listing(twice)}. Rename or remove all but one.")
            # A row that has only its scores is one too.
            kept = {
                cell: [position] for position, cell in enumerate(cells) if cell.startswith("p_") and not needs_labels
            }
            return Header(cells, header.roles | kept)
    return None


def _with_scores(path: Path, row: list[str], scores: tuple[str, ...]) -> list[str]:
    """No cells at all, unless the row has every one of the headers."""
    cells = [bare(cell) if bare(cell) in _OWN else re.sub("^p_", "P_", cell.strip()) for cell in row]
    places = [[place for place, cell in enumerate(row) if name_key(cell) == name_key(name)] for name in scores]
    if not all(places):
        return []
    if len({place for each in places for place in each}) != len(scores) or max(map(len, places)) > 1:
        raise InputError(
            f"{path}: each of {listing(map(repr, scores))} must name one column, and another than the rest."
        )
    for number, (place,) in enumerate(places):
        cells[place] = f"p_{number}"
    return cells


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


def _numbers(rows: Cells, column: str, header: str) -> np.ndarray:
    """With a decimal point or comma. Probabilities have no thousands to separate."""
    values = pd.to_numeric(pd.Series(rows[column]).str.replace(",", "."), errors="coerce")
    rows.refuse(~np.isfinite(values), column, f"cells of {header} that are not numbers")
    return values.to_numpy(float)


def _other_class(path: Path, labels: list[str], named: str) -> str:
    keys = {class_key(label): tidy(label) for label in labels if label}
    if len(keys) != 2 or class_key(named) not in keys:
        raise InputError(
            f"{path} has the one column p_{named}, so its labels must be {named} and one other class. They are "
            f"{listing(keys.values())}."
        )
    return next(label for key, label in keys.items() if key != class_key(named))


def _known(rows: Cells, scores: list[str], notes: list[str]) -> pd.DataFrame:
    """Rows of one id with different scores are the views of one case."""
    predicted = list(zip(*(rows[name] for name in scores), strict=True))
    rows = rows.with_columns({name: rows[name] for name in rows.columns if name not in scores})
    if "id" not in rows.columns:
        rows = rows.assign(id=(f"row {row}" for _, row in rows.origins or ()))
    counts, whole = Counter(rows["id"]), Counter(zip(rows["id"], predicted, strict=True))
    if len(counts) < len(rows):
        are_cases = "patient" not in rows.columns and sum(count > 1 for count in counts.values()) > len(counts) / 2
        are_cases &= len(whole) > (len(counts) + len(rows)) / 2
        if not are_cases:
            rows.refuse((counts[name] > 1 for name in rows["id"]), "id", "ids in several rows, which would count twice")
        notes.append("Most ids have several rows with different scores, so each id is taken for a patient.")
        views = (f"{name}, row {row}" for name, (_, row) in zip(rows["id"], rows.origins or (), strict=True))
        rows = rows.assign(patient=rows["id"], id=views)
    grouped = group(with_named_splits(rows), rows["id"], (), Grouping(), classes=rows["label"])
    notes += filter(None, [grouped.note])
    return as_frame(grouped.rows)


def _described(record: Record, rows: Cells, known: pd.DataFrame, classes: Classes) -> Record:
    scores: dict[str, np.ndarray] = {}
    for onset in classes.onsets:
        diseased = record.probs[:, classes.grades >= onset].sum(1)
        scores |= {f"onset{onset}_median": diseased, f"onset{onset}_one_pass": diseased}
    if "uncertainty" in rows.columns:
        scores["uncertainty"] = _numbers(rows, "uncertainty", "uncertainty")
        record = replace(record, ranked_by="uncertainty")
    if "refer" in rows.columns:
        refer = pd.Series(rows["refer"]).map(class_key).map(_YES_OR_NO)
        rows.refuse(refer.isna(), "refer", "cells of refer that are not 0 or 1")
        record = record.updated(refer=refer.to_numpy(bool))
    groups = pd.factorize(known[GROUP if GROUP in known else "id"], sort=True)[0]
    columns = known.drop(columns=["id", "label", GROUP], errors="ignore")
    task = record.task.with_classes(classes)
    return replace(record.updated(**scores), task=task, ids=known["id"].to_numpy(), groups=groups, columns=columns)
