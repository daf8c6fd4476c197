"""Labels that come back after the results were written."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from uq_lightning.core.errors import InputError, listing
from uq_lightning.data.catalogue import Catalogue
from uq_lightning.data.classes import Classes
from uq_lightning.data.label_map import answers_in, mapped, refuse_yes_or_no_as_grades
from uq_lightning.io.tables.label_file import LabelFile
from uq_lightning.monitoring.cases import Cases, any_of
from uq_lightning.patients.identifiers import patient_key
from uq_lightning.patients.paths import stem_of
from uq_lightning.posthoc.screening import ScreeningRule


def with_labels(
    cases: Cases, path: Path, column: str | None, label_map: Mapping[str, str], classes: Classes, rule: ScreeningRule
) -> Cases:
    """A label belongs to the latest result of its patient, or where no patients are named, of its image."""
    notes: list[str] = []
    try:
        rows = LabelFile(path, {"image": None, "label": column, "patient": None}, lambda _: [], notes=notes).read()
    except InputError:  # it may have a row for each patient, and name no image
        rows = LabelFile(path, {"label": column, "patient": None}, lambda _: [], notes=notes).read()
    if not {"patient", "id"} & rows.columns.keys():
        raise InputError(f"{path} has no column for the patient or the image.")
    rows = rows.assign(label=mapped(rows["label"], label_map))
    labels = list(filter(None, rows["label"]))
    if rule.onset is not None:
        refuse_yes_or_no_as_grades(Catalogue(pd.DataFrame({"label": labels}), is_mapped=bool(label_map)), classes)
    answers, marks = answers_in(labels, classes), np.full(len(rows), np.nan)
    marks[np.array(rows["label"]) != ""] = (
        np.array(rule.diseased)[classes.encode(labels)] if answers is None else np.array(answers) == "yes"
    )
    key = patient_key if "patient" in rows.columns else _image_key(cases.table["patient"], rows["id"], path)
    keys = list(map(key, rows["patient" if "patient" in rows.columns else "id"]))
    known = dict(zip(keys, any_of(marks, keys), strict=True))
    ours = cases.table["patient"].map(key)
    if not ours.isin(known).any():
        raise InputError(f"None of the patients or images in {path} is among the results.")
    returned = ours.map(known).where(~ours.duplicated(keep="last"))
    if strangers := len(known.keys() - set(ours)):
        notes.append(f"Patients in {path.name} who have no result: {strangers:,}.")
    table = cases.table.assign(diseased=returned.fillna(cases.table["diseased"]))
    return replace(cases, table=table, notes=(*cases.notes, *notes))


def _image_key(results: Iterable[str], labelled: Iterable[str], path: Path) -> Callable[[str], str]:
    """An image is known by its file's name. Where images in different folders share one, it is by its whole path."""

    def name(image: str) -> str:
        return stem_of(image.replace("\\", "/")).casefold()

    def whole(image: str) -> str:
        return image.replace("\\", "/").removeprefix("./").rpartition("/")[0].casefold() + "/" + name(image)

    ours, theirs = set(results), set(labelled)
    if all(len(set(map(name, each))) == len(set(map(whole, each))) for each in (ours, theirs)):
        return name
    names, paths = set(map(name, ours)), set(map(whole, ours))
    if unclear := sorted(image for image in theirs if name(image) in names and whole(image) not in paths):
        raise InputError(
            f"Images in different folders share a name, so {path} must give their paths as the results do. "
            f"These are not among them: {listing(unclear)}."
        )
    return whole
