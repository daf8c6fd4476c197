"""A temperature that rises with the part of an input's shift that no change in the mix of classes explains."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from torch import Tensor

from uq_lightning.core.errors import InputError
from uq_lightning.core.probabilities import log_probabilities, probabilities
from uq_lightning.core.settings import Fraction, NonNegative, Positive, checked, storable
from uq_lightning.data.corruptions import SEVERITIES, Corruptions, SimpleCorruptions
from uq_lightning.data.image_set import ImageSet
from uq_lightning.metrics.arrays import Array, as_groups, as_labels, as_logits
from uq_lightning.metrics.calibration import negative_log_likelihood
from uq_lightning.metrics.patients import patient_codes
from uq_lightning.posthoc.shift import FEW, FittedUnderShift
from uq_lightning.posthoc.temperature import LIMIT, TemperatureScaling

MOST_CLASSES = 20  # an image has a feature for each pair of classes
_FLOOR = -100.0  # of a log-probability among the features
_PIN = 1e4  # the weight, in least squares, of the condition that the classes' shares sum to 1


@storable
class ShiftTemperature(FittedUnderShift):
    """softmax(log p / T) with T = T₀ exp(slope × d), where d is the whole input's distance from clean images.

    An image's features are the products of its probabilities and its centred log-probabilities. Clean images in any mix
    of classes have mean features in the convex hull of the classes' means. d is the Mahalanobis distance from that
    hull, less what chance gives for so many images. T₀ is fitted on clean images, and the slope on corrupted ones.

    A patient's images are alike, so chance gives more for them than for as many strangers' (Kish 1965). How alike is
    fitted too. An input without `groups` is taken to have as many images of each patient as the fit had.

    Args:
        corruptions: The family from which `uq-train` makes the corrupted sets.
        types: Each gives a set at each severity. By default, those that the family sets apart for fitting.

    Example:
        ```python
        labels, noise = np.arange(300) % 3, np.random.default_rng(0).normal(size=(300, 3))
        clean, blurred = (2 * (signal * np.eye(3)[labels] + noise) for signal in (2, 1))
        step = uq.posthoc.ShiftTemperature().fit([clean, blurred], labels)
        assert step.distance(clean) == 0 < step.distance(blurred)
        ```
    """

    writes = "log_probs"
    depends_on_input = True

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
        counts: tuple[float, ...] = (),
        correlation: Fraction = 0.0,
        images_per_patient: Positive = 1.0,
    ) -> None:
        corruptions.require(types)
        self.corruptions, self.types = corruptions, types or corruptions.fitting
        self.temperature, self.slope, self.farthest = temperature, slope, farthest
        self.whitening, self.centres, self.counts = whitening, centres, counts
        self.correlation, self.images_per_patient = correlation, images_per_patient

    def fit(self, log_probs_by_set: Sequence[Array], labels: Array, groups: Array | None = None) -> Self:
        """Fit on the same images' log-probabilities `[N, C]`, clean and then under each corruption and severity."""
        from scipy.optimize import minimize_scalar

        if len(log_probs_by_set) < 2:
            raise InputError("ShiftTemperature needs a clean set and at least one corrupted one.")
        clean, *corrupted = (as_logits(each) for each in log_probs_by_set)
        truth = as_labels(labels, clean)
        self.temperature = TemperatureScaling().fit(clean, truth).temperature
        self._describe(clean, truth, patient_codes(as_groups(groups, len(truth))))
        distances = np.array([self.distance(rows) for rows in corrupted])
        self.farthest = float(distances.max())

        def loss(rise: float) -> float:
            """The corrupted sets' summed NLL, if log T rises by `rise` at the farthest of them."""
            temperatures = self.temperature * np.exp(rise * distances / self.farthest)
            scaled = (log_probabilities(rows / each) for rows, each in zip(corrupted, temperatures, strict=True))
            return sum(negative_log_likelihood(rows.clip(min=_FLOOR), truth) for rows in scaled)

        self.slope = self.farthest and float(minimize_scalar(loss, bounds=(0, np.log(LIMIT))).x / self.farthest)
        return self

    def _describe(self, clean: np.ndarray, labels: np.ndarray, patients: np.ndarray) -> None:
        _require_few(clean.shape[1])
        features = np.einsum("nc,nd->ncd", *_factors(clean)).reshape(len(clean), -1)
        present, members = np.unique(labels, return_inverse=True)
        means = np.stack([features[labels == each].mean(0) for each in present])
        whitened, sizes, directions = np.linalg.svd(features - means[members], full_matrices=False)
        rank = int((sizes > 1e-3 * sizes[0]).sum())
        self.correlation = _correlation(whitened[:, : min(rank, (patients.max() + 1) // 4)], patients, len(present))
        self.images_per_patient = _images_per_patient(patients)
        worth = self._worth(len(clean), None)
        spare = worth - len(present)
        kept = min(int(spare // 4), rank)
        if kept < len(present):
            raise InputError(
                "The validation split is too small or too uniform for calibration=shift_temperature, which takes "
                f"{5 * len(present)} independent images or more. Its {len(clean)} count as {worth:.0f}. "
                "Raise split.val."
            )
        # Not `spare` alone: the inverse of an estimated covariance is too large on average.
        whitening = directions[:kept] / sizes[:kept, None] * np.sqrt((spare - kept - 1) * (len(clean) / worth))
        self.whitening, self.centres = (tuple(map(tuple, each.tolist())) for each in (whitening, means @ whitening.T))
        self.counts = tuple(self._worth(int((labels == each).sum()), patients[labels == each]) for each in present)

    def _worth(self, images: int, groups: Array | None) -> float:
        """The effective sample size: the number of independent images whose mean would vary as much."""
        each = (
            min(self.images_per_patient, images) if groups is None else _images_per_patient(as_groups(groups, images))
        )
        return images / (1 + self.correlation * (each - 1))

    def distance(self, log_probs: Array, groups: Array | None = None) -> float:
        """The shift of a whole input `[N, C]`, in standard deviations of a clean image within its class."""
        from scipy.optimize import nnls

        if not self.centres:
            raise InputError("ShiftTemperature must be fitted before it is applied.")
        probs, centred = _factors(as_logits(log_probs))
        mean = np.array(self.whitening) @ (probs.T @ centred).ravel() / len(probs)
        shares, gap = nnls(np.c_[self.centres, np.full(len(self.centres), _PIN)].T, np.r_[mean, _PIN])
        chance = len(mean) * (1 / self._worth(len(probs), groups) + (shares**2 / self.counts).sum())
        return float(np.sqrt(max(gap**2 - chance, 0)))

    def _temperature(self, distance: float) -> float:
        return float(self.temperature * np.exp(self.slope * min(distance, self.farthest)))

    def apply(self, log_probs: Tensor | np.ndarray, groups: Array | None = None) -> Tensor:
        """Calibrated log-probabilities `[N, C]`. Each row depends on the others."""
        return TemperatureScaling(self._temperature(self.distance(log_probs, groups))).apply(log_probs)

    def altered(self, images: ImageSet) -> list[ImageSet]:
        _require_few(0 if images.labels is None else images.labels.max() + 1)  # before the sets are predicted
        return [self.corruptions.apply(images, [name], severity) for name in self.types for severity in SEVERITIES]

    def note(self, log_probs: np.ndarray, groups: np.ndarray | None = None) -> str:
        distance = self.distance(log_probs, groups)
        note = (
            f"Shift: these images are {distance:.2f} from clean ones, where the worst corruption in the fit was "
            f"{self.farthest:.2f}. Their temperature is {self._temperature(distance):.3g}."
        )
        if distance > self.farthest:
            note += " They are beyond the fit, so confidence may still be too high."
        if self._worth(len(log_probs), groups) < FEW:
            note += f" With fewer than {FEW} independent images, this is a rough guess."
        return note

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


def _images_per_patient(groups: np.ndarray) -> float:
    """The expected number of images that a random image's patient has."""
    patients = patient_codes(groups)
    return float(np.bincount(patients)[patients].mean())


def _correlation(whitened: np.ndarray, patients: np.ndarray, classes: int) -> float:
    """The intraclass correlation of a patient's images, over the directions of class-centred `whitened` `[N, D]`."""
    count, each = patients.max() + 1, _images_per_patient(patients)
    if each == 1 or count <= classes or not whitened.size:
        return 1.0  # it cannot be told, so a patient counts once
    between = sum(np.square(np.bincount(patients, direction)).sum() for direction in whitened.T)
    # Centring the classes has taken about one patient's worth each from the spread between patients.
    effect = between / np.square(whitened).sum() * count / (count - classes)
    return float(np.clip((effect - 1) / (each - 1), 0, 1))


def _require_few(classes: int) -> None:
    if classes > MOST_CLASSES:
        raise InputError(f"calibration=shift_temperature takes up to {MOST_CLASSES} classes. Use shift_many.")
