"""`curves.csv`: every line of a page's charts, with a row for each point."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from uq_lightning.core.errors import InputError
from uq_lightning.evaluations.section import Lines, ReportSection, Series
from uq_lightning.report.tables import write_csv

_OF_CHART = ["chart", "x_label", "y_label"]
_COLUMNS = [*_OF_CHART, "series", "style", "x", "y", "low", "high", "line", "section", "compared"]
_MOST_POINTS = 500  # of one line


def write_curves(sections: Iterable[ReportSection], folder: Path) -> None:
    rows = []
    for section in sections:
        for chart in (chart for chart in section.charts.values() if isinstance(chart, Lines)):
            for line, series in enumerate(chart.series):
                names = (chart.title, chart.x_label, chart.y_label, series.label, series.style)
                points = np.column_stack(np.broadcast_arrays(series.x, series.y, *(series.band or (np.nan, np.nan))))
                chosen = np.linspace(0, len(points) - 1, min(len(points), _MOST_POINTS)).round().astype(int)
                rows += [(*names, *point, line, section.title, chart.compared) for point in points[chosen].tolist()]
    write_csv(pd.DataFrame(rows, columns=_COLUMNS), folder / "curves.csv")


def read_curves(folder: Path) -> Iterator[tuple[str, Lines]]:
    """Each chart, without its caption and its bands, and the title of its section."""
    if not (path := folder / "curves.csv").exists():
        return
    try:
        table = pd.read_csv(path, dtype=str, keep_default_na=False)
        # Before 0.3, the file had only the columns up to `y`.
        table = table.assign(**{"line": table["series"], "section": "Curves", "compared": "overlaid"} | dict(table))
        table = table.assign(x=pd.to_numeric(table["x"]), y=pd.to_numeric(table["y"]))
    except (KeyError, ValueError) as error:
        raise InputError(f"{path} is damaged.") from error
    for (title, x_label, y_label), rows in table.groupby(_OF_CHART, sort=False):
        series = [
            Series(line["series"].iloc[0], line["x"].to_numpy(), line["y"].to_numpy(), line["style"].iloc[0])
            for _, line in rows.groupby("line", sort=False)
        ]
        yield rows["section"].iloc[0], Lines(title, "", x_label, y_label, series, rows["compared"].iloc[0])
