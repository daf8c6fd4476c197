"""The verdict on each target that a model's rules were fitted for: met, missed, or not yet known."""

from collections.abc import Sequence

import numpy as np

from uq_lightning.core.errors import listing
from uq_lightning.evaluations.context import EvaluationContext
from uq_lightning.evaluations.section import Metric, ReportSection
from uq_lightning.metrics.verdict import MOST_GROWTH, meets_target, patients_to_settle
from uq_lightning.posthoc.step import Target

VERDICTS = {True: "met", False: "missed", None: "not yet known"}
_MOST_SENTENCES = 3


def verdict(context: EvaluationContext, sections: Sequence[ReportSection]) -> ReportSection:
    """The verdict on each target whose metric is in `sections`. Guarantees are by patient, so that form comes first."""
    metrics = {key: cell.metric for each in sections for key, cell in each.cells.items()}
    section, patients = ReportSection("Targets"), len(np.unique(context.images.groups))
    units = "patients" if context.predictions.has_patients else "images"
    outcomes: dict[str, list[str]] = {}
    for target in (target for step in context.model.posthoc for target in step.targets()):
        metric = metrics.get(f"{target.key}_by_patient", metrics.get(target.key))
        if metric is None or (metric.value is not None and metric.interval is None):
            continue
        met = meets_target(metric.interval, target.level, is_least=target.is_least) if metric.interval else None
        row = f"{target.title[0].upper()}{target.title[1:]}, {_aim(target)}"
        outcome = Metric(None if met is None else int(met), None, VERDICTS[met], "d")
        section.add(target.verdict_key, outcome, row, "Met", "Target")
        advice = ""
        if met is None:
            more = _still_to_grade(metric, target, patients)
            section.add(target.verdict_key.removesuffix("met") + "to_grade", more, row, "Patients to grade", "Target")
            advice = f" {more.reason[:1].upper()}{more.reason[1:]}."
            if more.value is not None:
                advice = f" At that rate, grading about {more} more such {units} would tell."
        measured = "undefined" if metric.value is None else f"{metric} (95% interval {metric.range})"
        section.verdicts.append(
            f"Target {VERDICTS[met]}: the {target.title} is {measured}, for {_aim(target)}.{advice}"
        )
        outcomes.setdefault(VERDICTS[met], []).append(target.title)
    if len(section.verdicts) > _MOST_SENTENCES:
        section.verdicts = [f"Targets {word}: {listing(titles, 20)}." for word, titles in outcomes.items()]
    if section.cells:
        section.notes.append(
            "A target is met or missed when the whole 95% interval lies on one side of it, and each is then wrong in "
            f"at most one study in forty. That holds for one look, at consecutive or randomly chosen {units}."
        )
    return section


def _aim(target: Target) -> str:
    return f"a target of at {'least' if target.is_least else 'most'} {100 * target.level:g}%"


def _still_to_grade(metric: Metric, target: Target, patients: int) -> Metric:
    if metric.value is None or metric.interval is None:
        return Metric(None, reason="no patient here counts towards it, so grade more")
    more = patients_to_settle(metric.value, metric.interval, target.level, patients)
    reason = f"it lies so near the target that grading {(MOST_GROWTH - 1) * patients:,} more patients would not tell"
    return Metric(more, reason=reason if more is None else "", format=",d")
