"""Calibration that allows for a shift (Salvador, Voleti, Iannantuono and Oberman 2021)."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from torch import Tensor

from uq_lightning.core.errors import InputError
from uq_lightning.core.settings import Count, checked, storable
from uq_lightning.data.corruptions import SEVERITIES, Corruptions, SimpleCorruptions
from uq_lightning.data.image_set import ImageSet
from uq_lightning.metrics.arrays import Array
from uq_lightning.posthoc.binning import Binning, confidence_and_correctness
from uq_lightning.posthoc.step import ModelToCheck, Step

FEW = 30  # images, below which an input's mean says little


class FittedUnderShift(Step):
    """A calibration whose `fit` takes a split's log-probabilities, clean and then for each `altered` set."""

    split = "val"
    corruptions: Corruptions
    types: tuple[str, ...]

    @property
    def fitted_corruptions(self) -> tuple[str, ...]:
        return self.types

    def check(self, model: ModelToCheck, images: ImageSet | None = None) -> None:
        self.corruptions.check(model.preprocessing.shape)

    def calibrated(self, log_probs: Tensor) -> Tensor:
        return self.apply(log_probs)  # with its gradient


@storable
class ShiftCalibration(Binning, FittedUnderShift):
    """Histogram binning with a table aⱼ for each level j of corruption, where 0 is clean (Salvador et al. 2021).

    For a single image the confidence is Σⱼ P(j | p) aⱼ(p), with P(j | p) in proportion to level j's images in p's bin.
    That is the accuracy of all levels' images in the bin.

    Args:
        many: Use the table of the level whose mean top probability is nearest that of the whole input. An image's
            confidence then depends on the images that are given with it.
        corruptions: The family from which `uq-train` makes the levels.
        types: Each image of a level gets one of these. By default, those that the family sets apart for fitting.

    Example:
        ```python
        labels = torch.randint(3, (200,))
        levels = [torch.randn(200, 3) + signal * torch.eye(3)[labels] for signal in (3, 2, 1)]  # clean first
        confidence = uq.posthoc.ShiftCalibration(many=True, bins=5).fit(levels, labels).apply(levels[2])
        ```
    """

    @checked
    def __init__(
        self,
        many: bool = False,
        bins: Count = 15,
        corruptions: Corruptions = SimpleCorruptions(),  # noqa: B008 - frozen
        types: tuple[str, ...] = (),
        edges: tuple[float, ...] = (),
        accuracies: tuple[float, ...] = (),
        tables: tuple[tuple[float, ...], ...] = (),
        means: tuple[float, ...] = (),
    ) -> None:
        corruptions.require(types)
        self.many, self.bins, self.corruptions, self.types = many, bins, corruptions, types or corruptions.fitting
        self.edges, self.accuracies, self.tables, self.means = edges, accuracies, tables, means

    def fit(self, log_probs_by_level: Sequence[Array], labels: Array) -> Self:  # type: ignore[override]
        """Fit on the same images' log-probabilities `[N, C]` at each level, the clean ones first."""
        if len(log_probs_by_level) < 2:
            raise InputError("ShiftCalibration needs a clean level and at least one corrupted one.")
        levels = [confidence_and_correctness(log_probs, labels) for log_probs in log_probs_by_level]
        tops, hits = zip(*levels, strict=True)
        self._tabulate(np.concatenate(tops), np.concatenate(hits), self.bins)
        self.tables = tuple(self._accuracies(top, correct, self.accuracies) for top, correct in levels)
        self.means = tuple(float(top.mean()) for top in tops)
        return self

    def _level(self, top: np.ndarray) -> int:
        return int(np.abs(np.array(self.means) - top.mean()).argmin())

    def _look_up(self, top: np.ndarray) -> np.ndarray:
        return np.array(self.tables[self._level(top)] if self.many else self.accuracies)[self._bins(top)]

    def altered(self, images: ImageSet) -> list[ImageSet]:
        return [self.corruptions.apply(images, self.types, severity) for severity in SEVERITIES]

    def note(self, confidence: np.ndarray) -> str:
        note = (
            f"Shift: these images look like level {self._level(confidence)} of {len(self.means) - 1}, where 0 is "
            f"clean. Their mean top probability is {confidence.mean():.3f} before the table; the levels' are "
            f"{', '.join(f'{mean:.3f}' for mean in self.means)}."
        )
        if confidence.mean() < min(self.means):
            note += " That is beyond every level, so confidence may still be too high."
        if len(confidence) < FEW:
            note += f" With fewer than {FEW} images, this is a rough guess."
        return note

    def explain(self) -> str:
        use = (
            "The level is chosen from the whole input, so an image's confidence depends on the others."
            if self.many
            else "Each image is judged alone, which makes clean ones underconfident."
        )
        return (
            f"Confidence comes from a table of the validation split's accuracy, clean and at five severities of "
            f"{', '.join(self.types)}. {use}"
        )
