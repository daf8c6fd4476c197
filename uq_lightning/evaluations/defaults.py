"""Metrics and evaluations that suit any task."""

from typing import Any

import numpy as np

from uq_lightning.core.metric_spec import MetricSpec
from uq_lightning.evaluations.context import EvaluationContext, mean
from uq_lightning.evaluations.section import Gallery, Headline, ReportSection

SHARED_METRICS = {
    "ece": MetricSpec("calibration error (ECE)", False),
    "aurc": MetricSpec("risk-coverage area", False),
    "referred": MetricSpec("images referred", None, main=False),
    "familiarity/flagged": MetricSpec("images flagged as unfamiliar", None, main=False),
}


def declared_metrics(context: EvaluationContext, _: object) -> ReportSection:
    """Each of the task's metrics that is a mean over images, with its interval by patient."""
    record, found = context.predictions, ReportSection("Accuracy")
    record.known_labels  # noqa: B018 - without labels, nothing here is defined
    for key, spec in record.task.metrics.items():
        if spec.per_image:
            metric = found.add(key, context.estimate(mean, spec.per_image(record), format=".4g"), spec.heading)
            detail = {True: "Higher is better.", False: "Lower is better.", None: ""}[spec.higher_is_better]
            found.headlines.append(Headline(spec.heading, metric, detail))
    return found


def extremes(context: EvaluationContext, examples: Any) -> ReportSection:
    """The most and least certain images, with their rows of `predictions.csv`."""
    record, found, count = context.predictions, ReportSection("Images"), examples.count
    order = np.argsort(record.uncertainty, kind="stable")
    for title, chosen in {"Most certain": order[:count], "Least certain": order[::-1][:count]}.items():
        table = context.model.table(record.select(chosen)).set_index("id").filter(regex="^(label|p_|pred|uncert)")
        texts = [
            [name, *(f"{key} {value:.3g}" for key, value in row.dropna().items())]
            for name, row in table.astype(float).iterrows()
        ]
        photographs = [context.images.photograph(row) for row in chosen]
        found.galleries.append(Gallery(title, "By uncertainty.", context.pixels(chosen), texts, photographs))
    return found
