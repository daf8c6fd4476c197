"""Callbacks for any LightningModule, which log their metrics through it."""

from uq_lightning.callbacks.calibration import Calibration
from uq_lightning.callbacks.certified import CertifiedAccuracy
from uq_lightning.callbacks.evaluate import Evaluate
from uq_lightning.callbacks.tta import TestTimeAugmentation

__all__ = ["Calibration", "CertifiedAccuracy", "Evaluate", "TestTimeAugmentation"]
