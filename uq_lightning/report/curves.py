"""`curves.csv`: the lines of a report's charts, for plotting beside those of other runs."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from uq_lightning.evaluations.section import Lines, ReportSection
from uq_lightning.report.tables import write_csv

_NAMES = ["chart", "x_label", "y_label", "series", "style"]
_MOST = 500  # points of one line


def write_curves(sections: Iterable[ReportSection], folder: Path) -> None:
    rows = []
    for chart in (chart for section in sections for chart in section.charts.values() if isinstance(chart, Lines)):
        for series in chart.series:
            if series.label and series.style in ("solid", "dashed", "points", "steps"):
                points = np.column_stack([series.x, series.y])
                chosen = np.linspace(0, len(points) - 1, min(len(points), _MOST)).round().astype(int)
                names = (chart.title, chart.x_label, chart.y_label, series.label, series.style)
                rows += [(*names, *point) for point in points[chosen]]
    write_csv(pd.DataFrame(rows, columns=[*_NAMES, "x", "y"]), folder / "curves.csv")


def read_curves(folder: Path) -> dict[tuple[str, str, str], pd.DataFrame]:
    """By title and axis labels, the first line of each chart, which is the one that the chart is about."""
    if not (folder / "curves.csv").exists():
        return {}
    table = pd.read_csv(folder / "curves.csv", converters=dict.fromkeys(_NAMES, str))
    return {key: rows[rows["series"] == rows["series"].iloc[0]] for key, rows in table.groupby(_NAMES[:3], sort=False)}
