"""Callbacks for any LightningModule, which log their metrics through it."""

from uq_lightning.callbacks.evaluate import Evaluate
from uq_lightning.callbacks.named import Calibration, CertifiedAccuracy, TestTimeAugmentation

__all__ = ["Calibration", "CertifiedAccuracy", "Evaluate", "TestTimeAugmentation"]
