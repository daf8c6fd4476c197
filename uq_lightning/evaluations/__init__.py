"""What is measured on a model. The callbacks, `uq.evaluate` and the commands run the same Evaluations."""

from uq_lightning.evaluations.attacks import Attacks
from uq_lightning.evaluations.certified import CertifiedAccuracy
from uq_lightning.evaluations.density import Density, Samples
from uq_lightning.evaluations.familiarity import Familiarity
from uq_lightning.evaluations.findings import Findings, Metric
from uq_lightning.evaluations.questions import Calibration, Discrimination, Examples, Onsets, Referral, Screening, Sets
from uq_lightning.evaluations.shift import PublishedShift, Shift
from uq_lightning.evaluations.trial import Trial
from uq_lightning.evaluations.unfamiliar import Unfamiliar

__all__ = [
    "Attacks",
    "Calibration",
    "CertifiedAccuracy",
    "Density",
    "Discrimination",
    "Examples",
    "Familiarity",
    "Findings",
    "Metric",
    "Onsets",
    "PublishedShift",
    "Referral",
    "Samples",
    "Screening",
    "Sets",
    "Shift",
    "Trial",
    "Unfamiliar",
]
