"""Metrics and answers that suit any task."""

from collections.abc import Callable
from typing import Any

import numpy as np

from uq_lightning.core.metric_spec import MetricSpec
from uq_lightning.evaluations.findings import Findings, Gallery, Headline
from uq_lightning.evaluations.trial import Trial, mean

SHARED_METRICS = {
    "ece": MetricSpec("calibration error (ECE)", False),
    "aurc": MetricSpec("risk-coverage area", False),
    "referred": MetricSpec("images referred", None, main=False),
    "familiarity/flagged": MetricSpec("images flagged as unfamiliar", None, main=False),
}


def declared_metrics(trial: Trial, _: object) -> Findings:
    """Each of the task's metrics that is a mean over images, with its interval by patient."""
    record, found = trial.predictions, Findings("Accuracy")
    record.known_labels  # noqa: B018 - without labels, nothing here is defined
    for key, spec in record.task.metrics.items():
        if spec.per_image:
            metric = found.add(key, trial.estimate(mean, spec.per_image(record), format=".4g"), spec.heading)
            detail = {True: "Higher is better.", False: "Lower is better.", None: ""}[spec.higher_is_better]
            found.headlines.append(Headline(spec.heading, metric, detail))
    return found


def extremes(trial: Trial, examples: Any) -> Findings:
    """The most and least certain images, with their rows of `predictions.csv`."""
    record, found, count = trial.predictions, Findings("Images"), examples.count
    order = np.argsort(record.uncertainty, kind="stable")
    for title, chosen in {"Most certain": order[:count], "Least certain": order[::-1][:count]}.items():
        table = trial.model.table(record.select(chosen)).set_index("id").filter(regex="^(label|p_|pred|uncert)")
        texts = [
            [name, *(f"{key} {value:.3g}" for key, value in row.dropna().items())]
            for name, row in table.astype(float).iterrows()
        ]
        photographs = [trial.images.photograph(row) for row in chosen]
        found.galleries.append(Gallery(title, "By uncertainty.", trial.pixels(chosen), texts, photographs))
    return found


DEFAULT_ANSWERS: dict[str, Callable[[Trial, Any], Findings]] = {
    "discrimination": declared_metrics,
    "examples": extremes,
}
