"""What is measured on a model. Validation callbacks and `uq-eval` run the same Evaluations."""

from uq_lightning.evaluations.attacks import Attacks
from uq_lightning.evaluations.calibration import Calibration
from uq_lightning.evaluations.certified import CertifiedAccuracy
from uq_lightning.evaluations.discrimination import Discrimination
from uq_lightning.evaluations.examples import Examples
from uq_lightning.evaluations.onsets import Onsets
from uq_lightning.evaluations.referral import Referral

__all__ = ["Attacks", "Calibration", "CertifiedAccuracy", "Discrimination", "Examples", "Onsets", "Referral"]
