"""Logging how well a classifier's confidence matches its accuracy."""

from typing import Any

from uq_lightning import evaluations
from uq_lightning.callbacks.evaluate import Evaluate
from uq_lightning.metrics.calibration import Binning


class Calibration(Evaluate):
    """Logs `val/ece`, `val/ece_floor`, `val/nll`, `val/brier`, `val/overconfidence` and the reliability diagram.

    ECE is Σ (n_b / N) |accuracy_b − confidence_b| over bins of the top probability (Guo et al. 2017). For grades with
    `onsets` it also logs their AUCs. It costs no pass of its own where the module's step calls the network. `options`
    are those of `Evaluate`.

    Example:
        ```python
        best = lightning.pytorch.callbacks.ModelCheckpoint(monitor="val/ece")
        trainer = lightning.Trainer(callbacks=[uq.callbacks.Calibration(), best])
        ```
    """

    def __init__(self, bins: int = 15, binning: Binning = "width", **options: Any) -> None:
        super().__init__([evaluations.Calibration(bins=bins, binning=binning), evaluations.Onsets()], **options)
