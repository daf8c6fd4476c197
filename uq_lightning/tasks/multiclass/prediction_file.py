"""The one reader of a table of any model's predictions, under `uq-eval`, `uq-monitor` and `uq-compare`."""

from collections import Counter
from dataclasses import KW_ONLY, replace
from functools import partial
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

from uq_lightning.core.accounting import account_for
from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.record import Record
from uq_lightning.core.settings import settings
from uq_lightning.data.catalogue import Catalogue, Stage, as_frame, patients_lost, with_named_splits
from uq_lightning.data.classes import Classes
from uq_lightning.data.times import NO_TIMES, time_headers, times_in
from uq_lightning.io.tables.cells import Cells
from uq_lightning.io.tables.headers import Header, as_tuple
from uq_lightning.io.tables.names import GROUP, HEADERS, YES_OR_NO, bare, class_key
from uq_lightning.io.tables.table_file import TableFile
from uq_lightning.patients.grouping import Grouping, PatientCase, group
from uq_lightning.tasks.multiclass.score_columns import BESIDE_SCORES, ScoreColumns, numbers_in
from uq_lightning.tasks.multiclass.task import Multiclass

# Columns that the reader adds. No header begins with a space.
IMAGE = " image"  # the table's own id, which unlike the record's may repeat; absent if it has none
WHEN = " when"  # the row's time, in ISO 8601

_TRUTHS = {"y", "ytrue", "true", "truth", "groundtruth", "gt", "actual", "truelabel", "trueclass", "labels", "targets"}


@settings
class PredictionTable:
    """The settings for reading a table of predictions. `conf/prediction_table.yaml` says what each key means."""

    _: KW_ONLY
    label_column: str | None = None
    probability_column: str | tuple[str, ...] | None = None
    logit_column: str | tuple[str, ...] | None = None
    image_column: str | None = None
    patient_column: str | None = None
    patient_pattern: str | None = None
    patient_case: PatientCase = None
    independent: bool = False
    time_column: str | None = None
    time_format: str | None = None
    sheet: str | tuple[str, ...] | None = None
    encoding: str = "utf-8"
    classes: Classes = Classes()

    @property
    def score_columns(self) -> ScoreColumns:
        if self.probability_column and self.logit_column:
            raise InputError("Give probability_column or logit_column, and not both.")
        return ScoreColumns(as_tuple(self.probability_column or self.logit_column), bool(self.logit_column))

    @property
    def grouping(self) -> Grouping:
        return Grouping(self.patient_column, self.patient_pattern, self.independent, patient_case=self.patient_case)

    @property
    def reading(self) -> list[str]:
        """The names of the reader's settings that are not at their defaults."""
        return [key for key, usual in vars(PredictionTable()).items() if getattr(self, key) != usual]

    def read(
        self, path: Path, *, needs_labels: bool = True, needs_times: bool = False, skip_unscored: bool = False
    ) -> tuple[Catalogue, Record]:
        """The table's rows and record. A row without a score is `blank` there, and its probabilities are NaN.

        Without `needs_labels`, a row that has none is kept, with the label −1.
        """
        everyone, notes = self._rows(path, needs_labels)
        labelled = everyone.where(everyone["label"]) if needs_labels else everyone
        is_scored = self.score_columns.are_given(labelled)
        rows = labelled.where(is_scored) if skip_unscored else labelled
        if not len(rows) or (needs_labels and not is_scored.any()):
            raise InputError(f"{path} has no row with {'both a label and ' * needs_labels}probabilities.")
        unlabelled = everyone.where(not label for label in everyone["label"])
        reasons = {"with no label": unlabelled.origins or (), "by skip_unscored": labelled.origins or ()}
        counts = account_for(f"Rows of {path}", everyone.origins or (), rows.origins or (), reasons)
        classes, probs, labels = self.score_columns.read(path, rows, self.classes)
        known = self._known(path, rows, notes, needs_times)
        catalogue = Catalogue(known, notes=[counts, *notes], unlabelled=len(everyone) - len(labelled))
        catalogue = replace(catalogue, unlabelled_patients=patients_lost(everyone, everyone["label"]))
        if unscored := len(labelled) - len(rows):
            lost = patients_lost(labelled, is_scored) if "patient" in known else unscored
            patients = None if lost is None else (catalogue.stages[-1].patients or 0) + lost
            catalogue = replace(catalogue, unpredicted=Stage("", "", len(labelled), patients))
        return catalogue, _with_table_columns(Multiclass().record_of(probs, labels), rows, known, classes)

    def _rows(self, path: Path, needs_labels: bool) -> tuple[Cells, list[str]]:
        """The table's cells and the reader's notes. Named scores become `p_0`, `p_1`, …, and `label` always exists."""
        wanted = f"{self.label_column or 'label'!r} and " * needs_labels
        wanted += listing(map(repr, self.score_columns.headers)) or "a 'p_<class>' for each class"
        wanted += ". Name other columns with label_column=, and probability_column= or logit_column=."
        header_of = partial(self._header, needs_labels=needs_labels)
        _, rows, notes = TableFile(path, header_of, wanted, self.encoding, self.sheet).read()
        return rows if "label" in rows.columns else rows.assign(label=[""] * len(rows)), list(notes)

    def _header(self, row: list[str], needs_labels: bool) -> Header | None:
        named = {"image": self.image_column, "label": self.label_column, "split": None, **self.grouping.roles}
        cells = self.score_columns.respelt(row, list(filter(None, named.values())))
        if not any(cell.startswith("p_") for cell in cells):
            return None
        # `p_id` would pass for a patient's, and the prediction sets that this package writes for splits.
        others = ["" if cell.startswith("p_") or (cell == "set" and "set_size" in cells) else cell for cell in cells]
        labels = [cell for cell in others if bare(cell) in _TRUTHS.union(*HEADERS["label"])]
        if len(labels) > 1 and not self.label_column:
            raise InputError(f"any of {listing(map(repr, labels))} could be the label. Set label_column=.")
        optional = ["image"] * (not self.image_column) + ["label"] * (not needs_labels)
        without = (absent for count in range(len(optional) + 1) for absent in combinations(optional, count))
        tried = (Header.of(others, {role: named[role] for role in named if role not in each}, "") for each in without)
        if not (header := next(filter(None, tried), None)):
            return None
        used = [cell for cell in cells if cell.startswith("p_") or cell in BESIDE_SCORES]
        if twice := sorted({cell for cell in used if used.count(cell) > 1}):
            raise InputError(f"it has several columns {listing(twice)}. Rename or remove all but one.")
        # A row that has only its scores, or only its time, is one too.
        telling = [*(cell for cell in cells if cell.startswith("p_")), *time_headers(cells, self.time_column)]
        return Header(cells, header.roles | {cell: [cells.index(cell)] for cell in telling})

    def _known(self, path: Path, rows: Cells, notes: list[str], needs_times: bool) -> pd.DataFrame:
        """The table's columns other than the scores, with a distinct `id` for each row, and its patient and time."""
        rows = rows.with_columns({name: cells for name, cells in rows.columns.items() if not name.startswith("p_")})
        numbered = [f"row {row}" for _, row in rows.origins or ()]
        if "id" in rows.columns:
            self._refuse_repeated_ids(rows)
            rows = rows.assign(**{IMAGE: rows["id"]})
        given = rows.columns.get("id") or rows.columns.get("patient") or numbered
        names = [name or row for name, row in zip(given, numbered, strict=True)]
        rows = with_named_splits(rows.assign(id=_distinct(names)))
        grouped = group(rows, names, (), self.grouping, classes=rows["label"], refuse_doubt=True, prefix="")
        notes += filter(None, [grouped.note])
        known = as_frame(grouped.rows)
        if self.time_column not in (None, NO_TIMES) and not time_headers(known, self.time_column):
            raise InputError(f"time_column: {path} has no column {self.time_column!r}.")
        if self.time_format and not time_headers(known, self.time_column):
            raise InputError(f"time_format is for a column of times, and none of {path} is. Set time_column=.")
        # Other headers of dates tell a patient's visits apart as they are spelt.
        tells_visits = GROUP in known and known[GROUP].duplicated().any() and "time" in map(bare, known)
        if needs_times or tells_visits or self.time_column or self.time_format:
            try:
                times = times_in(rows.columns, self.time_column, self.time_format)
            except InputError as error:
                raise InputError(f"{path}: {error}") from error
            if times is not None:
                known = known.assign(**{WHEN: times.map(pd.Timestamp.isoformat), "visit day": times.dt.date.map(str)})
        return known

    def _refuse_repeated_ids(self, rows: Cells) -> None:
        """A repeated id is ambiguous: one patient's views, a running number that restarts, or a row pasted twice."""
        if self.independent:
            return
        is_named = "patient" in rows.columns
        headers = ["id", "patient", *time_headers(rows.columns, self.time_column)] if is_named else ["id"]
        keys = list(zip(*(rows[header] for header in headers), strict=True))
        counts = Counter(keys)
        advice = "If an id is a patient's, set patient_column to its header, as in patient_column=id. If each row "
        advice += "stands alone, set independent=true"
        cause = f"ids in several rows would count twice. {'Remove the repeats' if is_named else advice}. They are"
        rows.refuse((key[0] and counts[key] > 1 for key in keys), "id", cause)


def _distinct(names: list[str]) -> list[str]:
    totals, counts, distinct = Counter(names), Counter[str](), []
    for name in names:
        counts[name] += 1
        distinct.append(name if totals[name] == 1 else f"{name} ({counts[name]})")
    return distinct


def _with_table_columns(record: Record, rows: Cells, known: pd.DataFrame, classes: Classes) -> Record:
    is_scored = ~np.isnan(record.confidence)
    scored, values = rows.where(is_scored), {} if is_scored.all() else {"blank": ~is_scored}
    for onset in classes.onsets:
        diseased = record.probs[:, classes.grades >= onset].sum(1)
        values |= {f"onset{onset}_median": diseased, f"onset{onset}_one_pass": diseased}
    if "uncertainty" in rows.columns:
        values["uncertainty"] = np.full(len(rows), np.nan)
        values["uncertainty"][is_scored] = numbers_in(scored, "uncertainty", "uncertainty")
        record = replace(record, ranked_by="uncertainty")
    if "refer" in rows.columns:
        refer = pd.Series(rows["refer"]).map(class_key).map(YES_OR_NO).where(is_scored, True)
        rows.refuse(refer.isna(), "refer", "cells of refer that are not 0 or 1")
        values["refer"] = refer.to_numpy(bool)
    groups = pd.factorize(known[GROUP if GROUP in known else "id"], sort=True)[0]
    columns = known.drop(columns=["id", "label", GROUP], errors="ignore")
    task = Multiclass(classes)
    return replace(record.updated(**values), task=task, ids=known["id"].to_numpy(), groups=groups, columns=columns)
