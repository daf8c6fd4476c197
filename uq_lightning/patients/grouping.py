"""Grouping images by patient: by the user's settings, as in the model's training, or else by detection."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

from uq_lightning.core.errors import InputError, listing
from uq_lightning.io.tables.cells import Cells
from uq_lightning.io.tables.names import GROUP, ROLES, header_named
from uq_lightning.patients import paths as in_paths
from uq_lightning.patients.detection import Groups, detect
from uq_lightning.patients.dicom import dicom_columns
from uq_lightning.patients.examinations import eyes_of
from uq_lightning.patients.identifiers import cased_key, first_spellings, is_rounded, missing_ids

Setting = dict[str, str | bool]  # `patient_column`, `patient_pattern` or `independent`, as a model file keeps it
PatientCase = Literal["matters", "ignored"] | None


@dataclass(frozen=True)
class Grouping:
    """The settings that say how images are grouped into patients.

    Attributes:
        patient_column: The header that the table's column `patient` had, if the user named it.
        independent: Each image stands alone, whatever its path and its other columns suggest.
        trained: A model's own setting. It is used where the others say nothing, and the images allow it.
        patient_case: Whether ids that differ only in letter case are two patients or one. Without it they are refused.
    """

    patient_column: str | None = None
    patient_pattern: str | None = None
    independent: bool = False
    trained: Mapping[str, str | bool] = field(default_factory=dict)
    patient_case: PatientCase = None

    def __post_init__(self) -> None:
        if len(self.given) > 1:
            raise InputError(f"Set one of {listing(self.given)}, and not both.")
        if self.patient_case and self.independent:
            raise InputError("Each image is independent, so patient_case would do nothing.")

    @property
    def given(self) -> Setting:
        return {key: value for key, value in vars(self).items() if value and key not in ("trained", "patient_case")}

    @property
    def roles(self) -> dict[str, str | None]:
        """The patient column to look for in a table's header, unless another setting names the patients."""
        return {} if self.patient_pattern or self.independent else {"patient": self.patient_column}


@dataclass(frozen=True)
class Grouped:
    """Rows with any `patient` and `GROUP` columns added, a note on how they were found, and the setting to store."""

    rows: Cells
    note: str
    setting: Setting


def group(
    rows: Cells,
    paths: Sequence[str],
    files: Sequence[str],
    grouping: Grouping,
    *,
    classes: Sequence[str] | None = None,
    refuse_doubt: bool = False,
    remedy: str = "",
    prefix: str = "data.",
) -> Grouped:
    """Find each row's patient.

    Args:
        rows: Each image's `id`, and any other columns of its table.
        paths: The images' paths under their folder.
        files: Where they can be opened. Empty for images that are no files.
        classes: Each image's class, so that a folder or a column of classes is not taken for patients.
        refuse_doubt: Refuse an ambiguous grouping. In data that is split or scored, a missed one flatters the model.
        remedy: What that refusal advises, for data that has no `data.patient_column` or the like.
        prefix: What the names of settings begin with in a refusal.
    """
    in_files = dicom_columns(files)
    rows = rows.with_columns(in_files | rows.columns)
    groups = _declared_groups(rows, paths, grouping)
    if groups is None and not (grouping.independent or grouping.trained.get("independent")):
        others = {header: cells for header, cells in rows.columns.items() if header not in ROLES}
        groups = detect(paths, others, classes, refuse=refuse_doubt, remedy=remedy, prefix=prefix)
    if groups is None:
        note = "No patients are named (patient_column, patient_pattern), so each image is taken to be independent."
        return Grouped(rows, note, grouping.given)
    names, header = groups.names, groups.setting.get("patient_column")
    if header in in_files and not refuse_doubt:  # a file that names no one stands alone
        names = ["" if wrong else name for name, wrong in zip(names, missing_ids(names), strict=True)]
    elif header or "patient_pattern" in grouping.given:
        _refuse_missing_ids(rows, names)
    # Splits are drawn in the order of these keys, so a seed goes on giving the same patients.
    cased = {name: cased_key(name) if groups.setting else name for name in set(names) - {""}}
    key = _by_case(cased, grouping.patient_case, "" if remedy else f"{prefix}patient_case")
    keys = [key.get(name, image) for name, image in zip(names, rows["id"], strict=True)]
    spelt = [name or image for name, image in zip(names, rows["id"], strict=True)]
    _refuse_padded_twins(rows, spelt, keys)
    found = {"patient": first_spellings(spelt, keys), GROUP: keys}
    visits = in_paths.visits_in(paths, keys, by_repeated_names=not header)
    if len(set(zip(keys, visits, strict=True))) > len(set(keys)):
        found["visit in path"] = visits
    is_detected_column = header is not None and header not in ("patient", *in_files)
    setting = grouping.given or (groups.setting if is_detected_column else grouping.trained)
    note = "" if header == "patient" else f"Patients were read from {groups.origin}: {spelt[0]} for {paths[0]}."
    return Grouped(rows.with_columns(rows.columns | found), note, dict(setting))


def _declared_groups(rows: Cells, paths: Sequence[str], grouping: Grouping) -> Groups | None:
    if grouping.independent:
        return None
    if grouping.patient_pattern:
        names = in_paths.by_pattern(paths, grouping.patient_pattern)
        in_paths.require_found(paths, names, "patient_pattern")
        return Groups(names, "the paths", {"patient_pattern": grouping.patient_pattern})
    trained = {} if grouping.patient_column else {key: str(value) for key, value in grouping.trained.items()}
    if header := header_named(rows.columns, *filter(None, [trained.get("patient_column")])):
        return Groups(rows[header], f"the column {header!r}, as in training", {"patient_column": header})
    if "patient" in rows.columns:
        return Groups(rows["patient"], "their column", {"patient_column": "patient"})
    if (pattern := trained.get("patient_pattern")) and any(names := in_paths.by_pattern(paths, pattern)):
        in_paths.require_found(paths, names, f"The model's own patient_pattern, {pattern},")
        return Groups(names, "the paths, as in training", {"patient_pattern": pattern})
    return None


def _by_case(cased: dict[str, str], patient_case: PatientCase, setting: str) -> dict[str, str]:
    """Map each id to its key. P01 and p01 may be a typing slip, and aXb9 and AxB9 two pseudonyms: the user says."""
    if patient_case == "matters":
        return cased
    counts = Counter(key.casefold() for key in set(cased.values()))
    if not patient_case and (alike := {key for key in cased.values() if counts[key.casefold()] > 1}):
        remedy = f"If they are different people, set {setting}=matters. If they are one, set {setting}=ignored."
        raise InputError(
            f"The patients {listing(sorted(alike, key=lambda key: (key.casefold(), key)))} differ only in letter case. "
            + (remedy if setting else "Spell one person alike, and give two people ids that differ in more.")
        )
    return {name: key.casefold() for name, key in cased.items()}


def _refuse_missing_ids(rows: Cells, names: Sequence[str]) -> None:
    wrong = missing_ids(names)
    if rounded := sorted(filter(is_rounded, set(names))):
        cause = f"ids such as {rounded[0]} have lost digits in a spreadsheet (store the column as text), for"
        rows.refuse(map(is_rounded, names), "id", cause)
    shared = sorted({repr(name) for name, is_wrong in zip(names, wrong, strict=True) if is_wrong and name})
    advice = f"ids such as {shared[0]} are no one's, so give each person their own. There are " if shared else ""
    rows.refuse(wrong, "id", f"{advice}images without a patient")


def _refuse_padded_twins(rows: Cells, names: Sequence[str], keys: Sequence[str]) -> None:
    """Refuse ids such as 007 and 7 where each has both eyes. Otherwise they are one that a spreadsheet rewrote."""
    if len(set(names)) == len(set(keys)):
        return
    eyes: dict[tuple[str, int], set[str]] = defaultdict(set)
    padding = [len(re.match("0*", name)[0]) for name in names]  # type: ignore[index]
    for key, zeros, eye in zip(keys, padding, eyes_of(rows["id"], rows.columns), strict=True):
        eyes[key, zeros] |= {eye} - {""}
    whole = [key for (key, _), seen in eyes.items() if len(seen) > 1]
    doubled = {key for key, next_key in pairwise(sorted(whole)) if key == next_key}
    if spellings := sorted({name for name, key in zip(names, keys, strict=True) if key in doubled}):
        raise InputError(
            f"The patients {listing(spellings)} differ only in their leading zeros, and each has both eyes. Spell one "
            "person alike, and give two people ids that a spreadsheet keeps apart."
        )
