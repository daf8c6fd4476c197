"""Building an EvaluationContext from a loader's batches, each of which is seen only once."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import cast

import numpy as np
import torch
from torch import nn

from uq_lightning.core.memory import Halving
from uq_lightning.core.record import Record
from uq_lightning.core.runtime import rank_and_world
from uq_lightning.core.task import Task
from uq_lightning.data.augmentation import MovesWithImage
from uq_lightning.data.batches import recorded_labels
from uq_lightning.data.gathering import Measure, Values, gather, measured_in_parts
from uq_lightning.data.image_buffer import ImageBuffer, not_kept, priority
from uq_lightning.data.image_set import Batch, ImageSet, are_unknown, sampled
from uq_lightning.data.pixel_range import require_pixels
from uq_lightning.evaluations.context import EvaluationContext
from uq_lightning.models.model import Model


def need_images(evaluations: Iterable[object]) -> bool:
    """Whether any of the Evaluations reads the images. Each does, unless it sets `needs_images = False`."""
    return any(getattr(evaluation, "needs_images", True) for evaluation in evaluations)


def context_of_record(record: Record) -> EvaluationContext:
    """A context that has only a record, for Evaluations that need neither the model nor the images."""
    images = ImageSet(not_kept, record.ids, record.ids, record.labels, record.groups, (), columns=record.columns)
    return EvaluationContext(Model.around(nn.Identity(), cast(Task, record.task)), images, known=record)


class Recording:
    """Collects numbered batches, with the model's values for them where those are at hand.

    Args:
        source: The set that the batches come from, if it can be read again.
        keep: Without a source, keep the images, for Evaluations that need more than the record.
        max_images: The context is of a fixed random sample of this size.
    """

    def __init__(
        self, model: Model, source: ImageSet | None = None, *, keep: bool = False, max_images: int | None = None
    ) -> None:
        self.model, self.source, self.max_images = model, source, max_images
        self._images = ImageBuffer(max_images) if keep and source is None else None
        self._masks = ImageBuffer(max_images) if self._images and isinstance(model.task, MovesWithImage) else None
        self._parts: list[Values] = []
        self._shape: tuple[int, ...] = ()
        self._halving = Halving()

    def measure(self, batch: Batch, measure: Measure | None = None) -> None:
        """Add a batch, and run `measure` on it, which by default is the model's."""
        self.add(batch, measured_in_parts(measure or self.model.measure, batch, self._halving))

    def add(self, batch: Batch, values: Values | None = None) -> None:
        """Add a batch and the model's `values` for it. Without those, the model runs when its record is needed."""
        if self._images is not None:
            require_pixels(batch.images)
            self._images.add(batch)
        if self._masks is not None:
            self._masks.add(batch._replace(images=batch.labels))
        self._shape = self._shape or tuple(batch.images.shape[1:])
        known = {
            "index": batch.positions,
            "label": recorded_labels(self.model.task, batch.labels),
            "holder": torch.full_like(batch.positions, rank_and_world()[0]),
        }
        self._parts.append((values or {}) | {name: value.cpu().numpy().copy() for name, value in known.items()})

    def context(
        self, *, shared: bool, completed: Callable[[ImageSet], ImageSet] = lambda images: images
    ) -> EvaluationContext:
        """Gather the batches into a context that gives no intervals. With `shared`, every process must call this.

        `completed` adds what else is known of the images, such as their patients, before any rule decides for them.
        """
        values = gather(self._parts, self.source, shared=shared)
        if self.max_images and len(values["index"]) > self.max_images:
            rows = self._sample(values["index"], self.max_images)
            values = {name: value[rows] for name, value in values.items()}
        labels, holders = values.pop("label"), values.pop("holder")
        if self.source is None:
            images = ImageSet.numbered(self._images or not_kept, values["index"], self._shape)
            images = replace(images, labels=None if are_unknown(labels) else labels)
            images = replace(images, holders=holders if shared and self._images else None)
            if (masks := self._masks) and images.labels is not None:
                images = replace(images, targets=lambda position: masks(position).astype(int))
        else:
            images = self.source.subset(values["index"])
        images, is_measured = completed(images), len(values) > 1
        if images.labels is not None and not (known := self.model.task.is_labelled(images.labels)).all():
            if known.any():
                images, values = images.subset(known), {name: value[known] for name, value in values.items()}
            else:
                images = replace(images, labels=None)
        blank = values.pop("blank", None)
        model = self.model.with_inferred_shapes(images, values if is_measured else None, shared=shared)
        record = model.apply_steps(model.record(values, images).updated(blank=blank)) if is_measured else None
        return EvaluationContext(model, images, resamples=0, known=record, shared=shared)

    def _sample(self, positions: np.ndarray, count: int) -> np.ndarray:
        if self.source is not None:
            return sampled(len(positions), count)
        return np.sort(np.argsort(np.array(list(map(priority, positions.tolist())), np.uint64))[:count])

    def close(self) -> None:
        for kept in filter(None, (self._images, self._masks)):
            kept.close()
