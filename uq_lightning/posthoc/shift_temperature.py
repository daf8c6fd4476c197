"""A temperature that rises with the part of an input's shift that no change in the mix of classes explains."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from torch import Tensor

from uq_lightning.data.corruptions import SEVERITIES, Corruptions, SimpleCorruptions
from uq_lightning.data.image_set import ImageSet
from uq_lightning.errors import InputError
from uq_lightning.metrics.arrays import Array, as_labels, as_logits
from uq_lightning.metrics.calibration import negative_log_likelihood
from uq_lightning.posthoc.shift import FEW, FittedUnderShift
from uq_lightning.posthoc.temperature import LIMIT, TemperatureScaling
from uq_lightning.predictions import Predictions
from uq_lightning.settings import NonNegative, Positive, checked, storable
from uq_lightning.tasks.multiclass import log_probabilities, probabilities

MOST_CLASSES = 20  # an image has a feature for each pair of classes
_FLOOR = -100.0  # of a log-probability among the features
_PIN = 1e4  # the weight, in least squares, of the condition that the classes' shares sum to 1


@storable
class ShiftTemperature(FittedUnderShift):
    """softmax(log p / T) with T = T₀ exp(slope × d), where d is the whole input's distance from clean images.

    An image's features are the products of its probabilities and its centred log-probabilities. Clean images in any mix
    of classes have mean features in the convex hull of the classes' means. d is the Mahalanobis distance from that
    hull, less what chance gives for so many images. T₀ is fitted on clean images, and the slope on corrupted ones.

    Args:
        corruptions: The family from which `uq-train` makes the corrupted sets.
        types: Each gives a set at each severity. By default, those that the family sets apart for fitting.
    """

    @checked
    def __init__(
        self,
        corruptions: Corruptions = SimpleCorruptions(),  # noqa: B008 - frozen
        types: tuple[str, ...] = (),
        temperature: Positive = 1.0,
        slope: NonNegative = 0.0,
        farthest: NonNegative = 0.0,
        whitening: tuple[tuple[float, ...], ...] = (),
        centres: tuple[tuple[float, ...], ...] = (),
        counts: tuple[int, ...] = (),
    ) -> None:
        corruptions.require(types)
        self.corruptions, self.types = corruptions, types or corruptions.fitting
        self.temperature, self.slope, self.farthest = temperature, slope, farthest
        self.whitening, self.centres, self.counts = whitening, centres, counts

    def fit(self, log_probs_by_set: Sequence[Array], labels: Array) -> Self:
        """Fit on the same images' log-probabilities `[N, C]`, clean and then under each corruption and severity."""
        from scipy.optimize import minimize_scalar

        if len(log_probs_by_set) < 2:
            raise InputError("ShiftTemperature needs a clean set and at least one corrupted one.")
        clean, *corrupted = (as_logits(each) for each in log_probs_by_set)
        truth = as_labels(labels, clean)
        self.temperature = TemperatureScaling().fit(clean, truth).temperature
        self._describe(clean, truth)
        distances = np.array(list(map(self.distance, corrupted)))
        self.farthest = float(distances.max())

        def loss(rise: float) -> float:
            """Given the rise of log T at the farthest set."""
            temperatures = self.temperature * np.exp(rise * distances / self.farthest)
            scaled = (log_probabilities(rows / each) for rows, each in zip(corrupted, temperatures, strict=True))
            return sum(negative_log_likelihood(rows.clip(min=_FLOOR), truth) for rows in scaled)

        self.slope = self.farthest and float(minimize_scalar(loss, bounds=(0, np.log(LIMIT))).x / self.farthest)
        return self

    def _describe(self, clean: np.ndarray, labels: np.ndarray) -> None:
        _require_few(clean.shape[1])
        features = np.einsum("nc,nd->ncd", *_factors(clean)).reshape(len(clean), -1)
        present, members, counts = np.unique(labels, return_inverse=True, return_counts=True)
        means, spare = np.stack([features[labels == each].mean(0) for each in present]), len(clean) - len(present)
        _, sizes, directions = np.linalg.svd(features - means[members], full_matrices=False)
        kept = min(spare // 4, int((sizes > 1e-3 * sizes[0]).sum()))
        if kept < len(present):
            raise InputError("The validation split is too small or too uniform for calibration=shift_temperature.")
        # Not `spare` alone: the inverse of an estimated covariance is too large on average.
        whitening = directions[:kept] / sizes[:kept, None] * np.sqrt(spare - kept - 1)
        self.whitening, self.centres = (tuple(map(tuple, each.tolist())) for each in (whitening, means @ whitening.T))
        self.counts = tuple(counts.tolist())

    def distance(self, log_probs: Array) -> float:
        """Of one input `[N, C]`, in standard deviations of a clean image within its class."""
        from scipy.optimize import nnls

        if not self.centres:
            raise InputError("ShiftTemperature must be fitted before it is applied.")
        probs, centred = _factors(as_logits(log_probs))
        mean = np.array(self.whitening) @ (probs.T @ centred).ravel() / len(probs)
        shares, gap = nnls(np.c_[self.centres, np.full(len(self.centres), _PIN)].T, np.r_[mean, _PIN])
        chance = len(mean) * (1 / len(probs) + (shares**2 / self.counts).sum())
        return float(np.sqrt(max(gap**2 - chance, 0)))

    def _temperature(self, distance: float) -> float:
        return float(self.temperature * np.exp(self.slope * min(distance, self.farthest)))

    def apply(self, log_probs: Tensor | np.ndarray) -> Tensor:
        """Calibrated log-probabilities `[N, C]`. Each row depends on the others."""
        return TemperatureScaling(self._temperature(self.distance(log_probs))).apply(log_probs)

    def altered(self, images: ImageSet) -> list[ImageSet]:
        _require_few(0 if images.labels is None else images.labels.max() + 1)  # before the sets are predicted
        return [self.corruptions.apply(images, [name], severity) for name in self.types for severity in SEVERITIES]

    def revise(self, predictions: Predictions) -> Predictions:
        distance = self.distance(predictions.log_probs)
        note = (
            f"Shift: these images are {distance:.2f} from clean ones, where the worst corruption in the fit was "
            f"{self.farthest:.2f}. Their temperature is {self._temperature(distance):.3g}."
        )
        if distance > self.farthest:
            note += " They are beyond the fit, so confidence may still be too high."
        if len(predictions.ids) < FEW:
            note += f" With fewer than {FEW} images, this is a rough guess."
        log_probs, notes = self.apply(predictions.log_probs).numpy(), (*predictions.notes, note)
        return replace(predictions, log_probs=log_probs, before_table=predictions.deciding, notes=notes)

    def explain(self) -> str:
        return (
            f"The temperature rises from {self.temperature:.3g} to {self._temperature(self.farthest):.3g} with the "
            f"input's shift, as fitted on the validation split under {', '.join(self.types)}. An image's confidence "
            "therefore depends on the others."
        )

    def warning(self) -> str | None:
        if len(self.whitening[0]) > len(self.counts) ** 2:
            return "The validation split lacks a class. Clean images of that class will count as shifted."
        return None


def _factors(log_probs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rows = log_probabilities(log_probs).clip(min=_FLOOR)
    return probabilities(rows), rows - rows.mean(1, keepdims=True)


def _require_few(classes: int) -> None:
    if classes > MOST_CLASSES:
        raise InputError(f"calibration=shift_temperature takes up to {MOST_CLASSES} classes. Use shift_many.")
