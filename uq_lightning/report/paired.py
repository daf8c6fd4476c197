"""Differences between groups of runs on the same patients, which tell far more than two separate intervals do."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from uq_lightning.core.errors import InputError, UndefinedError, listing
from uq_lightning.evaluations.section import Lines, Metric, ReportSection, Series
from uq_lightning.metrics.influence import Linearised
from uq_lightning.metrics.intervals import difference_interval
from uq_lightning.report.runs import Run

_MEANING = (
    "Each is one group's mean over its runs less the other's, with a 95% interval by {unit}. It covers the choice of "
    "test {unit}s, not of training run. Where models are equally good, one interval in twenty still leaves out 0."
)


@dataclass(frozen=True)
class _Estimate:
    """One metric of one run or group.

    Attributes:
        truth: The ground truth, by image or patient. Two estimates are paired where it is equal.
        patients: Each row's, where the folder names them.
        measured: The metric, or why it is undefined.
    """

    truth: pd.Series
    patients: np.ndarray | None
    measured: Linearised | str


class Difference(NamedTuple):
    """A group's metric less a baseline group's. `patients` is None where neither names them."""

    group: str
    baseline: str
    key: str
    metric: Metric
    patients: int | None


@dataclass(frozen=True)
class Paired:
    """Each group's differences from the first group that was tested alike, and the groups that have no such partner."""

    differences: list[Difference]
    alone: list[str]

    @classmethod
    def of(cls, groups: Mapping[str, Sequence[Run]]) -> Self:
        """Pair these groups. The runs within one group must share their test images, labels and classes."""
        if len(groups) < 2:
            return cls([], [])
        baselines: dict[str, list[tuple[str, _Estimate]]] = {}
        differences = []
        for name, runs in groups.items():
            for key, estimate in _mean_estimates(runs).items():
                earlier = baselines.setdefault(key, [])
                if first := next((each for each in earlier if each[1].truth.equals(estimate.truth)), None):
                    differences.append(Difference(name, first[0], key, *_difference(estimate, first[1])))
                else:
                    earlier.append((name, estimate))
        partnered = {name for each in differences for name in (each.group, each.baseline)}
        return cls(differences, [name for name in groups if name not in partnered])

    def table(self) -> pd.DataFrame:
        rows = [
            (group, baseline, key, metric.value, *(metric.interval or (None, None)), patients)
            for group, baseline, key, metric, patients in self.differences
        ]
        table = pd.DataFrame(rows, columns=["group", "baseline", "figure", "difference", "low", "high", "patients"])
        return table.astype({"difference": float, "low": float, "high": float, "patients": "Int64"})

    def section(self, names: Sequence[str] = (), speaks_of_patients: bool = True) -> ReportSection:
        """`names` are all groups', in the order of their colours."""
        unit = "patient" if speaks_of_patients else "image"
        section = ReportSection("Paired differences", notes=[_MEANING.format(unit=unit)] if self.differences else [])
        for group, baseline, key, metric, _ in self.differences:
            section.add(f"{group}/{key}", metric, key, group, f"Less {baseline}")
        section.charts = dict(self._by_radius(names))
        unnamed = dict.fromkeys(each.group for each in self.differences if each.patients is None)
        if unnamed and speaks_of_patients:
            section.notes.append(
                f"No patients are named for {listing(unnamed, 20)}, so each image is taken for a patient. If patients "
                "have several images, those intervals are too narrow. Folders of earlier releases never name them; "
                "uq-eval checkpoint=RUN writes one that does."
            )
        if self.alone:
            section.notes.append(
                f"Not paired, as no other group has the same test images and labels: {listing(self.alone, 20)}."
            )
        return section

    def _by_radius(self, names: Sequence[str]) -> Iterator[tuple[str, Lines]]:
        table = self.table().dropna(subset=["difference"])
        table["radius"] = table["figure"].str.extract(r"^test/certified_accuracy@(.+)", expand=False).astype(float)
        for baseline, rows in table.dropna(subset=["radius"]).sort_values("radius").groupby("baseline"):
            curves = [Series("", (0, rows["radius"].max()), (0, 0), "guide")]
            for colour, name in enumerate(names):
                if len(own := rows[rows["group"] == name]):
                    x, y, low, high = own[["radius", "difference", "low", "high"]].to_numpy().T
                    curves.append(Series(name, x, y, "marked", colour, (low, high)))
            title, caption = f"Certified accuracy less that of {baseline}", "Bands are 95% intervals."
            yield title, Lines(title, caption, "Radius", "Difference in certified accuracy", curves)


def _estimates(run: Run) -> dict[str, _Estimate]:
    """The metrics that can be computed again from a run's files, by their keys in `metrics.json`."""
    estimates = {}
    try:
        for key, truth, measure in run.saved_metrics():
            patients = truth.index if truth.index.name == "patient" else run.predictions.get("patient")
            if patients is not None and len(patients) > len(truth):
                patients = patients[truth.index]
            estimates[f"test/{key}"] = _Estimate(
                truth, None if patients is None else patients.to_numpy(), _attempt(measure)
            )
    except (InputError, ValueError) as error:
        raise InputError(f"The predictions in {run.folder} are damaged: {error}") from error
    return estimates


def _attempt(measure: Callable[[], Linearised]) -> Linearised | str:
    try:
        return measure()
    except UndefinedError as error:
        return str(error)


def _mean_estimates(runs: Sequence[Run]) -> dict[str, _Estimate]:
    """The mean over runs of each metric that all of them have. One that is undefined in any run is undefined."""
    each_run, means = [_estimates(run) for run in runs], {}
    for key, first in each_run[0].items():
        estimates = [own[key] for own in each_run if key in own and own[key].truth.equals(first.truth)]
        if len(estimates) == len(runs):
            defined = [estimate.measured for estimate in estimates if isinstance(estimate.measured, Linearised)]
            reasons = [estimate.measured for estimate in estimates if isinstance(estimate.measured, str)]
            measured = reasons[0] if reasons else Linearised.mean(defined)
            means[key] = replace(first, patients=_patients(estimates), measured=measured)
    return means


def _difference(estimate: _Estimate, baseline: _Estimate) -> tuple[Metric, int | None]:
    patients = _patients([estimate, baseline])
    count = None if patients is None else int(patients.max()) + 1
    if isinstance(estimate.measured, str):
        return Metric(None, reason=estimate.measured), count
    if isinstance(baseline.measured, str):
        return Metric(None, reason=baseline.measured), count
    difference = estimate.measured - baseline.measured
    interval = difference_interval(difference, np.arange(len(estimate.truth)) if patients is None else patients)
    return Metric(difference.value, interval, format="+.4f"), count


def _patients(estimates: Sequence[_Estimate]) -> np.ndarray | None:
    """Each row's patient, numbered from 0. Images are one patient's if any of the runs says so."""
    named = [pd.factorize(estimate.patients)[0] for estimate in estimates if estimate.patients is not None]
    if not named:
        return None
    count = len(named[0])
    firsts = np.concatenate([np.unique(each, return_index=True)[1][each] for each in named])
    links = coo_array((np.ones(len(firsts)), (np.tile(np.arange(count), len(named)), firsts)), (count, count))
    return connected_components(links, directed=False)[1]
