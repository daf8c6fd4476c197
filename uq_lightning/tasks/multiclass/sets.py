"""Coverage and size of conformal prediction sets."""

import numpy as np

from uq_lightning.evaluations.by_task import Sets
from uq_lightning.evaluations.context import EvaluationContext, mean
from uq_lightning.evaluations.section import Headline, ReportSection
from uq_lightning.metrics.patients import counts_differ, patient_weights


def sets(context: EvaluationContext, settings: Sets) -> ReportSection:
    record = context.predictions
    found, names = ReportSection("Prediction sets"), context.model.classes.names
    if record.sets is None:
        return found
    labels, sizes = record.known_labels, record.sets.sum(1)
    covered = record.sets[np.arange(len(labels)), labels]
    coverage = found.add("set_coverage", context.proportion(covered), context.title("set_coverage"))
    size = found.add("set_size", context.estimate(mean, sizes, format=".2f"), context.title("set_size"))
    found.add("set_single", context.proportion(sizes == 1), "Sets of one class")
    found.add("set_empty", context.proportion(sizes == 0), "Empty sets")
    detail = f"A set holds {size} of the {len(names)} classes on average."
    groups = context.images.groups
    if counts_differ(groups):
        weights = patient_weights(groups)
        promised = context.proportion(covered, weights=weights)
        found.add("set_coverage_by_patient", promised, context.title("set_coverage"), "By patient")
        typical = context.estimate(_weighted_mean, sizes, weights, format=".2f")
        found.add("set_size_by_patient", typical, context.title("set_size"), "By patient")
        detail += f" By patient, which is what the sets promise, {promised.in_full} hold the label."
    found.headlines.append(Headline(context.title("set_coverage"), coverage, detail))
    shown = names if len(names) <= settings.max_classes else ()
    classes_by_patient = any(counts_differ(groups[labels == position]) for position in range(len(shown)))
    # As `per_class` fits them: a patient counts once for each label that they have.
    weights = patient_weights(groups * len(names) + labels)
    for position, name in enumerate(shown):
        among = labels == position
        row, typical = (
            f"{name} (n = {among.sum()})",
            context.estimate(mean, sizes[among], format=".2f", interval=False),
        )
        found.add(f"class_{name}/set_coverage", context.proportion(covered, among), row, "Coverage", "Class")
        if classes_by_patient:
            promised = context.proportion(covered, among, weights)
            found.add(f"class_{name}/set_coverage_by_patient", promised, row, "Coverage by patient", "Class")
        found.add(f"class_{name}/set_size", typical, row, context.title("set_size"), "Class")
    if counts_differ(groups) or classes_by_patient:
        found.notes.append(
            "Patients have different numbers of images. The sets promise their coverage by patient: for one random "
            "image of a random patient. The other metrics count every image alike."
        )
    return found


def _weighted_mean(values: np.ndarray, weights: np.ndarray) -> float:
    return float(np.average(values, weights=weights))
