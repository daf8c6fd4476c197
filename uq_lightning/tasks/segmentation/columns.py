"""Reducing each image's pixels to the columns of a record, and writing its masks as they are made."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from uq_lightning.core.errors import UndefinedError
from uq_lightning.core.record import Record
from uq_lightning.core.staging import Staging
from uq_lightning.data.image_set import Batch, ImageSet
from uq_lightning.metrics.pixels import PixelCounts, count_pixels, dice_by_image, overlaps
from uq_lightning.models.model import Model
from uq_lightning.nn.outputs import require_logits
from uq_lightning.predictors.base import OnePass
from uq_lightning.tasks.segmentation.confidence import expected_dice
from uq_lightning.tasks.segmentation.pictures import pictures
from uq_lightning.tasks.segmentation.steps import OuterMasks, PixelTemperature

if TYPE_CHECKING:
    from uq_lightning.tasks.segmentation.task import Segmentation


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


def measure(
    task: "Segmentation",
    model: Model,
    batch: Batch,
    outputs: Tensor | None,
    source: ImageSet | None,
    files: Staging | None,
) -> dict[str, Tensor]:
    """At each picture's own size, where the `source` of the batch is known; or else at that of its masks or images."""
    if batch.labels.ndim == 2:
        raise UndefinedError("it needs the masks, and only their classes' shares are at hand")
    predictor, rules, rows = model.wrap(model.deployment.network), PixelRules.of(model), []
    familiar: dict[str, Tensor] = {}
    if type(predictor) is OnePass and outputs is not None:  # logits will do, which spares a copy of them
        plain = task.outputs(outputs, len(batch.images))[:, None]
        require_logits(predictor.network, batch.images, plain[:, 0])
    else:
        plain, familiar = model.first_pass(predictor, batch.images)
    for number, position in enumerate(batch.positions.tolist()):
        labels = batch.labels[number] if batch.labels.ndim == 3 else None
        if source is not None and source.targets:
            labels = torch.from_numpy(source.targets(source.items[position])).to(batch.images.device)
        size = labels.shape if labels is not None else source.own_size(position) if source else batch.images.shape[2:]
        # One image at a time, since its draws alone may be a gigabyte.
        draws = (
            plain[number : number + 1] if type(predictor) is OnePass else predictor(batch.images[number : number + 1])
        )
        logits = at_size(predictor.pool(draws), tuple(size))[0]
        if labels is not None:
            task.require_labels(labels[None], len(logits))
        row = summary(logits, labels, task.bins, rules) | {"draws": torch.tensor(draws.shape[1])}
        row["one_pass"] = row["overlaps"]
        if draws.shape[1] > 1 and labels is not None:
            row["one_pass"] = _overlaps(count_pixels(at_size(plain[number, :1], tuple(size))[0], labels, bins=1))
        rows.append(row | {name: each[0] for name, each in predictor.scores(draws).items()})
        if files and source:
            for folder, picture in pictures(*rules.maps(logits), task.stored_values).items():
                picture.save(files.path(folder, source.ids[position]), compress_level=1)
    return {name: torch.stack([row[name].cpu() for row in rows]) for name in rows[0]} | familiar


def summary(logits: Tensor, labels: Tensor | None, bins: int, rules: PixelRules) -> dict[str, Tensor]:
    """Of one image's `logits` `[C, H, W]`."""
    counts = count_pixels(logits, labels, bins, rules.temperature)
    row = counts._asdict() | {"overlaps": _overlaps(counts)}
    if rules.scaling and labels is not None:
        if rules.scaling.temperature is None:
            row |= rules.scaling.sample(logits, labels)
        else:
            row["uncalibrated"] = count_pixels(logits, labels, bins).top.sum(0)
    if rules.outer:
        levels = rules.outer.levels((logits / rules.temperature).softmax(0), logits.max(0).indices)
        row["outer_levels"] = rules.outer.histograms(levels, labels)
    return row


def _overlaps(counts: PixelCounts) -> Tensor:
    return torch.from_numpy(overlaps(counts.top.cpu().numpy(), counts.classwise.cpu().numpy()))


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
