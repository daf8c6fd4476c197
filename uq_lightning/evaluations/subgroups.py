"""The main metrics for each value of a column, and their differences: by site, by sex, by age in bands."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from uq_lightning.core.errors import InputError, listing
from uq_lightning.evaluations.context import Evaluation, EvaluationContext, evaluate
from uq_lightning.evaluations.recording import need_images
from uq_lightning.evaluations.section import Metric, ReportSection
from uq_lightning.io.tables.names import bare, class_key, header_named, tidy
from uq_lightning.metrics.intervals import unpaired_difference_interval

MOST_GROUPS = 100
FEW_PATIENTS = 20
_MOST_UNBANDED = 12  # different numbers
_OF_CODES = r"(site|hospital|clinic|cent(re|er)|camera|device|scanner|grader|reader|fold|id|code|no|number)$"
_EMPTY = "(empty)"


def groups_of(columns: pd.DataFrame | None, name: str) -> dict[str, np.ndarray]:
    """The rows with each value of a column. Values that differ only in case or padding are one.

    Many different numbers are cut near their quartiles, or where `age:50:65` says. `age:each` leaves them apart.
    """
    header, cuts = header_named(columns, name) if ":" not in name or name in _headers(columns) else None, []
    if header is None:
        header, cuts = header_named(columns, name.split(":")[0]), name.split(":")[1:]
    if header is None or columns is None:
        present = listing(_headers(columns), 20) or "none"
        raise InputError(f"by={name}: the data has no such column. Besides images and labels, it has: {present}.")
    texts = columns[header].astype(str).map(tidy)
    numbers = pd.to_numeric(texts.str.replace(",", "."), errors="coerce").replace([np.inf, -np.inf], np.nan)
    is_measured = numbers.nunique() > _MOST_UNBANDED and not re.search(_OF_CODES, bare(header))
    if cuts != ["each"] and (cuts or (is_measured and texts[numbers.isna()].nunique() <= 3)):
        edges = _given_cuts(name, cuts, numbers) if cuts else _round_quartiles(numbers.dropna().to_numpy())
        return _bands(numbers.to_numpy(), edges) | _by_value(texts, numbers.isna().to_numpy(), name)
    return _by_value(texts, np.ones(len(texts), bool), name)


def _headers(columns: pd.DataFrame | None) -> list[str]:
    return [] if columns is None else [header for header in columns if not header.startswith(" ")]


def _by_value(texts: pd.Series, among: np.ndarray, name: str) -> dict[str, np.ndarray]:
    keys = texts.map(class_key)
    if (count := keys[among].nunique()) > MOST_GROUPS:
        raise InputError(
            f"by={name} would make {count:,} groups, and {MOST_GROUPS} is the most. Numbers are banded by cuts, as in "
            "by=[age:50:65]."
        )
    order = sorted(keys[among].unique(), key=lambda key: (not key.isdecimal(), key.zfill(20 * key.isdecimal())))
    return {texts[keys == key].iloc[0] or _EMPTY: np.flatnonzero(keys == key) for key in order}


def _given_cuts(name: str, cuts: list[str], numbers: pd.Series) -> np.ndarray:
    edges = pd.to_numeric(pd.Series(cuts), errors="coerce").to_numpy(float)
    if not (np.isfinite(edges).all() and (np.diff(edges) > 0).all() and numbers.notna().any()):
        raise InputError(f"by={name}: bands need a column of numbers, and rising cuts, as in by=[age:50:65].")
    return edges


def _round_quartiles(numbers: np.ndarray) -> np.ndarray:
    quartiles = np.quantile(numbers, [0.25, 0.5, 0.75])
    reach = np.ptp(quartiles) or np.ptp(numbers)
    power = 10 ** np.floor(np.log10(reach / 2))
    step = power * max(each for each in (1, 2, 5) if each * power <= reach / 2 * (1 + 1e-9))
    return np.unique([float(f"{each:.10g}") for each in (quartiles / step).round() * step])


def _bands(numbers: np.ndarray, edges: np.ndarray) -> dict[str, np.ndarray]:
    """The rows in each band between the `edges`, by the band's name. A band includes its lower end."""
    names = [f"under {edges[0]:g}", *(f"{low:g} to under {high:g}" for low, high in pairwise(edges))]
    members = np.where(np.isnan(numbers), -1, np.digitize(numbers, edges))
    bands = {name: np.flatnonzero(members == band) for band, name in enumerate([*names, f"{edges[-1]:g} or more"])}
    return {name: rows for name, rows in bands.items() if len(rows)}


def main_metrics(context: EvaluationContext, evaluations: Sequence[Evaluation]) -> dict[str, tuple[str, Metric]]:
    """The title and value of each main metric, by key. Evaluations that need the images are skipped."""
    deferred = replace(context, known=context.predictions, defers=True)
    metrics = {}
    for evaluation in evaluations:
        if not need_images([evaluation]):
            for key, title, metric in evaluate(evaluation, deferred).main_metrics():
                metrics[key] = title, metric.with_interval()
    return metrics


def subgroups(context: EvaluationContext, evaluations: Sequence[Evaluation], name: str) -> ReportSection:
    """The main metrics for each value of the column `name`, and their differences from the largest group's.

    Keys are `by/<column>=<value>/<key>` and `by/<column>=<value>/<key>_difference`.
    """
    groups = {value: context.select(rows) for value, rows in groups_of(context.images.columns, name).items()}
    name = name if name in _headers(context.images.columns) else name.split(":")[0]
    section = ReportSection(f"By {name}")
    patients = {value: np.unique(group.images.groups) for value, group in groups.items()}
    metrics = {value: main_metrics(group, evaluations) for value, group in groups.items()}
    for value, group in groups.items():
        prefix = f"by/{name}={value}/"
        section.add(f"{prefix}images", Metric(len(group.images), format=",d"), "Images", value, name)
        section.add(f"{prefix}patients", Metric(len(patients[value]), format=",d"), "Patients", value, name)
        for key, (title, metric) in metrics[value].items():
            section.add(prefix + key, metric, title, value, name)
    largest = max(groups, key=lambda value: (value != _EMPTY, len(patients[value])))
    others = [value for value in groups if value != largest]
    for value in others:
        for key, (title, metric) in metrics[value].items():
            if difference := _difference(metric, metrics[largest].get(key, ("", Metric(None)))[1]):
                section.add(f"by/{name}={value}/{key}_difference", difference, title, value, f"Less {largest}")
    section.notes.append(
        "Every group is judged by the same rules and thresholds. A metric by patient is of the patients who have an "
        "image in the group, each decided on all their images. Among many groups, some will differ by chance."
    )
    if sharing := [value for value in others if np.isin(patients[value], patients[largest]).any()]:
        section.notes.append(
            f"{listing(sharing)} and {largest} share patients. The intervals of their differences take them for "
            "other people, and so are mostly too wide."
        )
    if small := [value for value in groups if len(patients[value]) < FEW_PATIENTS]:
        section.notes.append(f"These have fewer than {FEW_PATIENTS} patients, and say little: {listing(small)}.")
    return section


def _difference(metric: Metric, baseline: Metric) -> Metric | None:
    if metric.value is None or baseline.value is None or not (metric.interval and baseline.interval):
        return None
    interval = unpaired_difference_interval(metric.value, metric.interval, baseline.value, baseline.interval)
    return Metric(metric.value - baseline.value, interval, format="+" + metric.format.lstrip("+"))
