"""Several targets, each as a regression of its own."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from uq_lightning.core.record import Record
from uq_lightning.evaluations.context import EvaluationContext
from uq_lightning.evaluations.section import Headline, ReportSection
from uq_lightning.metrics.patients import counts_differ, patient_weights

Answer = Callable[[EvaluationContext, Any], ReportSection]
_OF_EACH = ("prediction", "noise", "spread", "one_pass", "intervals")


def targets_of(record: Record) -> Iterator[tuple[str, Record]]:
    """Each one's name and record. A single target has no name."""
    task: Any = record.task
    if not task.names:
        yield "", record
    for number, name in enumerate(task.names):
        own = {column: record.values[column][:, number] for column in _OF_EACH if column in record.values}
        labels = None if record.labels is None else record.labels[:, number]
        yield name, replace(record, task=replace(task, names=()), labels=labels).updated(**own)


def for_each_target(answer: Answer) -> Answer:
    """Its keys begin with the target's name. Their units differ, so no metric is averaged over them."""

    def answered(context: EvaluationContext, settings: Any) -> ReportSection:
        found = ReportSection("")
        for name, record in targets_of(context.predictions):
            own = answer(replace(context, known=record), settings)
            if not name:
                return own
            found.title = own.title
            for key, cell in own.cells.items():
                if key == "referred":  # of the image as a whole
                    found.cells[key] = cell._replace(table="All targets")
                else:
                    found.add(
                        f"{name}/{key}",
                        cell.metric,
                        cell.row,
                        name if cell.column == "Value" else f"{name}, {cell.column.lower()}",
                    )
            found.headlines += [
                each._replace(title=f"{each.title}, {name}") for each in own.headlines[: "mae" in own.cells]
            ]
            found.charts |= {
                f"{key}_{name}": replace(chart, title=f"{chart.title}: {name}") for key, chart in own.charts.items()
            }
            found.warnings += [f"{name}: {warning}" for warning in own.warnings]
            found.main += [f"{name}/{key}" for key in own.main]
        return found

    return answered


def with_joint_coverage(answer: Answer) -> Answer:
    """For several targets, `interval_coverage` is how often all of an image's intervals hold."""

    def answered(context: EvaluationContext, settings: Any) -> ReportSection:
        found, record = answer(context, settings), context.predictions
        if record.intervals is None or record.intervals.ndim == 2:
            return found
        lower, upper = np.moveaxis(record.intervals, 2, 0)
        covered, title = ((lower <= record.labels) & (record.labels <= upper)).all(1), "Images whose intervals all hold"
        coverage = found.add("interval_coverage", context.proportion(covered), title, table="All targets")
        if counts_differ(record.groups):
            promised = context.proportion(covered, weights=patient_weights(record.groups))
            found.add("interval_coverage_by_patient", promised, title, "By patient", "All targets")
        found.headlines.append(
            Headline(title, coverage, "They are set to hold together, so each alone holds more often.")
        )
        return found

    return answered
