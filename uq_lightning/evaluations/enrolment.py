"""The flow of patients from enrolled to analysed, as STARD and TRIPOD ask for it."""

from collections.abc import Sequence
from itertools import pairwise

from uq_lightning.data.catalogue import Stage
from uq_lightning.evaluations.section import Metric, ReportSection


def patient_flow(stages: Sequence[Stage]) -> ReportSection:
    """Counts of images and patients at each of the data's `stages`, from everyone enrolled to those analysed."""
    section = ReportSection("Flow of patients")

    def add(key: str, row: str, images: int, patients: int | None) -> None:
        section.add(f"flow/{key}/images", Metric(images, format=",d"), row, "Images")
        unknown = "the rows that were left out name no patients" if patients is None else ""
        section.add(f"flow/{key}/patients", Metric(patients, reason=unknown, format=",d"), row, "Patients")

    add("enrolled", "Enrolled", stages[0].images, stages[0].patients)
    for before, after in pairwise(stages):
        if before.images > after.images:
            lost = None if before.patients is None or after.patients is None else before.patients - after.patients
            add(after.key, f"Left out: {after.cause}", before.images - after.images, lost)
    add("analysed", "Analysed", stages[-1].images, stages[-1].patients)
    section.notes.append(
        "A patient is left out when none of their images is left, and otherwise is decided on the rest. Patients who "
        "could not be graded are seldom like the others, so the more there are, the less the metrics say of everyone."
    )
    return section
