"""The post-hoc steps that act on pixels: a temperature, and outer masks."""

from typing import Self

import numpy as np
import torch
from torch import Tensor

from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.record import Record
from uq_lightning.core.settings import Fraction, OpenFraction, Positive, checked, storable
from uq_lightning.data.image_set import ImageSet
from uq_lightning.io.tables.names import name_key
from uq_lightning.metrics.patients import patient_weights
from uq_lightning.posthoc.ranks import patients_needed
from uq_lightning.posthoc.step import ModelToCheck, Step, Target, once_fitted
from uq_lightning.posthoc.temperature import TemperatureScaling

_SAMPLED_VALUES = 2**14  # classes × pixels of each image, on which the temperature is fitted
# The probabilities at which an outer mask can begin: 0, and then steps of 2% up to a half.
THRESHOLDS = np.r_[0, 0.5 * np.exp(np.arange(-1022, 1) / 50)].astype(np.float32)


@storable
class PixelTemperature(Step):
    """One temperature for all pixels, of greatest likelihood on a sample of each validation image's.

    It is what `calibration=temperature` becomes for a segmentation. No pixel's class changes.
    """

    split = "val"
    group = "calibration"
    reads = ("masses",)
    changes_summary = True

    @checked
    def __init__(self, temperature: Positive | None = None) -> None:
        self.temperature = temperature

    def forget(self) -> None:
        self.temperature = None

    def sample(self, logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
        """A fixed random sample of one image's pixels, as the columns that `fit` reads."""
        count = max(_SAMPLED_VALUES // len(logits), 256)
        places = torch.randint(labels.numel(), (count,), generator=torch.Generator().manual_seed(0)).to(labels.device)
        logits, labels = logits.flatten(1)[:, places], labels.flatten()[places]
        return {"sampled_logits": logits.T.float(), "sampled_labels": labels.short()}

    def fit(self, sampled_logits: np.ndarray, sampled_labels: np.ndarray) -> Self:
        known = sampled_labels >= 0
        if not known.any():
            raise InputError("The validation masks have no labelled pixel to fit a temperature on.")
        gaps = sampled_logits[known] - sampled_logits[known].max(1, keepdims=True) - 1
        self.temperature = TemperatureScaling().fit(gaps, sampled_labels[known].astype(int)).temperature
        return self

    def apply(self, record: Record) -> Record:
        """Leave the record as it is: the temperature was applied before the pixels were counted."""
        return record

    def calibrated(self, log_probs: Tensor) -> Tensor:
        return (log_probs / (self.temperature or 1)).log_softmax(1)

    def explain(self) -> str:
        return TemperatureScaling(self.temperature or 1).explain()

    def warning(self) -> str | None:
        return TemperatureScaling(self.temperature or 1).warning()

    def fitted(self) -> dict[str, float]:
        return {} if self.temperature is None else {"temperature": self.temperature}


@storable
class OuterMasks(Step):
    """Masks that miss at most the share `missed` of an object's pixels, on average (Angelopoulos et al. 2024).

    That is for a random image with the object, of a new patient or sequence that has one. An outer mask holds the
    predicted object, and each pixel whose probability of it reaches a threshold: the highest at which
    (Σ of n patients' mean shares missed + 1) / (n + 1) ≤ `missed`. One image may lose far more, and a small object may
    be missed whole.

    Args:
        classes: The classes that together are the object. By default all but the background.

    Example:
        ```python
        data = torch.utils.data.TensorDataset(torch.rand(12, 3, 8, 12), torch.randint(2, (12, 8, 12)))
        model = uq.calibrate(torch.nn.Conv2d(3, 2, 1), data, [uq.tasks.OuterMasks(0.2)], task=uq.tasks.Segmentation())
        ```
    """

    split = "calibration"
    group = "sets"
    reads = ("masses",)
    writes = "outer"

    @checked
    def __init__(
        self,
        missed: OpenFraction = 0.1,
        classes: str | tuple[str, ...] = (),
        chosen: tuple[int, ...] = (),
        threshold: Fraction | None = None,
        patients: int = 0,
    ) -> None:
        self.missed, self.classes = missed, (classes,) if isinstance(classes, str) else classes
        self.chosen, self.threshold, self.patients = chosen, threshold, patients

    def check(self, model: ModelToCheck, images: ImageSet | None = None) -> None:
        names, first = model.task.names, model.task.first_object  # type: ignore[attr-defined]
        positions = {name_key(name): position for position, name in enumerate(names)}
        if unknown := [name for name in self.classes if name_key(name) not in positions]:
            raise InputError(f"sets.classes: there is no class {listing(unknown)}. There are {listing(names, 20)}.")
        self.chosen = tuple(sorted({positions[name_key(name)] for name in self.classes} or range(first, len(names))))
        if len(self.chosen) == len(names):
            raise InputError(
                f"An outer mask of every class is the whole picture. Choose some of {listing(names, 20)}, as in "
                f"sets.classes=[{names[-1]}]."
            )

    def levels(self, probs: Tensor, predicted: Tensor) -> Tensor:
        """For each pixel of `probs` `[C, H, W]`, the position of the highest of `THRESHOLDS` whose mask holds it."""
        chosen, edges = predicted.new_tensor(self.chosen), torch.from_numpy(THRESHOLDS).to(probs.device)
        levels = torch.bucketize(probs[chosen].sum(0), edges, right=True) - 1
        return levels.masked_fill_(torch.isin(predicted, chosen), len(edges) - 1).clamp_(0, len(edges) - 1)

    def histograms(self, levels: Tensor, labels: Tensor | None) -> Tensor:
        """`[3, thresholds]`: the pixels at each level that are the object, that are another class, or are ignored."""
        kinds = 2 if labels is None else (~torch.isin(labels, labels.new_tensor(self.chosen))).long() + (labels < 0)
        keys = (levels + len(THRESHOLDS) * kinds).flatten()
        return torch.bincount(keys, minlength=3 * len(THRESHOLDS)).view(3, -1).int()

    @property
    def level(self) -> int:
        return int(np.searchsorted(THRESHOLDS, np.float32(once_fitted(self, self.threshold))))

    def fit(self, outer_levels: np.ndarray, groups: np.ndarray) -> Self:
        own = outer_levels[:, 0].astype(float)
        own, groups = own[own.any(1)], groups[own.any(1)]
        missed = (own.cumsum(1) - own) / own.sum(1, keepdims=True)
        self.patients = len(np.unique(groups))
        total = patient_weights(groups) @ missed if len(own) else np.zeros(len(THRESHOLDS))
        self.threshold = float(THRESHOLDS[total + 1 <= self.missed * (self.patients + 1) + 1e-9].max(initial=0))
        return self

    def apply(self, outer_levels: np.ndarray) -> np.ndarray:
        """Pixel counts `[N, 3, 2]`: of the object, other classes and ignored pixels; in the outer mask, and in all."""
        return np.stack([outer_levels[..., self.level :].sum(2), outer_levels.sum(2)], 2)

    def explain(self) -> str:
        return (
            f"An outer mask holds the pixels whose probability of {listing(self.classes) or 'the object'} is "
            f"{self.threshold:.3g} or more. It misses at most {self.missed:.0%} of it, on average over calibration "
            f"splits and over patients like the {self.patients:,} that it was fitted on. One image may lose far more, "
            "and none of this holds under a shift."
        )

    def fitted(self) -> dict[str, float]:
        return {} if self.threshold is None else {"outer_threshold": self.threshold}

    def targets(self) -> list[Target]:
        return [
            Target("set_missed", "set_missed_target_met", "share of the object missed", self.missed, is_least=False)
        ]

    def warning(self) -> str | None:
        if self.threshold != 0:
            return None
        return (
            f"Every outer mask is the whole picture. Missing {self.missed:.0%} takes at least "
            f"{patients_needed(self.missed)} calibration patients or sequences with the object, and there are "
            f"{self.patients}; or a model that gives it some probability."
        )
