"""Reducing each image's pixels to the columns of a record."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from uq_lightning.core.record import Record
from uq_lightning.metrics.pixels import PixelCounts, count_pixels, dice_by_image, overlaps
from uq_lightning.models.model import Model
from uq_lightning.tasks.segmentation.exported import expected_dice
from uq_lightning.tasks.segmentation.steps import OuterMasks, PixelTemperature


@dataclass(frozen=True)
class PixelRules:
    """Those of a model's steps that act before its pixels are counted."""

    scaling: PixelTemperature | None
    outer: OuterMasks | None

    @classmethod
    def of(cls, model: Model) -> Self:
        found: list[Any] = [
            next((each for each in model.posthoc if isinstance(each, kind)), None)
            for kind in (PixelTemperature, OuterMasks)
        ]
        return cls(*found)

    @property
    def temperature(self) -> float:
        return (self.scaling and self.scaling.temperature) or 1.0

    def maps(self, logits: Tensor) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """Each pixel's class, its entropy as a share of the most, and whether it is in any outer mask."""
        probs, predicted = (logits / self.temperature).softmax(0), logits.max(0).indices
        entropy = torch.special.entr(probs).sum(0) / math.log(len(probs))
        outer = (self.outer.levels(probs, predicted) >= self.outer.level).cpu().numpy() if self.outer else None
        return predicted.cpu().numpy(), entropy.cpu().numpy(), outer


def at_size(logits: Tensor, size: tuple[int, ...]) -> Tensor:
    """`[B, C, h, w]` to another height and width."""
    return logits if logits.shape[2:] == size else F.interpolate(logits, size, mode="bilinear")


def summary(logits: Tensor, labels: Tensor | None, bins: int, rules: PixelRules) -> dict[str, Tensor]:
    """Of one image's `logits` `[C, H, W]`."""
    counts = count_pixels(logits, labels, bins, rules.temperature)
    row = counts._asdict() | {"overlaps": overlaps_of(counts)}
    if rules.scaling and labels is not None:
        if rules.scaling.temperature is None:
            row |= rules.scaling.sample(logits, labels)
        else:
            row["uncalibrated"] = count_pixels(logits, labels, bins).top.sum(0)
    if rules.outer:
        levels = rules.outer.levels((logits / rules.temperature).softmax(0), logits.max(0).indices)
        row["outer_levels"] = rules.outer.histograms(levels, labels)
    return row


def overlaps_of(counts: PixelCounts) -> Tensor:
    return torch.from_numpy(overlaps(counts.top.cpu().numpy(), counts.classwise.cpu().numpy()))


def class_names(record: Record) -> tuple[str, ...]:
    return record.task.names  # type: ignore[attr-defined]


def first_object(record: Record) -> int:
    return record.task.first_object  # type: ignore[attr-defined]


def _dice(record: Record) -> np.ndarray:
    record.known_labels  # noqa: B018 - without labels, it is not defined
    return dice_by_image(record.overlaps[:, first_object(record) :])


DERIVED: dict[str, Callable[[Record], Any]] = {
    "expected_dice": lambda record: expected_dice(record.masses[:, first_object(record) :]),
    "uncertainty": lambda record: 1 - record.expected_dice,
    "dice": _dice,
}
