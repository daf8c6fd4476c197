"""A model on a set of images: what every Evaluation is given."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from uq_lightning.data.gathering import LARGEST_BATCH, Measure, Values, collect
from uq_lightning.data.image_set import ImageSet
from uq_lightning.errors import UndefinedError
from uq_lightning.evaluations.findings import Findings, Metric
from uq_lightning.metrics.intervals import bootstrap_interval, proportion_interval
from uq_lightning.runtime import device_of


@dataclass(frozen=True)
class Trial:
    """Under DDP every process runs the same Evaluations in the same order, and they divide the images.

    Attributes:
        resamples: Of the bootstrap; 0 leaves intervals out.
        known: The model's record on these images, where it has been computed already.
    """

    model: Any
    images: ImageSet
    resamples: int = 1000
    known: Any = None

    @cached_property
    def predictions(self) -> Any:
        return self.model.predict(self.images, shared=True) if self.known is None else self.known

    def limited(self, max_images: int | None) -> Self:
        """The same trial on a fixed random sample."""
        images = self.images.sample(max_images)
        return self if images is self.images else replace(self, images=images, known=None)

    def collect(self, measure: Measure, title: str, most: int = LARGEST_BATCH) -> Values:
        """Other per-image values than the model's own."""
        return collect(measure, self.images, device_of(self.model), title, shared=True, most=most)

    def by_id(self, values: np.ndarray) -> dict[str, object]:
        return dict(zip(self.images.ids, values.tolist(), strict=True))

    def estimate(
        self, statistic: Callable[..., Any], *columns: np.ndarray, format: str = ".3f", interval: bool = True
    ) -> Metric:
        """A statistic of per-image columns, with its interval over resampled patients."""
        try:
            value = float(statistic(*columns))
        except UndefinedError as error:
            return Metric(None, reason=str(error))
        if not math.isfinite(value):
            return Metric(None, reason="it is not finite")
        resamples = self.resamples if interval else 0
        return Metric(value, bootstrap_interval(statistic, columns, self.images.groups, resamples), format=format)

    def proportion(self, hits: np.ndarray, among: np.ndarray | None = None) -> Metric:
        """The share of hits, among all images or those under a mask."""
        among = np.ones(len(hits), bool) if among is None else among
        metric = self.estimate(mean, hits[among], format=".1%", interval=False)
        if metric.value is None or not self.resamples:
            return metric
        return replace(metric, interval=proportion_interval(hits[among], self.images.groups[among]))


Evaluation = Callable[[Trial], Findings]


def evaluate(evaluation: Evaluation, trial: Trial) -> Findings:
    """Run an Evaluation, or say why these images do not allow it."""
    try:
        return evaluation(trial)
    except UndefinedError as error:
        return Findings(type(evaluation).__name__, notes=[f"Not measured: {error}."])


def mean(values: np.ndarray) -> float:
    if not len(values):
        raise UndefinedError("there are no such images")
    return float(values.mean())
