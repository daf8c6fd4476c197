"""Metrics as torchmetrics classes, which gather their rows over batches and processes and compute once."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from uq_lightning.core.probabilities import margin_uncertainty
from uq_lightning.core.settings import Count, checked
from uq_lightning.metrics.arrays import as_columns, as_labels, as_probabilities
from uq_lightning.metrics.calibration import Binning, reliability
from uq_lightning.metrics.referral import area_under_risk_coverage


class _OverImages(Metric):
    """A metric that keeps a score for each image, and whether its predicted class is right.

    Under DDP it cannot know which images the sampler has repeated, and counts those twice. The callbacks do not.
    """

    is_differentiable = False
    higher_is_better = False
    full_state_update = False

    def __init__(self, score: str, **options: Any) -> None:
        super().__init__(**options)
        # Each metric's score has a name of its own: a MetricCollection merges metrics whose first states are equal.
        self.score = score
        self.add_state(score, [], "cat")
        self.add_state("correct", [], "cat")

    def _keep(self, scores: np.ndarray, rows: np.ndarray, labels: Tensor) -> None:
        correct = rows.argmax(1) == as_labels(labels, rows)
        dtype = torch.float32 if self.device.type == "mps" else torch.float64  # which has no double precision
        for name, values in ((self.score, scores), ("correct", correct)):
            getattr(self, name).append(torch.as_tensor(values, dtype=dtype, device=self.device))

    def _kept(self) -> list[np.ndarray]:
        return as_columns(**{name: dim_zero_cat(getattr(self, name)) for name in (self.score, "correct")})


class CalibrationError(_OverImages):
    """Top-label ECE, Σ (n_b / N) |accuracy_b − confidence_b| (Naeini et al. 2015), in bins of equal width or mass.

    A confidence of 1 is in the last bin, and logits are refused rather than guessed at.

    Example:
        ```python
        metric = uq.metrics.CalibrationError(bins=15)
        metric.update(torch.tensor([[0.95, 0.05], [0.0, 1.0]]), torch.tensor([0, 0]))
        assert round(metric.compute().item(), 3) == 0.475
        ```
    """

    @checked
    def __init__(self, bins: Count = 15, binning: Binning = "width", **options: Any) -> None:
        super().__init__("confidence", **options)
        self.bins, self.binning = bins, binning

    def update(self, probs: Tensor, labels: Tensor) -> None:
        """Add probabilities `[B, C]`, or `[B]` for class 1 of two, and their labels `[B]`."""
        rows = _rows(probs)
        self._keep(rows.max(1), rows, labels)

    def compute(self) -> Tensor:
        confidence, correct = self._kept()
        return torch.tensor(reliability(confidence, correct, self.bins, self.binning).error, device=self.device)


class RiskCoverageArea(_OverImages):
    """AURC, for selective prediction: the mean over k of the error among the k most confident images.

    Lower is better (Geifman et al. 2019). Images that tie count as the mean over their orders.

    Example:
        ```python
        metric = uq.metrics.RiskCoverageArea()
        metric.update(torch.tensor([[0.9, 0.1], [0.4, 0.6]]), torch.tensor([0, 0]))
        assert metric.compute() == (0 + 1 / 2) / 2
        ```
    """

    def __init__(self, **options: Any) -> None:
        super().__init__("uncertainty", **options)

    def update(self, probs: Tensor, labels: Tensor, uncertainty: Tensor | None = None) -> None:
        """Add probabilities and their labels. Images are ranked by `uncertainty` `[B]`, or else by 1 − (p₁ − p₂)."""
        rows = _rows(probs)
        scores = (
            margin_uncertainty(rows) if uncertainty is None else as_columns(uncertainty=uncertainty, labels=labels)[0]
        )
        self._keep(scores, rows, labels)

    def compute(self) -> Tensor:
        uncertainty, correct = self._kept()
        return torch.tensor(area_under_risk_coverage(uncertainty, 1 - correct), device=self.device)


def _rows(probs: Tensor) -> np.ndarray:
    if probs.shape[1:] in ((), (1,)):
        probs = torch.stack([1 - probs.flatten(), probs.flatten()], 1)
    return as_probabilities(probs)
