"""The CSV files of a report, written so that they are safe to open in a spreadsheet."""

import math
import re
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from uq_lightning.core.files import FORMULA, is_marked, replacing
from uq_lightning.core.record import Record
from uq_lightning.evaluations.section import Lines, ReportSection
from uq_lightning.models.model import Model
from uq_lightning.posthoc.familiarity import FeatureDistance
from uq_lightning.posthoc.screening import screening_rules
from uq_lightning.posthoc.step import Step

_CURVE_NAMES = ["chart", "x_label", "y_label", "series", "style"]
_MOST_POINTS = 500  # of one line in curves.csv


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


def write_curves(sections: Iterable[ReportSection], folder: Path) -> None:
    rows = []
    for chart in (chart for section in sections for chart in section.charts.values() if isinstance(chart, Lines)):
        for series in chart.series:
            if series.label and series.style in ("solid", "dashed", "points", "steps"):
                points = np.column_stack([series.x, series.y])
                chosen = np.linspace(0, len(points) - 1, min(len(points), _MOST_POINTS)).round().astype(int)
                names = (chart.title, chart.x_label, chart.y_label, series.label, series.style)
                rows += [(*names, *point) for point in points[chosen]]
    write_csv(pd.DataFrame(rows, columns=[*_CURVE_NAMES, "x", "y"]), folder / "curves.csv")


def read_curves(folder: Path) -> dict[tuple[str, str, str], pd.DataFrame]:
    """By title and axis labels, the first line of each chart, which is the one that the chart is about."""
    if not (folder / "curves.csv").exists():
        return {}
    table = pd.read_csv(folder / "curves.csv", converters=dict.fromkeys(_CURVE_NAMES, str))
    return {
        key: rows[rows["series"] == rows["series"].iloc[0]] for key, rows in table.groupby(_CURVE_NAMES[:3], sort=False)
    }
