"""The CSV files of a report, written so that they are safe to open in a spreadsheet."""

import math
import re
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

import pandas as pd

from uq_lightning.core.files import FORMULA, is_marked, replacing
from uq_lightning.core.record import Record
from uq_lightning.models.model import Model
from uq_lightning.posthoc.familiarity import FeatureDistance
from uq_lightning.posthoc.screening import screening_rules
from uq_lightning.posthoc.step import Step


def write_csv(table: pd.DataFrame, path: Path, float_format: str | None = "%.9g") -> None:
    """Write UTF-8. Text that starts like a formula gets an apostrophe in front."""
    texts = table.select_dtypes(exclude=["number", "bool"])
    cells = {name: texts[name].astype(object).replace(FORMULA, "'", regex=True) for name in texts}
    if float_format:  # pandas would take five times as long
        cells |= {name: _formatted(table[name], float_format) for name in table.select_dtypes("float")}
    safe = pd.DataFrame(dict(table.items()) | cells)
    headers = [re.sub(FORMULA, "'", str(name)) for name in table]  # a label file's own may be among them
    # Python quotes a carriage return only if lines end with one. Unquoted, it would start a row.
    returns = any("\r" in str(text) for text in chain(headers, *(texts[name] for name in texts)))
    with replacing(path) as file:
        ending = "\r\n" if returns else None
        safe.to_csv(file, header=headers, index=False, errors="backslashreplace", lineterminator=ending)


def _formatted(numbers: pd.Series, float_format: str) -> pd.Series:
    texts = ["" if math.isnan(each) else float_format % each for each in numbers.to_numpy(float).tolist()]
    return pd.Series(texts, numbers.index, object)


def patient_files(folder: Path, steps: Iterable[Step], prefix: str = "") -> list[str]:
    """The names of the per-patient files that a model with these steps writes, or would leave stale.

    A user's own `patients.csv` is in the way only of a model that decides for patients.
    """
    steps, path = list(steps), folder / f"{prefix}patients.csv"
    names = [path.name] if screening_rules(steps) or is_marked(path) else []
    return names + [f"{prefix}site_features.csv"] * any(isinstance(step, FeatureDistance) for step in steps)


def report_files(folder: Path, steps: Iterable[Step]) -> list[str]:
    """The names of the files that `Results.write` writes. `metrics.json` is last: it marks the folder as finished."""
    return ["predictions.csv", *patient_files(folder, steps), "scores.csv", "curves.csv", "report.html", "metrics.json"]


def write_reference(model: Model, record: Record, folder: Path) -> None:
    """Write the calibration patients' results, which `uq-monitor` compares later patients with."""
    if record.screening is not None:
        write_csv(record.patients(), folder / "calibration_patients.csv")
    if (features := model.site_features(record)) is not None:
        write_csv(features, folder / "calibration_site_features.csv")
