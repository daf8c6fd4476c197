"""A model on a set of images: what every Evaluation is given."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from uq_lightning.core.errors import UndefinedError
from uq_lightning.core.record import Record
from uq_lightning.core.runtime import device_of
from uq_lightning.data.gathering import LARGEST_BATCH, Measure, Values, collect
from uq_lightning.data.image_set import ImageSet, sampled
from uq_lightning.evaluations.section import Metric, ReportSection
from uq_lightning.metrics.intervals import interval_of, proportion_interval
from uq_lightning.metrics.patients import counts_differ, patient_weights
from uq_lightning.models.model import Model


@dataclass(frozen=True)
class EvaluationContext:
    """A model on a set of images, with its predictions and the means to measure more.

    Attributes:
        resamples: The number of bootstrap resamples; 0 leaves intervals out.
        known: The model's record on these images, where it has been computed already.
        shared: Whether every process of a distributed job runs the same Evaluations in the same order, so that they
            divide the images. If not, this one does everything, and waits for no other.
        defers: Whether `estimate` leaves the resampling, which takes nearly all of the time, to `Metric.with_interval`.
    """

    model: Model
    images: ImageSet
    resamples: int = 1000
    known: Record | None = None
    shared: bool = False
    defers: bool = False

    @cached_property
    def predictions(self) -> Record:
        return self.model.predict(self.images, shared=self.shared) if self.known is None else self.known

    @property
    def labelled(self) -> Record:
        """The predictions, for an evaluation that is undefined without labels."""
        if self.predictions.labels is None:
            raise UndefinedError("the images have no labels")
        return self.predictions

    def limited(self, max_images: int | None) -> Self:
        """The context restricted to a fixed random sample of at most `max_images`."""
        if max_images is None or max_images >= len(self.images):
            return self
        rows = sampled(len(self.images), max_images)
        return replace(
            self, images=self.images.subset(rows), known=None if self.known is None else self.known.select(rows)
        )

    def select(self, rows: np.ndarray) -> Self:
        """The context restricted to these rows. Their predictions are kept, and not made again."""
        return replace(self, images=self.images.subset(rows), known=self.predictions.select(rows))

    def on(self, images: ImageSet) -> Self:
        """The context with a fuller description of the same images, such as their patients or their files."""
        return replace(
            self,
            images=images,
            known=replace(self.predictions, task=self.model.task, columns=images.columns, groups=images.groups),
        )

    def collect(self, measure: Measure, title: str, most: int = LARGEST_BATCH) -> Values:
        """Run `measure` on every batch, of at most `most` images, and gather its values across processes."""
        return collect(measure, self.images, device_of(self.model), title, shared=self.shared, most=most)

    def pixels(self, rows: np.ndarray) -> np.ndarray:
        """The preprocessed images at these rows, fetched from whichever processes hold them."""
        if self.images.holders is None:
            return self.images[rows].images.numpy()
        return replace(self, images=self.images.subset(rows)).collect(lambda batch: {"pixels": batch.images}, "")[
            "pixels"
        ]

    def title(self, key: str) -> str:
        """The heading of a metric that the task declares, or else its key."""
        spec = self.model.task.metrics.get(key)
        return spec.heading if spec else key

    def by_id(self, values: np.ndarray) -> dict[str, object]:
        return dict(zip(self.images.ids, values.tolist(), strict=True))

    def estimate(
        self, statistic: Callable[..., Any], *columns: np.ndarray, format: str = ".3f", interval: bool = True
    ) -> Metric:
        """`statistic(*columns)` as a Metric, with its 95% interval by patient. Each column has a row for each image."""
        try:
            value = float(statistic(*columns))
        except UndefinedError as error:
            return Metric(None, reason=str(error))
        if not math.isfinite(value):
            return Metric(None, reason="it is not finite")
        if not (interval and self.resamples):
            return Metric(value, format=format)

        def resampled() -> Metric:
            return Metric(value, interval_of(statistic, columns, self.images.groups, self.resamples), format=format)

        return Metric(value, format=format, deferred=resampled) if self.defers else resampled()

    def proportion(
        self, hits: np.ndarray, among: np.ndarray | None = None, weights: np.ndarray | None = None
    ) -> Metric:
        """The share of hits, among all images or those under a mask. `patient_weights` count each patient once."""
        among = np.ones(len(hits), bool) if among is None else among
        if not among.any():
            return Metric(None, reason="there are no such images")
        hits, groups, weights = hits[among], self.images.groups[among], None if weights is None else weights[among]
        interval = proportion_interval(hits, groups, weights) if self.resamples else None
        return Metric(float(np.average(hits, weights=weights)), interval, format=".1%")

    def add_proportion(
        self, section: ReportSection, key: str, hits: np.ndarray, among: np.ndarray | None = None, **place: str
    ) -> Metric:
        """Add a `proportion`, and where patients differ in their numbers of images, `<key>_by_patient` beside it."""
        place, groups = {"row": self.title(key)} | place, self.images.groups
        metric = section.add(key, self.proportion(hits, among), **place)
        if counts_differ(groups):
            by_patient = self.proportion(hits, among, patient_weights(groups))
            section.add(f"{key}_by_patient", by_patient, column="By patient", **place)
        return metric


Evaluation = Callable[[EvaluationContext], ReportSection]


def evaluate(evaluation: Evaluation, context: EvaluationContext) -> ReportSection:
    """Run an Evaluation, or say why these images do not allow it."""
    try:
        return evaluation(context)
    except UndefinedError as error:
        return ReportSection(type(evaluation).__name__, notes=[f"Not measured: {error}."])


def mean(values: np.ndarray, among: np.ndarray | None = None) -> float:
    """The mean over all images, or over those under a mask."""
    values = values if among is None else values[among]
    if not len(values):
        raise UndefinedError("there are no such images")
    return float(values.mean())
