"""The results of an Evaluation, as plain data that files, the report and the loggers each render."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike


@dataclass(frozen=True)
class Metric:
    """A value with its 95% interval if it has one, or no value and the reason.

    Attributes:
        deferred: Computes the metric with its interval, where the context has put the resampling off.
    """

    value: float | None
    interval: tuple[float, float] | None = None
    reason: str = ""
    format: str = ".3f"
    deferred: Callable[[], "Metric"] | None = field(default=None, repr=False, compare=False, kw_only=True)

    def with_interval(self) -> "Metric":
        return self.deferred() if self.deferred else self

    def __str__(self) -> str:
        return "undefined" if self.value is None else format(self.value, self.format)

    @property
    def range(self) -> str:
        return " to ".join(format(end, self.format) for end in self.interval or ())

    @property
    def in_full(self) -> str:
        return f"{self} ({self.range})" if self.interval else str(self)


class Cell(NamedTuple):
    """A metric, with the row, column and table in which the report shows it."""

    metric: Metric
    row: str
    column: str
    table: str


class Headline(NamedTuple):
    """One of the few metrics that open the report and are printed."""

    title: str
    metric: Metric
    detail: str


@dataclass(frozen=True)
class Series:
    """A line. Series with one `colour` number share a colour; a `guide` is a grey reference.

    `marked` is a line through few points. For `boxes`, the `y` of each distinct `x` are drawn as their quartiles, with
    whiskers to the extremes.
    """

    label: str
    x: ArrayLike
    y: ArrayLike
    style: Literal["solid", "dashed", "marked", "points", "dots", "steps", "guide", "boxes"] = "solid"
    colour: int | None = None
    band: tuple[ArrayLike, ArrayLike] | None = None


@dataclass(frozen=True)
class Lines:
    """A chart, which is about its first series that is no guide. Dashed ones and guides are that one's baselines.

    Attributes:
        compared: How a comparison of runs draws it: those first series in one chart, a panel for each run, or not.
    """

    title: str
    caption: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    compared: Literal["overlaid", "panels", "never"] = "overlaid"
    y_limits: tuple[float, float] | None = None


@dataclass(frozen=True)
class Matrix:
    title: str
    caption: str
    x_label: str
    y_label: str
    names: Sequence[str]
    counts: np.ndarray


@dataclass(frozen=True)
class Field:
    """A heat map of `values[y, x]` over the square from −reach to reach."""

    title: str
    caption: str
    x_label: str
    y_label: str
    values: np.ndarray
    reach: float


@dataclass(frozen=True)
class Gallery:
    """Images `[N, channels, H, W]` in [0, 1], each with its lines of text. They may show patients.

    Attributes:
        photographs: Each image before its preprocessing, where that is known.
        maps: `[N, H, W]` in [0, 1], the regions that drove each image's score.
    """

    title: str
    caption: str
    images: np.ndarray
    texts: Sequence[Sequence[str]]
    photographs: Sequence[np.ndarray | None] = ()
    maps: np.ndarray | None = None


class Picture(NamedTuple):
    """A PNG file's content, under a title."""

    title: str
    caption: str
    png: bytes


class Counts(NamedTuple):
    """A small table of counts, for the top of the report."""

    unit: str
    rows: Sequence[str]
    columns: Sequence[str]
    counts: Sequence[Sequence[int]]


Chart = Lines | Matrix | Field


@dataclass
class ReportSection:
    """One section of the report. Keys are those of `metrics.json`, less the split; `scores` go to `scores.csv`.

    Attributes:
        verdicts: Whether the model has met its targets. They come before everything else.
        in_short: Plain sentences that open the report, with `counts` below them.
        main: The keys that are given for each subgroup and fold, besides those of the headlines.
    """

    title: str
    cells: dict[str, Cell] = field(default_factory=dict)
    headlines: list[Headline] = field(default_factory=list)
    charts: dict[str, Chart] = field(default_factory=dict)
    galleries: list[Gallery] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    scores: dict[str, dict[str, object]] = field(default_factory=dict)
    in_short: list[str] = field(default_factory=list)
    counts: Counts | None = None
    main: list[str] = field(default_factory=list)
    verdicts: list[str] = field(default_factory=list)
    pictures: list[Picture] = field(default_factory=list)

    def add(self, key: str, metric: Metric, row: str, column: str = "Value", table: str = "") -> Metric:
        self.cells[key] = Cell(metric, row, column, table)
        return metric

    def __getitem__(self, key: str) -> Metric:
        return self.cells[key].metric

    def main_metrics(self) -> list[tuple[str, str, Metric]]:
        """The key, title and value of each headline, and of each of `main`."""
        titles = {id(headline.metric): headline.title for headline in self.headlines}
        metrics = []
        for key, (metric, row, column, _) in self.cells.items():
            if id(metric) in titles or key in self.main:
                title = row if column in ("Value", "One pass") else f"{row}, {column[0].lower()}{column[1:]}"
                metrics.append((key, titles.get(id(metric), title), metric))
        return metrics

    def flat(self, prefix: str) -> dict[str, float | None]:
        """The entries of `metrics.json`: each value under `prefix` and its key, and its interval as `_low`, `_high`."""
        values: dict[str, float | None] = {}
        for key, (metric, *_) in self.cells.items():
            values[prefix + key] = metric.value
            if metric.interval:
                values[f"{prefix}{key}_low"], values[f"{prefix}{key}_high"] = metric.interval
        return values
