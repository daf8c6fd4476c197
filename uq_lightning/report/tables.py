"""CSV files that are safe to open in a spreadsheet."""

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


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write UTF-8. Text that starts like a formula gets an apostrophe in front."""
    texts = table.select_dtypes(exclude=["number", "bool"])
    safe = table.assign(**{name: texts[name].astype(object).replace(FORMULA, "'", regex=True) for name in texts})
    headers = [re.sub(FORMULA, "'", str(name)) for name in table]  # a label file's own may be among them
    # Python quotes a carriage return only if lines end with one. Unquoted, it would start a row.
    returns = any("\r" in str(text) for text in chain(headers, *(texts[name] for name in texts)))
    with replacing(path) as file:
        safe.to_csv(
            file,
            header=headers,
            index=False,
            float_format="%.9g",
            errors="backslashreplace",
            lineterminator="\r\n" if returns else None,
        )


def patient_files(folder: Path, steps: Iterable[Step], prefix: str = "") -> list[str]:
    """Those with a row for each patient, for `Outputs`: what these steps write, and what would lie stale beside it.

    A user's own `patients.csv` is in the way only of a model that decides for patients.
    """
    steps, path = list(steps), folder / f"{prefix}patients.csv"
    names = [path.name] if screening_rules(steps) or is_marked(path) else []
    return names + [f"{prefix}site_features.csv"] * any(isinstance(step, FeatureDistance) for step in steps)


def report_files(folder: Path, steps: Iterable[Step]) -> list[str]:
    """What `Results.write` writes. `metrics.json` comes last: it marks the folder as finished."""
    return ["predictions.csv", *patient_files(folder, steps), "scores.csv", "curves.csv", "report.html", "metrics.json"]


def write_reference(model: Model, record: Record, folder: Path) -> None:
    """The calibration patients, against whom `uq-monitor` holds later ones."""
    if record.screening is not None:
        write_csv(record.patients(), folder / "calibration_patients.csv")
    if (features := model.site_features(record)) is not None:
        write_csv(features, folder / "calibration_site_features.csv")
