"""Whose images these are, and a decision for each patient. It needs only NumPy."""

import csv
import re
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from uq_lightning.data.names import EYE_HEADERS, HEADERS, SIDES, bare, class_key, is_failed_formula
from uq_lightning.errors import InputError, listing

_IN_A_NAME = re.compile(r"([^/\\]+)_(left|right)(?:\.\w+)?$")


class People(NamedTuple):
    """For each image, where they are known."""

    patients: list[str] | None
    eyes: list[str] | None


def from_names(ids: list[str]) -> People:
    """10_left and 10_right are one patient's two eyes."""
    matches = [_IN_A_NAME.search(name.casefold()) for name in ids]
    patients = [match[1] if match else name for match, name in zip(matches, ids, strict=True)]
    return People(
        patients if any(matches) else None, [match[2] for match in matches if match] if all(matches) else None
    )


def from_table(path: Path, ids: list[str], eye_column: str | None) -> People:
    """From a CSV file with a row for each image, by its path in the folder or its name, with or without ending."""
    rows, columns = _rows(path, eye_column)
    listed = defaultdict(set)
    for row in rows:
        listed[row[columns["image"]].replace("\\", "/").casefold()].add(tuple(row[place] for place in columns.values()))
    found, used = [], defaultdict(list)
    for name in ids:
        own = Path(name.casefold())
        key = next(
            (key for key in (own.as_posix(), own.with_suffix("").as_posix(), own.name, own.stem) if key in listed), ""
        )
        if not key or len(listed[key]) > 1:
            raise InputError(f"{path} must have one row for {name}, and has {len(listed[key]) if key else 'none'}.")
        used[key].append(name)
        found.append(dict(zip(columns, next(iter(listed[key])), strict=True)))
    if shared := [key for key, names in used.items() if len(names) > 1]:
        raise InputError(f"In {path}, {listing(shared)} names several images. Give their paths.")
    if blank := [
        name for name, row in zip(ids, found, strict=True) if not all(row.values()) or is_failed_formula(row["patient"])
    ]:
        raise InputError(f"{path} does not say whose, or which eye, these are: {listing(blank)}.")
    spelt: dict[str, str] = {}  # each patient keeps the first of their spellings
    patients = [spelt.setdefault(class_key(row["patient"]), row["patient"]) for row in found]
    if "eye" not in columns:
        return People(patients, from_names(ids).eyes)
    return People(patients, [SIDES.get(bare(row["eye"]), class_key(row["eye"])) for row in found])


def _rows(path: Path, eye_column: str | None) -> tuple[list[list[str]], dict[str, int]]:
    """The rows below the header, and the places of the image, the patient and any eye."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    eyes = [{bare(name)} for name in (eye_column, *EYE_HEADERS) if name]
    for separator in ",;\t":
        rows = [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=separator)]
        for number, header in enumerate(rows[:100]):
            columns = {}
            for role, groups in {"image": HEADERS["image"], "patient": HEADERS["patient"], "eye": eyes}.items():
                places = ([place for place, cell in enumerate(header) if bare(cell) in group] for group in groups)
                if found := next(filter(None, places), None):
                    columns[role] = found
            if "image" in columns and "patient" in columns:
                if doubled := [role for role, found in columns.items() if len(found) > 1]:
                    raise InputError(f"{path} has several columns that could be the {doubled[0]}. Keep one.")
                if any("".join(row[len(header) :]) for row in rows[number + 1 :]):
                    raise InputError(f"{path} has rows with more cells than its header. Is a separator left unquoted?")
                below = [row + [""] * (len(header) - len(row)) for row in rows[number + 1 :]]
                return below, {role: found[0] for role, found in columns.items()}
    raise InputError(f"{path} has no header that names the columns image and patient.")


def patient_rows(
    thresholds: dict[str, float], scores: np.ndarray, reasons: np.ndarray, ids: list[str], people: People
) -> tuple[list[dict[str, Any]], str]:
    """The rows of `patients.csv`, and any warning. An eye scores the mean of its views, and a patient the worse eye.

    A patient who is not positive, and has an image that is referred, is for review and never negative.
    """
    eyes, threshold, warning = [""] * len(ids), thresholds["image"], ""
    if "patient" not in thresholds:
        eyes = ids
        if people.patients:
            warning = "The model was fitted on one image of each patient, so a patient is positive if any image is."
    elif people.patients is None:
        warning = "No patients are named, so each image is taken for one. Name them like 10_left, or give --table."
    elif "eyes" in thresholds and people.eyes:
        eyes, threshold = people.eyes, thresholds["eyes"]
    else:
        threshold = thresholds["patient"]
        if "eyes" in thresholds:
            warning = (
                "No eyes are named, so each patient's images are averaged, which finds disease in one eye less well."
            )
    images, rows = defaultdict(list), []
    for position, patient in enumerate(people.patients or ids):
        images[patient].append(position)
    for patient, own in images.items():
        views = defaultdict(list)
        for position in own:
            if reasons[position] != "unreadable":
                views[eyes[position]].append(scores[position])
        score = max((float(np.mean(each)) for each in views.values()), default=None)
        positive, reason = score is not None and score >= threshold, max(reasons[own])  # the graver comes later
        is_usable = any(each in ("", "uncertain") for each in reasons[own])
        decision = "positive" if positive and is_usable else "review" if reason else "negative"
        rows.append(
            {"patient": patient, "p_positive": score, "decision": decision, "reason": reason, "positive": positive}
        )
    return rows, warning
