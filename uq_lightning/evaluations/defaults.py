"""Answers that suit any task, for one that has none of its own."""

from collections.abc import Callable
from typing import Any

import numpy as np

from uq_lightning.evaluations.findings import Findings, Gallery, Headline
from uq_lightning.evaluations.trial import Trial, mean


def declared_metrics(trial: Trial, _: object) -> Findings:
    """Each of the task's metrics that is a mean over images, with its interval by patient."""
    record, found = trial.predictions, Findings("Accuracy")
    record.known_labels  # noqa: B018 - without labels, nothing here is defined
    for key, spec in record.task.metrics.items():
        if spec.per_image:
            title = spec.title[0].upper() + spec.title[1:]
            metric = found.add(key, trial.estimate(mean, spec.per_image(record), format=".4g"), title)
            detail = {True: "Higher is better.", False: "Lower is better.", None: ""}[spec.higher_is_better]
            found.headlines.append(Headline(title, metric, detail))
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
