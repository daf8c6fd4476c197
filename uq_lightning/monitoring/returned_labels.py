"""Labels that come back after the results were written. Each belongs to one visit."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from uq_lightning.core.accounting import account_for
from uq_lightning.core.errors import InputError, listing
from uq_lightning.data.catalogue import Catalogue
from uq_lightning.data.classes import Classes
from uq_lightning.data.label_map import answers_in, mapped, refuse_yes_or_no_as_grades
from uq_lightning.data.times import times_in
from uq_lightning.io.tables.cells import Cells
from uq_lightning.io.tables.label_file import LabelFile
from uq_lightning.io.tables.names import class_key, header_named
from uq_lightning.monitoring.cases import Cases, any_of
from uq_lightning.patients.examinations import NO_VISITS, visit_headers
from uq_lightning.patients.identifiers import cased_key, patient_key
from uq_lightning.patients.paths import stem_of
from uq_lightning.posthoc.screening import ScreeningRule
from uq_lightning.tasks.multiclass.prediction_file import PredictionTable


@dataclass(frozen=True)
class ReturnedLabels:
    """A label file, which is read with these `settings`. It may have the results' `patient_header`."""

    path: Path
    settings: PredictionTable
    label_map: Mapping[str, str]
    skip_unmatched: bool = False
    patient_header: str | None = None

    def joined_to(self, cases: Cases, classes: Classes, rule: ScreeningRule) -> Cases:
        notes: list[str] = []
        rows = self._rows(notes)
        marks = _marks(mapped(rows["label"], self.label_map), classes, rule, is_mapped=bool(self.label_map))
        places = self._places(cases.table, rows, rule.visit_column, ~np.isnan(marks))
        is_placed = places >= 0
        if not is_placed.any():
            raise InputError(f"None of the patients or images in {self.path} is among the results.")
        names = rows["id" if "id" in rows.columns else "patient"]
        lines = pd.Series([f"{name} (row {line})" for name, (_, line) in zip(names, rows.origins or (), strict=True)])
        reasons = {"with no label": lines[np.isnan(marks)], "by skip_unmatched": lines if self.skip_unmatched else ()}
        remedy = "No result is of that patient, image or visit. Set skip_unmatched=true to leave them out."
        notes.append(account_for(f"Rows of {self.path}", lines, lines[is_placed], reasons, remedy))
        returned = np.full(len(cases.table), np.nan)
        returned[places[is_placed]] = any_of(marks[is_placed], places[is_placed])
        table = cases.table.assign(diseased=pd.Series(returned).fillna(cases.table["diseased"]))
        return replace(cases, table=table).noting(*notes)

    def _rows(self, notes: list[str]) -> Cells:
        given = self.settings
        named = {"label": given.label_column, "patient": given.patient_column}
        file = LabelFile(self.path, named, encoding=given.encoding, sheet=given.sheet, notes=notes, prefix="")
        try:
            rows = replace(file, named=named | {"image": given.image_column}).read()
        except InputError:  # it may have a row for each patient, and name no image
            if given.image_column:
                raise
            rows = file.read()
        if self.patient_header and (header := header_named(rows.columns.keys() - {"id"}, self.patient_header)):
            rows = rows.assign(patient=rows[header])
        if not {"patient", "id"} & rows.columns.keys():
            raise InputError(f"{self.path} has no column for the patient or the image.")
        return rows

    def _places(
        self, cases: pd.DataFrame, rows: Cells, visit_column: str | None, are_labelled: np.ndarray
    ) -> np.ndarray:
        """The position of each row's case, or −1."""
        visits, days, places = _visits(rows, visit_column), self._days(rows, visit_column), np.full(len(rows), -1)
        their_days, their_visits = cases["day"].tolist(), list(map(_words, cases["visit"]))

        def agrees(case: int, row: int) -> bool:
            if their_days[case] and days[row]:
                return bool(their_days[case] == days[row])
            return not visits[row] or their_visits[case] <= visits[row]

        candidates, is_by_image = _candidates(cases, rows, self.path)
        fitting = [[case for case in own if agrees(case, row)] for row, own in enumerate(candidates)]
        is_single = np.array([len(own) == 1 for own in fitting])
        places[is_single] = [own[0] for own in fitting if len(own) == 1]
        is_unclear = np.array([len(own) > 1 for own in fitting])
        if not is_by_image:  # labels of two visits may have found the result of one
            is_unclear |= is_single & (pd.Series(visits).groupby(places).transform("nunique").to_numpy() > 1)
        cause = "it is not known which visit these labels are of. Name their images, or their visit as the results do"
        rows.refuse(is_unclear & are_labelled, "patient" if "patient" in rows.columns else "id", cause)
        return places

    def _days(self, rows: Cells, visit_column: str | None) -> list[str]:
        """Each row's date, or empty text if the dates cannot be read. Visits are then compared as they are spelt."""
        with suppress(InputError):
            times = times_in(rows.columns, self.settings.time_column, self.settings.time_format)
            if times is not None and visit_column != NO_VISITS:
                return list(map(str, times.dt.date))
        return [""] * len(rows)


def _marks(labels: list[str], classes: Classes, rule: ScreeningRule, *, is_mapped: bool) -> np.ndarray:
    """For each label, 1 if it is the disease, 0 if not, and NaN if it is empty."""
    given, marks = list(filter(None, labels)), np.full(len(labels), np.nan)
    if rule.onset is not None:
        refuse_yes_or_no_as_grades(Catalogue(pd.DataFrame({"label": given}), is_mapped=is_mapped), classes)
    answers = answers_in(given, classes)
    marks[np.array(labels) != ""] = (
        np.array(rule.diseased)[classes.encode(given)] if answers is None else np.array(answers) == "yes"
    )
    return marks


def _visits(rows: Cells, visit_column: str | None) -> list[frozenset[str]]:
    columns = [rows[header] for header in visit_headers(rows.columns, visit_column)]
    return [_words(" ".join(cells[row] for cells in columns)) for row in range(len(rows))]


def _words(visit: str) -> frozenset[str]:
    """The words that name a visit, without any time of day, in which the images of one visit differ."""
    return frozenset(map(class_key, re.sub(r"[ T]+\d\d?:\d\d\S*( [ap]m)?", "", visit, flags=re.IGNORECASE).split()))


def _candidates(cases: pd.DataFrame, rows: Cells, path: Path) -> tuple[list[list[int]], bool]:
    """The cases that each row may label, found by image or else by patient; and whether that was by image."""
    as_spelt, in_any_case, of_image = defaultdict(set), defaultdict(set), defaultdict(set)
    for case, name in enumerate(cases["patient"]):
        as_spelt[cased_key(name)].add(case)
        in_any_case[patient_key(name)].add(case)
    names = rows.columns.get("patient") or rows["id"]
    patients = [as_spelt[cased_key(name)] or in_any_case[patient_key(name)] for name in names]
    images = cases["images"].explode().dropna()
    if "id" in rows.columns:
        key = _image_key(images, rows["id"], path, needs_paths="patient" not in rows.columns)
        for case, image in images.items():
            of_image[key(image)].add(case)
        matches = [of_image.get(key(image), set()) for image in rows["id"]]
        if "patient" in rows.columns and any(patients):
            matches = [own & theirs for own, theirs in zip(matches, patients, strict=True)]
        if any(matches):
            return list(map(sorted, matches)), True
    return list(map(sorted, patients)), False


def _image_key(
    results: Iterable[str], labelled: Iterable[str], path: Path, *, needs_paths: bool
) -> Callable[[str], str]:
    """The key that matches images: the file's name, or the whole path where names repeat across folders."""

    def name(image: str) -> str:
        return patient_key(stem_of(image.replace("\\", "/"))).casefold()

    def whole(image: str) -> str:
        return image.replace("\\", "/").removeprefix("./").rpartition("/")[0].casefold() + "/" + name(image)

    ours, theirs = set(results), set(labelled)
    if all(len(set(map(name, each))) == len(set(map(whole, each))) for each in (ours, theirs)):
        return name
    names, paths = set(map(name, ours)), set(map(whole, ours))
    if unclear := sorted(image for image in theirs if name(image) in names and whole(image) not in paths):
        if not needs_paths:  # their patients tell them apart
            return name
        raise InputError(
            f"Images in different folders share a name, so {path} must give their paths as the results do. "
            f"These are not among them: {listing(unclear)}."
        )
    return whole
