"""How well probabilities match what happens."""

from typing import Literal, NamedTuple

import numpy as np

from uq_lightning.errors import InputError
from uq_lightning.metrics.arrays import Array, as_array, as_labels, as_probabilities

Binning = Literal["width", "mass"]


class Reliability(NamedTuple):
    """The mean confidence, accuracy and number of images of each bin that holds any."""

    confidence: np.ndarray
    accuracy: np.ndarray
    count: np.ndarray  # type: ignore[assignment]

    @property
    def error(self) -> float:
        return float(np.average(np.abs(self.accuracy - self.confidence), weights=self.count))


def reliability(confidence: np.ndarray, correct: np.ndarray, bins: int = 15, binning: Binning = "width") -> Reliability:
    """Bins are (low, high], so 1.0 is in the last one. Equal confidences always share a bin."""
    if bins < 1 or binning not in ("width", "mass"):
        raise InputError(f"bins must be 1 or more, and binning 'width' or 'mass'; got {bins} and {binning!r}.")
    edges = np.arange(1, bins) / bins
    if binning == "mass":
        edges = np.quantile(confidence, edges, method="inverted_cdf")
    members = np.searchsorted(edges, confidence, side="left")
    count = np.bincount(members)
    held = count > 0
    means = (np.bincount(members, values)[held] / count[held] for values in (confidence, correct))
    return Reliability(next(means), next(means), count[held])


def expected_calibration_error(probs: Array, labels: Array, bins: int = 15, binning: Binning = "width") -> float:
    """Top-label ECE, Σ (n_b / N) |accuracy_b − confidence_b|, of `probs` `[N, C]`, in bins of equal width or mass."""
    rows = as_probabilities(probs)
    return reliability(rows.max(1), rows.argmax(1) == as_labels(labels, rows), bins, binning).error


def calibrated_errors(confidence: np.ndarray, bins: int, binning: Binning, repeats: int = 200) -> np.ndarray:
    """The ECEs that a perfectly calibrated model with these confidences scores by chance, on independent images."""
    random, confidence = np.random.default_rng(0), np.sort(confidence)
    outcomes = (random.random(len(confidence)) < confidence for _ in range(repeats))
    return np.array([reliability(confidence, correct, bins, binning).error for correct in outcomes])


def log_losses(log_probs: Array, labels: Array) -> np.ndarray:
    """Each image's −log p(label), in nats."""
    rows = as_array(log_probs, "log_probs", 2)
    as_probabilities(np.exp(rows.clip(max=1)))
    return -rows[np.arange(len(rows)), as_labels(labels, rows)]


def negative_log_likelihood(log_probs: Array, labels: Array) -> float:
    """The mean of −log p(label), in nats, for `log_probs` `[N, C]`."""
    return float(log_losses(log_probs, labels).mean())


def squared_errors(probs: Array, labels: Array) -> np.ndarray:
    """Each image's Σ_c (p_c − [c = label])²."""
    rows = as_probabilities(probs)
    rows[np.arange(len(rows)), as_labels(labels, rows)] -= 1
    return np.einsum("nc,nc->n", rows, rows)


def brier_score(probs: Array, labels: Array) -> float:
    """The mean of Σ_c (p_c − [c = label])², from 0 to 2."""
    return float(squared_errors(probs, labels).mean())
