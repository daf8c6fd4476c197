"""Who an image is of: from a table's column, or from the image's path."""

import re
from pathlib import Path

import pandas as pd

from uq_lightning.data.catalogue import ROLES
from uq_lightning.data.labels import is_placeholder, unified
from uq_lightning.data.matching import refuse_rows
from uq_lightning.data.names import TAGS, bare, class_key, is_failed_formula
from uq_lightning.errors import InputError, listing

FROM_NAMES = "Patients were read from the names: 10_left and 10_right are one patient."
PATIENT_FOLDER = r"(?i)(?:^|/)(patient[ _-]?\d+)/"  # as in CheXpert

_WHO = (
    "patient",
    "subject",
    "participant",
    "person",
    "case",
    "lesion",
    "study",
    "exam",
    "series",
    "slide",
    "accession",
)
_GROUPINGS = {who + tag for who in _WHO for tag in (*TAGS, "name", "uid", "instanceuid")}


def patients_in_column(rows: pd.DataFrame, warnings: list[str]) -> pd.Series:
    """A key that is equal for one patient's rows. A spreadsheet turns 007 into 7."""
    names = rows["patient"].fillna("")
    refuse_rows(rows[(names == "") | names.map(is_failed_formula)], "id", "images without a patient")
    if doubtful := sorted(filter(is_placeholder, set(names[names.duplicated()]))):
        warnings.append(f"The patient {listing(doubtful)} looks like a missing value, and is taken for one person.")
    return unified(names).map(class_key)


def patients_in_names(ids: pd.Series) -> pd.Series | None:
    """10_left and 10_right are patient 10, and any other image stands alone. None if no name is of that kind."""
    patients = ids.str.casefold().str.extract(r"([^/\\]+)_(?:left|right)(?:\.\w+)?$", expand=False)
    return None if patients.isna().all() else patients.fillna(ids)


def patients_by_pattern(paths: list[str], pattern: str) -> list[str]:
    """What a regular expression's groups find in each path, or without groups what all of it finds."""
    try:
        matches = list(map(re.compile(pattern).search, paths))
    except re.error as error:
        raise InputError(f"data.patient_pattern is not a regular expression: {error}.") from error
    patients = ["/".join(filter(None, match.groups() or [match[0]])) if match else "" for match in matches]
    if missed := [path for path, patient in zip(paths, patients, strict=True) if not patient]:
        raise InputError(f"data.patient_pattern finds no patient in: {listing(missed)}.")
    return [class_key(patient) for patient in patients]


def has_patient_folders(paths: list[str]) -> bool:
    """Whether every image is in a folder such as patient00042, and some share one."""
    matches = [re.search(PATIENT_FOLDER, path) for path in paths]
    return all(matches) and len({match[1] for match in matches if match}) < len(paths)


def paths_within(folder: Path, items: pd.Series) -> list[str]:
    return [Path(item).relative_to(folder).as_posix() for item in items]


def grouping_warnings(rows: pd.DataFrame) -> list[str]:
    """For a table without patients: the columns that repeat, and are ids by their header or by their values."""
    warnings = []
    for name in rows.columns.difference(ROLES, sort=False):
        values = rows[name][rows[name] != ""]
        count = values.nunique()
        like_ids = re.search(r"(?i:(?:^|[\W_])(?:id|no|nr))\W*$|[a-z]I[dD]$", name) or all(
            re.fullmatch(r"[^\W\d]+-?\d+", value) for value in values
        )
        if 1 < count < len(values) and (bare(name) in _GROUPINGS or (like_ids and count >= 10)):
            warnings.append(
                f"The column {name!r} puts {len(values)} images in {count} groups, and is not used. If a group is one "
                f"patient or lesion, training and test share it and the figures flatter the model: set "
                f"data.patient_column={name}."
            )
    return warnings
