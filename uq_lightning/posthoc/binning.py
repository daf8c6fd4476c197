"""Calibration by a table from the top probability to the accuracy that goes with it (Zadrozny and Elkan 2001)."""

from typing import Self

import numpy as np
import torch
from torch import Tensor

from uq_lightning.core.probabilities import log_probabilities, probabilities
from uq_lightning.core.settings import Count, checked, storable
from uq_lightning.metrics.arrays import Array, as_labels, as_logits, to_device_of
from uq_lightning.posthoc.step import Step, once_fitted

_LEAD = 1e-3  # the predicted class stays this far ahead, in proportion, so that rounding cannot make a tie


@storable
class Binning(Step):
    """Histogram binning: the confidence becomes the accuracy of its bin (Zadrozny and Elkan 2001).

    The bins hold equal numbers of the images fitted on. The order of the classes stays as it is.

    Example:
        ```python
        logits, labels = torch.randn(200, 3), torch.randint(3, (200,))
        confidence = uq.posthoc.Binning(bins=5).fit(logits, labels).apply(logits)  # [200]
        ```
    """

    split = "val"
    writes = "confidence"

    @checked
    def __init__(self, bins: Count = 15, edges: tuple[float, ...] = (), accuracies: tuple[float, ...] = ()) -> None:
        self.bins, self.edges, self.accuracies = bins, edges, accuracies

    def fit(self, log_probs: Array, labels: Array) -> Self:
        """Fit on log-probabilities or logits `[N, C]`."""
        self._tabulate(*confidence_and_correctness(log_probs, labels), self.bins)
        return self

    def _look_up(self, top: np.ndarray) -> np.ndarray:
        return np.array(self.accuracies)[self._bins(top)]

    def explain(self) -> str:
        return f"Confidence is the validation split's accuracy in each of {len(self.accuracies)} bins."

    def apply(self, log_probs: Array) -> Tensor:
        """The calibrated confidence `[N]` of `log_probs` `[N, C]`. It is never below chance, 1 / C."""
        return to_device_of(self._confidence(log_probs), log_probs)

    def _confidence(self, log_probs: Array) -> np.ndarray:
        once_fitted(self, self.accuracies or None)
        probs = probabilities(as_logits(log_probs))
        chance = 1 / (1 + (probs.shape[1] - 1) * (1 - 2 * _LEAD))
        return self._look_up(probs.max(1)).clip(min=chance)

    def calibrated(self, log_probs: Tensor) -> Tensor:
        rows = with_confidence(as_logits(log_probs), self._confidence(log_probs))
        return torch.from_numpy(rows).to(log_probs)

    def _bins(self, top: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.edges, top)

    def _tabulate(self, top: np.ndarray, correct: np.ndarray, bins: int) -> None:
        edges = np.unique(np.quantile(top, np.arange(1, bins) / bins, method="inverted_cdf"))
        # Halfway to the next image, so that rounding cannot carry one of these across.
        values = np.unique(top)
        below = np.searchsorted(values, edges[edges < values[-1]])
        self.edges = tuple(((values[below] + np.nextafter(values[below + 1], 0)) / 2).tolist())
        claimed = np.bincount(self._bins(top), top) / np.bincount(self._bins(top))
        self.accuracies = self._accuracies(top, correct, claimed)

    def _accuracies(self, top: np.ndarray, correct: np.ndarray, prior: Array) -> tuple[float, ...]:
        """Each bin's accuracy, with one imagined image that is as right as `prior`, and always below 1."""
        hits, counts = (np.bincount(self._bins(top), weights, len(self.edges) + 1) for weights in (correct, None))
        return tuple(((hits + np.asarray(prior)) / (counts + 1)).clip(max=1 - 0.5 / (len(top) + 1)).tolist())


def confidence_and_correctness(log_probs: Array, labels: Array) -> tuple[np.ndarray, np.ndarray]:
    """Each image's top probability, and whether its class is right."""
    rows = as_logits(log_probs)
    return probabilities(rows).max(1), rows.argmax(1) == as_labels(labels, rows)


def with_confidence(log_probs: np.ndarray, confidence: np.ndarray) -> np.ndarray:
    """Log-probabilities in which the top class has `confidence`, and the others share the rest in proportion.

    Where the runner-up would then lead, the others' shares are mixed with equal ones just enough that it does not.
    """
    top = np.arange(log_probs.shape[1]) == log_probs.argmax(1)[:, None]
    shares = log_probabilities(np.where(top, -np.inf, log_probs.clip(min=-1e30)))
    confidence, equal = confidence[:, None], 1 / (log_probs.shape[1] - 1)
    largest, allowed = np.exp(shares.max(1, keepdims=True)), (1 - _LEAD) * confidence / (1 - confidence)
    mixed = np.divide(largest - allowed, largest - equal, np.zeros_like(largest), where=largest > allowed)
    with np.errstate(divide="ignore"):
        shares = np.logaddexp(np.log1p(-mixed) + shares, np.log(mixed * equal))
    return np.where(top, np.log(confidence), np.log1p(-confidence) + shares)
