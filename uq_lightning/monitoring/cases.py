"""Results as one stream of cases, in order of time: from this package's commands, an export, or any model's table."""

import csv
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.record import Record
from uq_lightning.io.tables.names import header_named
from uq_lightning.posthoc.screening import ScreeningRule

# `score` is what is watched. `positive`, `reviewed`, `odd` (an image is unfamiliar or unreadable) and `diseased` are
# 0, 1 or NaN where unknown. `is_first` marks a patient's first visit in a call, which alone counts as evidence.
COLUMNS = [
    "source",
    "time",
    "model",
    "patient",
    "finding",
    "score",
    "positive",
    "reviewed",
    "odd",
    "diseased",
    "is_first",
]
_NOT_RESULTS = ("val_", "calibration_")  # what a training run's rules were fitted on
_TIME_HEADERS = ("time", "timestamp", "datetime", "date")
_SIGNS = {"patients": {"patient", "p_positive", "decision", "reason"}, "images": {"id", "refer"}}


@dataclass(frozen=True)
class Cases:
    """A `table` with the `COLUMNS`, and a row for each patient, visit and finding.

    Attributes:
        offsets: Each row's site features, or NaN. They have no width where none are known.
    """

    table: pd.DataFrame
    offsets: np.ndarray
    notes: tuple[str, ...] = ()

    @classmethod
    def joined(cls, parts: Sequence["Cases"]) -> Self:
        """One after another. A patient who comes again with the very same score was only predicted again."""
        table, width = (
            pd.concat([each.table for each in parts], ignore_index=True),
            max(p.offsets.shape[1] for p in parts),
        )
        offsets = np.concatenate(
            [
                each.offsets if each.offsets.shape[1] == width else np.full((len(each.table), width), np.nan)
                for each in parts
            ]
        )
        calls = np.repeat(range(len(parts)), [len(each.table) for each in parts])
        keys = table[["patient", "finding"]].assign(score=table["score"].astype(np.float32).round(6))
        first_call = pd.Series(calls).groupby([keys[name] for name in keys], dropna=False).transform("first")
        kept = ((first_call == calls) | table["score"].isna()).to_numpy()
        notes = [note for each in parts for note in each.notes]
        notes += [] if kept.all() else [f"Results that repeat an earlier one, and count once: {(~kept).sum():,}."]
        return cls(table[kept].reset_index(drop=True), offsets[kept], tuple(dict.fromkeys(notes)))

    def select(self, rows: np.ndarray) -> Self:
        return type(self)(self.table.iloc[rows].reset_index(drop=True), self.offsets[rows], self.notes)

    def of_finding(self, name: str) -> Self:
        return self.select(np.flatnonzero(self.table["finding"] == name))


@dataclass(frozen=True)
class Call:
    """The files that one call of a command or an export wrote. Any of them may be absent."""

    images: Path
    patients: Path
    site_features: Path

    @classmethod
    def around(cls, file: Path) -> Self:
        """From its table of images or of patients."""
        name = file.name
        if name == "predictions.csv" or name.endswith("_predictions.csv"):
            prefix, images = name.removesuffix("predictions.csv"), file
            if (
                not file.with_name(f"{prefix}patients.csv").exists()
                and file.with_name(f"{file.stem}_patients.csv").exists()
            ):
                prefix = f"{file.stem}_"
        elif _kind(file) == "patients" and name.endswith("patients.csv"):
            prefix = name.removesuffix("patients.csv")
            images = file.with_name(f"{prefix}predictions.csv")
        elif _kind(file) == "patients":
            return cls(file, file, file.with_name(f"{file.stem}_site_features.csv"))
        else:
            prefix, images = f"{file.stem}_", file
        return cls(images, file.with_name(f"{prefix}patients.csv"), file.with_name(f"{prefix}site_features.csv"))

    def read(self) -> Cases:
        """A call's patients have no order, and its files may list them by class, so they are shuffled."""
        screens = self.patients.exists() and _kind(self.patients) == "patients"
        path = self.patients if screens else self.images
        rows = _read(path)
        try:
            table = _of_patients(rows) if screens else _of_images(rows)
            offsets = np.empty((len(table), 0))
            if self.site_features.exists():
                features = _read(self.site_features).drop_duplicates("patient").set_index("patient")
                offsets = features.astype(float).reindex(table["patient"]).to_numpy()
            time = pd.to_datetime(rows["time"].iloc[0], utc=True) if "time" in rows else pd.NaT
        except (IndexError, KeyError, ValueError) as error:
            raise InputError(f"{path}, or a file beside it, is damaged: {error}") from error
        table = table.assign(
            source=path.name if path.stem not in ("predictions", "patients") else path.resolve().parent.name
        )
        table = table.assign(time=time, model=rows["model"].iloc[0] if "model" in rows else "")
        order = np.argsort(pd.util.hash_pandas_object(table["patient"], index=False).to_numpy(), kind="stable")
        return Cases(table.reindex(columns=COLUMNS), offsets).select(order)


def are_own(path: Path) -> bool:
    """Whether this is a folder, or a table that this package or an export wrote."""
    return path.is_dir() or _kind(path) is not None


def read_own(path: Path) -> list[Cases]:
    """Each call under a folder, by its time, or the one call of a file."""
    files = sorted(path.rglob("*.csv")) if path.is_dir() else [path]
    files = [
        file
        for file in files
        if file == path
        or (
            not any(part.startswith(".") for part in file.relative_to(path).parts)
            and not (file.name.startswith(_NOT_RESULTS) and file.with_name("model.pt").exists())
            and _kind(file)
        )
    ]
    calls = {call.patients: call for call in map(Call.around, files)}
    if not calls:
        raise InputError(f"{path} holds no results of uq-predict, uq-eval or an export.")
    found = [call.read() for call in calls.values()]
    if any(each.table["time"].isna().any() for each in found):
        return found
    return sorted(found, key=lambda each: each.table["time"].iloc[0])


def of_any_model(path: Path, record: Record, rule: ScreeningRule | None) -> Cases:
    """The rows of a table, in their own order or by a column of times."""
    labels = record.known_labels
    rows = pd.DataFrame({"patient": record.patients_or_ids})
    if rule is None:
        is_binary = record.probs.shape[1] == 2
        rows["score"] = (
            pd.Series(record.probs[:, 1] if is_binary else record.uncertainty).groupby(record.groups).transform("mean")
        )
        numbers = pd.factorize(record.groups)[0]
    else:
        decided, numbers = rule.apply(record).screening, rule.examinations(record).numbers
        rows["score"], rows["positive"] = decided["patient_p_positive"], decided["patient_positive"].astype(float)
        rows["reviewed"] = (decided["patient_decision"] == "review").astype(float)
        rows["diseased"] = any_of(np.where(labels < 0, np.nan, np.array(rule.diseased)[labels]), numbers)
    if header := header_named(record.columns, *_TIME_HEADERS):
        rows["time"] = _times(path, header, record.columns[header])  # type: ignore[index]
    rows["label"] = pd.Series(labels).groupby(numbers).transform("max")
    rows = rows[~pd.Series(numbers).duplicated()].assign(source=path.name, model="", finding="")
    notes = ()
    if header:
        rows = rows.sample(frac=1, random_state=0) if _is_sorted(rows) else rows
        rows = rows.sort_values("time", kind="stable")
    elif _is_sorted(rows):
        rows = rows.sample(frac=1, random_state=0)
        notes = (f"{path.name} is sorted by label or score, and has no times, so its rows were shuffled.",)  # type: ignore[assignment]
    if record.patient_names is None and record.ids[0].startswith("row "):
        rows["patient"] = f"{path}, " + rows["patient"]
    rows["is_first"] = ~rows["patient"].duplicated()
    return Cases(rows.reindex(columns=COLUMNS).reset_index(drop=True), np.empty((len(rows), 0)), notes)


def any_of(marks: np.ndarray, keys: Iterable[object]) -> np.ndarray:
    """For each row, whether any with its key is marked 1. NaN where none is, and one is not known."""
    by_key = pd.Series(np.nan_to_num(marks, nan=0.5)).groupby(np.asarray(keys)).transform("max")
    return by_key.replace(0.5, np.nan).to_numpy()


def _is_sorted(rows: pd.DataFrame) -> bool:
    """No clinic's patients come in the order of their scores, or with nearly all of one label in a row."""
    scores, labels = rows["score"], rows["label"][rows["label"] >= 0]
    if len(rows) >= 20 and (scores.is_monotonic_increasing or scores.is_monotonic_decreasing):
        return True
    changes_by_chance = (len(labels) - 1) * (1 - labels.value_counts(normalize=True).pow(2).sum())
    return changes_by_chance >= 20 and (labels.diff().dropna() != 0).sum() < changes_by_chance / 4


def _times(path: Path, header: str, cells: pd.Series) -> pd.Series:
    times = pd.to_datetime(cells, utc=True, format="ISO8601", errors="coerce")
    if times.isna().any():
        raise InputError(
            f"{path}: the column {header!r} has {listing(map(repr, cells[times.isna()].unique()), 3)}. Write its times "
            "as 2026-03-01 or 2026-03-01 14:30, or rename it to keep the rows in their own order."
        )
    return times


def _kind(file: Path) -> str | None:
    if file.suffix.lower() != ".csv" or not file.is_file():
        return None
    with file.open(encoding="utf-8-sig", errors="replace", newline="") as text:
        header = set(next(csv.reader([text.readline(2**16)]), []))
    kind = next((kind for kind, signs in _SIGNS.items() if signs <= header), None)
    return kind if kind != "images" or header & {"uncertainty", "novelty"} else None


def _read(path: Path) -> pd.DataFrame:
    try:
        return pd.read_csv(path, dtype=str, keep_default_na=False)
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from error


def _numbers(cells: pd.Series) -> pd.Series:
    return pd.to_numeric(cells.replace("", np.nan)).astype(float)


def _of_patients(rows: pd.DataFrame) -> pd.DataFrame:
    table = pd.DataFrame({"patient": rows["patient"], "finding": rows.get("finding", "")})
    return table.assign(
        score=_numbers(rows["p_positive"]),
        positive=_numbers(rows["positive"]),
        reviewed=(rows["decision"] == "review").astype(float),
        odd=rows["reason"].isin(["unfamiliar", "unreadable"]).astype(float),
        diseased=_numbers(rows["has_disease"]) if "has_disease" in rows else np.nan,
        is_first=~table.duplicated(),
    )


def _of_images(rows: pd.DataFrame) -> pd.DataFrame:
    """A model that decides for no patient is watched by their images' mean uncertainty."""
    table = pd.DataFrame({"patient": rows.get("patient", rows["id"])}).assign(
        score=_numbers(rows["uncertainty" if "uncertainty" in rows else "novelty"]),
        reviewed=_numbers(rows["refer"]),
        odd=rows["reason"].isin(["unfamiliar", "unreadable"]).astype(float) if "reason" in rows else np.nan,
    )
    pooled = table.groupby("patient", sort=False).agg({"score": "mean", "reviewed": "max", "odd": "max"})
    return pooled.reset_index().assign(finding="", is_first=True)
