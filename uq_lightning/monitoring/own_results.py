"""The cases in what this package's commands, or an export, have written."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self, cast

import numpy as np
import pandas as pd

from uq_lightning.core.errors import InputError
from uq_lightning.core.files import is_marked, is_stamped
from uq_lightning.data.times import times_in
from uq_lightning.evaluations.saved import read_result
from uq_lightning.monitoring.cases import Cases
from uq_lightning.patients.identifiers import patient_key

_RESULTS = ("predictions.csv", "patients.csv")
_ODD = ("unfamiliar", "unreadable")


def is_own(file: Path, top: Path) -> bool:
    """Whether a table is marked as this package's, or lies in the folder of a finished run, at or below `top`."""
    patients = file.with_name(file.name.replace("site_features", "patients"))
    if is_marked(file) or (file.name.endswith("site_features.csv") and is_stamped(patients)):
        return True
    folders = (folder for folder in file.parents if folder == file.parent or folder.is_relative_to(top))
    return any((each / "report.html").exists() and (each / "metrics.json").exists() for each in folders)


def is_of_first_release(file: Path) -> bool:
    """Whether it lies where `uq-predict` of release 0.1, which marked nothing, wrote it."""
    images = file.with_name(_RESULTS[0])
    return file.name in (*_RESULTS, "scores.csv") and images.exists() and not is_stamped(images)


def holds_results(file: Path) -> bool:
    """Whether one of this package's tables holds predictions, and not scores, curves or calibration patients."""
    return file.name in _RESULTS or is_stamped(file)


@dataclass(frozen=True)
class Call:
    """The files that one call of a command or an export wrote. Any of them may be absent."""

    images: Path
    patients: Path
    site_features: Path

    @classmethod
    def around(cls, file: Path) -> Self:
        """Find a call's files from its table of images or of patients. An export names the others after the first."""
        name = file.name
        if not _is_of_patients(file):
            is_exports = not name.endswith("predictions.csv") or file.with_name(f"{file.stem}_patients.csv").exists()
            prefix, images = f"{file.stem}_" if is_exports else name.removesuffix("predictions.csv"), file
        elif name.endswith("patients.csv"):
            prefix = name.removesuffix("patients.csv")
            images = file.with_name(f"{prefix}predictions.csv")
            images = images if images.exists() else file.with_name(f"{prefix[:-1]}.csv")
        else:
            return cls(file, file, file.with_name(f"{file.stem}_site_features.csv"))
        exports, usual = (file.with_name(f"{each}site_features.csv") for each in (f"{images.stem}_", prefix))
        return cls(images, file.with_name(f"{prefix}patients.csv"), exports if exports.exists() else usual)

    def read(self, *, independent: bool = False) -> Cases:
        """The call's cases, by the visits' dates. Without dates they are shuffled: files may list them by class."""
        screens = _is_of_patients(self.patients)
        path = self.patients if screens else self.images
        rows, images = read_result(path), _rows_of_images(self.images)
        try:
            table, offsets = _of_patients(rows) if screens else _of_images(rows), None
            if self.site_features.exists():
                features = read_result(self.site_features).drop_duplicates("patient").set_index("patient")
                offsets = features.astype(float).reindex(table["patient"]).to_numpy()
            time = pd.to_datetime(rows["time"].iloc[0], utc=True) if "time" in rows else pd.NaT
        except (IndexError, KeyError, ValueError) as error:
            raise InputError(
                f"{path}, or a file beside it, is damaged or is no result of uq-predict, uq-eval or an export: {error}"
            ) from error
        whose = images["id"].groupby(images.get("patient", images["id"])).agg(tuple)
        are_named = not independent and ("patient" in images or images.empty)
        table = table.assign(
            source=path.name if path.name not in _RESULTS else path.resolve().parent.name,
            time=time,
            model=rows["model"].iloc[0] if "model" in rows else "",
            person=table["patient"].map(patient_key) if are_named else f"{path}, " + table["patient"],
            images=[whose.get(name, ()) for name in table["patient"]],
        )
        cases = Cases.of(table, offsets).shuffled()
        with suppress(InputError):  # its visits may be numbers, or names of sites
            days = cast(pd.Series, times_in({"date": cases.table["visit"].tolist()}, None, None))
            cases = replace(cases, table=cases.table.assign(day=days.dt.date.map(str)))
            return cases.select(np.argsort(days.array, kind="stable"))
        return cases


def read_own(listed: Sequence[Sequence[Path]], *, independent: bool = False) -> Cases:
    """The cases of each list of files in turn, with the calls within a list in order of time.

    A patient who comes again with the very same score was only predicted again.
    """
    parts: list[Cases] = []
    for files in listed:
        calls = {call.patients: call for call in map(Call.around, files)}
        streams = [call.read(independent=independent) for call in calls.values()]
        is_timed = all(each.table["time"].notna().all() for each in streams)
        parts += sorted(streams, key=lambda each: each.table["time"].iloc[0]) if is_timed else streams
    cases = Cases.joined(parts)
    scores = cases.table["score"].astype(np.float32).round(6)
    return cases.without_repeats(cases.in_earlier_part(scores) & scores.notna())


def _rows_of_images(file: Path) -> pd.DataFrame:
    """The columns `id` and any `patient` of a table of images. There are no rows if the file is absent."""
    rows = read_result(file, ("id", "patient").__contains__) if file.is_file() else pd.DataFrame()
    return rows if "id" in rows else pd.DataFrame({"id": []}, dtype=object)


def _is_of_patients(file: Path) -> bool:
    """Whether this is a table of decisions by patient, and not a user's own `patients.csv`."""
    return file.is_file() and "decision" in read_result(file, "decision".__eq__)


def _of_patients(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.filter(["patient", "finding", "visit"]).assign(
        patient=rows["patient"],
        score=rows["p_positive"].astype(float),
        positive=rows["positive"].astype(float).where(rows["p_positive"].notna()),
        reviewed=(rows["decision"] == "review").astype(float),
        odd=rows["reason"].isin(_ODD).astype(float),
        diseased=rows["has_disease"].astype(float) if "has_disease" in rows else np.nan,
    )


def _of_images(rows: pd.DataFrame) -> pd.DataFrame:
    """The cases of a model without a screening rule, whose score is each patient's mean uncertainty."""
    table = pd.DataFrame({"patient": rows.get("patient", rows["id"])}).assign(
        score=rows["uncertainty" if "uncertainty" in rows else "novelty"].astype(float),
        reviewed=rows["refer"].astype(float),
        odd=rows["reason"].isin(_ODD).astype(float) if "reason" in rows else np.nan,
    )
    return table.groupby("patient", sort=False).agg({"score": "mean", "reviewed": "max", "odd": "max"}).reset_index()
