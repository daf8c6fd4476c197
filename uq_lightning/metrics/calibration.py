"""Calibration: reliability diagrams, expected calibration error (ECE), negative log-likelihood and Brier score."""

from typing import Literal, NamedTuple

import numpy as np

from uq_lightning.core.errors import InputError
from uq_lightning.metrics.arrays import Array, as_array, as_labels, as_probabilities
from uq_lightning.metrics.patients import patient_codes

Binning = Literal["width", "mass"]


class Reliability(NamedTuple):
    """The mean confidence, accuracy and number of images of each bin that holds any."""

    confidence: np.ndarray
    accuracy: np.ndarray
    count: np.ndarray  # type: ignore[assignment]

    @property
    def error(self) -> float:
        return float(np.average(np.abs(self.accuracy - self.confidence), weights=self.count))


def bin_of(confidence: np.ndarray, bins: int = 15, binning: Binning = "width") -> np.ndarray:
    """Each image's bin. Bins are (low, high], so 1.0 is in the last one. Equal confidences always share a bin."""
    if bins < 1 or binning not in ("width", "mass"):
        raise InputError(f"bins must be 1 or more, and binning 'width' or 'mass'; got {bins} and {binning!r}.")
    edges = np.arange(1, bins) / bins
    if binning == "mass":
        edges = np.quantile(confidence, edges, method="inverted_cdf")
    return np.searchsorted(edges, confidence, side="left")


def reliability(confidence: np.ndarray, correct: np.ndarray, bins: int = 15, binning: Binning = "width") -> Reliability:
    """The points of a reliability diagram (DeGroot and Fienberg 1983)."""
    members = bin_of(confidence, bins, binning)
    count = np.bincount(members)
    held = count > 0
    means = (np.bincount(members, values)[held] / count[held] for values in (confidence, correct))
    return Reliability(next(means), next(means), count[held])


def expected_calibration_error(probs: Array, labels: Array, bins: int = 15, binning: Binning = "width") -> float:
    """Top-label ECE, Σ (n_b / N) |accuracy_b − confidence_b|, of `probs` `[N, C]` (Naeini et al. 2015).

    The bins are of equal width or mass.

    Example:
        ```python
        assert uq.metrics.expected_calibration_error([[0.75, 0.25], [0.75, 0.25]], [0, 1]) == 0.25
        ```
    """
    rows = as_probabilities(probs)
    return reliability(rows.max(1), rows.argmax(1) == as_labels(labels, rows), bins, binning).error


def calibrated_errors(
    confidence: np.ndarray,
    bins: int,
    binning: Binning,
    repeats: int = 200,
    correct: np.ndarray | None = None,
    groups: np.ndarray | None = None,
) -> np.ndarray:
    """Samples of ECE under perfect calibration, by consistency resampling (Bröcker and Smith 2007).

    An image is right when a uniform number is below its confidence. Given `correct` and `groups`, it takes its
    patient's number in place of its own so often that a patient's images are right or wrong together as in `correct`.
    Otherwise images are independent.
    """
    members, patients, sharing = bin_of(confidence, bins, binning), np.arange(len(confidence)), 0.0
    if correct is not None and groups is not None:
        patients = patient_codes(groups)
        # Two images that share a bin, since those are what make a bin's accuracy vary.
        sharing = _sharing(confidence, correct, patient_codes(patients * bins + members))
    order = np.argsort(confidence, kind="stable")
    confidence, members, patients = confidence[order], members[order], patients[order]
    random, expected, errors = np.random.default_rng(0), np.bincount(members, confidence), []
    for _ in range(repeats):
        uniforms = random.random(len(confidence))
        if sharing:
            uniforms = np.where(
                random.random(len(uniforms)) < sharing, random.random(patients.max() + 1)[patients], uniforms
            )
        errors.append(np.abs(np.bincount(members, uniforms < confidence) - expected).sum())
    return np.array(errors) / len(confidence)


def _sharing(confidence: np.ndarray, correct: np.ndarray, cells: np.ndarray) -> float:
    """Estimate how often an image shares its patient's luck, s. Confidences p ≤ q then covary by s² p (1 − q)."""
    order = np.lexsort((confidence, cells))
    cells, confidence, surplus = cells[order], confidence[order], (correct - confidence)[order]

    def earlier(values: np.ndarray) -> np.ndarray:
        """For each image, the sum over those before it in its cell."""
        sums = np.r_[0, values.cumsum()[:-1]]
        return sums - sums[np.searchsorted(cells, cells)]

    seen, most = earlier(surplus) @ surplus, earlier(confidence) @ (1 - confidence)
    return float(np.sqrt(np.clip(seen / most, 0, 1))) if most > 0 else 0.0


def log_losses(log_probs: Array, labels: Array) -> np.ndarray:
    """Each image's −log p(label), in nats."""
    rows = as_array(log_probs, "log_probs", 2)
    as_probabilities(np.exp(rows.clip(max=1)))
    return -rows[np.arange(len(rows)), as_labels(labels, rows)]


def negative_log_likelihood(log_probs: Array, labels: Array) -> float:
    """The mean of −log p(label), in nats, for `log_probs` `[N, C]`.

    Example:
        ```python
        assert round(uq.metrics.negative_log_likelihood(torch.zeros(3, 2).log_softmax(1), [0, 1, 1]), 3) == 0.693
        ```
    """
    return float(log_losses(log_probs, labels).mean())


def squared_errors(probs: Array, labels: Array) -> np.ndarray:
    """Each image's Σ_c (p_c − [c = label])²."""
    rows = as_probabilities(probs)
    rows[np.arange(len(rows)), as_labels(labels, rows)] -= 1
    return np.einsum("nc,nc->n", rows, rows)


def brier_score(probs: Array, labels: Array) -> float:
    """The mean of Σ_c (p_c − [c = label])², from 0 to 2 (Brier 1950).

    Example:
        ```python
        assert uq.metrics.brier_score([[0.5, 0.5]], [0]) == 0.5
        ```
    """
    return float(squared_errors(probs, labels).mean())
