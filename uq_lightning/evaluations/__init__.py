"""What is measured on a model. The callbacks, `uq.evaluate` and the commands run the same Evaluations."""

from uq_lightning.evaluations.attacks import Attacks
from uq_lightning.evaluations.by_task import (
    Calibration,
    Density,
    Discrimination,
    Examples,
    Onsets,
    Referral,
    Samples,
    Screening,
    Sets,
    TaskEvaluations,
)
from uq_lightning.evaluations.certified import CertifiedAccuracy
from uq_lightning.evaluations.context import EvaluationContext
from uq_lightning.evaluations.familiarity import Familiarity
from uq_lightning.evaluations.section import Metric, ReportSection
from uq_lightning.evaluations.shift import PublishedShift, Shift
from uq_lightning.evaluations.timing import Timing
from uq_lightning.evaluations.unfamiliar import Unfamiliar

__all__ = [
    "Attacks",
    "Calibration",
    "CertifiedAccuracy",
    "Density",
    "Discrimination",
    "EvaluationContext",
    "Examples",
    "Familiarity",
    "Metric",
    "Onsets",
    "PublishedShift",
    "Referral",
    "ReportSection",
    "Samples",
    "Screening",
    "Sets",
    "Shift",
    "TaskEvaluations",
    "Timing",
    "Unfamiliar",
]
