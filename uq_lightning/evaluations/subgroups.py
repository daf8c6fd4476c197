"""The main metrics for each value of a column: by site, by sex, by image quality."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from uq_lightning.core.errors import InputError, listing
from uq_lightning.evaluations.findings import Findings, Metric
from uq_lightning.evaluations.recording import need_images
from uq_lightning.evaluations.trial import Deferring, Evaluation, Trial, evaluate
from uq_lightning.io.tables.names import class_key, header_named, tidy

MOST_GROUPS = 100
FEW_PATIENTS = 20


def groups_of(columns: pd.DataFrame | None, name: str) -> dict[str, np.ndarray]:
    """The rows with each value of a column. Values that differ only in case or padding are one."""
    header = header_named(columns, name)
    if header is None or columns is None:
        present = listing([] if columns is None else columns, 20) or "none"
        raise InputError(f"by={name}: the data has no such column. Besides images and labels, it has: {present}.")
    texts = columns[header].astype(str).map(tidy)
    keys = texts.map(class_key)
    if keys.nunique() > MOST_GROUPS:
        raise InputError(
            f"by={name} would make {keys.nunique():,} groups, and {MOST_GROUPS} is the most. Band its values."
        )
    order = sorted(keys.unique(), key=lambda key: (not key.isdecimal(), key.zfill(20) if key.isdecimal() else key))
    return {texts[keys == key].iloc[0] or "(empty)": np.flatnonzero(keys == key) for key in order}


def main_metrics(trial: Trial, evaluations: Sequence[Evaluation]) -> dict[str, tuple[str, Metric]]:
    """By key, the title and value of each main metric that needs only the record."""
    deferred = Deferring.of(trial)
    metrics = {}
    for evaluation in evaluations:
        if not need_images([evaluation]):
            for key, title, metric in evaluate(evaluation, deferred).main_metrics():
                metrics[key] = title, deferred.completed(metric)
    return metrics


def subgroups(trial: Trial, evaluations: Sequence[Evaluation], name: str) -> Findings:
    """Keys are `by/<column>=<value>/<key>`."""
    found = Findings(f"By {name}")
    small = []
    for value, rows in groups_of(trial.images.columns, name).items():
        group, prefix = trial.select(rows), f"by/{name}={value}/"
        patients = len(np.unique(group.images.groups))
        found.add(f"{prefix}images", Metric(len(rows), format=",d"), "Images", value, name)
        found.add(f"{prefix}patients", Metric(patients, format=",d"), "Patients", value, name)
        for key, (title, metric) in main_metrics(group, evaluations).items():
            found.add(prefix + key, metric, title, value, name)
        if patients < FEW_PATIENTS:
            small.append(value)
    found.notes.append(
        "Every group is judged by the same rules and thresholds. A metric by patient is of the patients who have an "
        "image in the group, each decided on all their images. Among many groups, some will differ by chance."
    )
    if small:
        found.notes.append(f"These have fewer than {FEW_PATIENTS} patients, and say little: {listing(small)}.")
    return found
