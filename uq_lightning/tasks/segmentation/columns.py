"""Reducing each image's pixels to the columns of a record."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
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
    """The post-hoc steps that act on pixels, and so must be applied before the pixels are counted."""

    scaling: PixelTemperature | None
    outer: OuterMasks | None

    @classmethod
    def of(cls, model: Model) -> Self:
        scaling = next((step for step in model.posthoc if isinstance(step, PixelTemperature)), None)
        return cls(scaling, next((step for step in model.posthoc if isinstance(step, OuterMasks)), None))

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
    """Resize `[B, C, h, w]` bilinearly to another height and width."""
    return logits if logits.shape[2:] == size else F.interpolate(logits, size, mode="bilinear")


def summarise_image(logits: Tensor, labels: Tensor | None, bins: int, rules: PixelRules) -> dict[str, Tensor]:
    """The record's columns for one image, from its `logits` `[C, H, W]`."""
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


def _dice(record: Record) -> np.ndarray:
    record.known_labels  # noqa: B018 - without labels, it is not defined
    return dice_by_image(record.overlaps[:, record.first_object :])


DERIVED: dict[str, Callable[[Record], Any]] = {
    "names": attrgetter("task.names"),
    "first_object": attrgetter("task.first_object"),
    "expected_dice": lambda record: expected_dice(record.masses[:, record.first_object :]),
    "uncertainty": lambda record: 1 - record.expected_dice,
    "dice": _dice,
}
