"""Out-of-distribution detection: whether uncertainty tells unfamiliar images from the test images."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from uq_lightning.core.settings import Count, settings
from uq_lightning.data.folders import Unlabelled
from uq_lightning.data.image_set import ImageSet
from uq_lightning.evaluations.curves import DIAGONAL, SCORE_NAMES, roc_series
from uq_lightning.evaluations.findings import Findings, Headline, Lines
from uq_lightning.evaluations.trial import Trial
from uq_lightning.metrics.discrimination import area_under_roc, average_precision, false_positive_rate
from uq_lightning.models.model import Model

_METRICS: dict[str, tuple[str, Callable[..., float]]] = {
    "auroc": ("AUROC", area_under_roc),
    "aupr": ("AUPR", average_precision),
    "fpr95": ("FPR at 95% TPR", partial(false_positive_rate, sensitivity=0.95)),
}


@settings
class Unfamiliar:
    """Out-of-distribution detection of the folder `images`, beside the test images; up to `max_images` of each.

    Example:
        ```python
        evaluation = uq.evaluations.Unfamiliar(images="FOLDER", max_images=1000)  # for a model of `uq.load`
        ```
    """

    images: Path
    max_images: Count | None = None

    def check(self, model: Model, images: ImageSet | None = None) -> None:
        """Before training it also reads the images, so that a broken one does not stop the run afterwards."""
        others = self._others(model)
        if images is not None:
            others.survey()

    def _others(self, model: Model) -> ImageSet:
        return ImageSet.of(Unlabelled(self.images).read(), model.preprocessing, None).sample(self.max_images)

    def __call__(self, trial: Trial) -> Findings:
        own = trial.images.sample(self.max_images)
        others = self._others(trial.model)
        # As one input, or a step that looks at the whole input would give away which folder an image is from.
        mixed = replace(trial, images=own.beside(others), known=None)
        is_unfamiliar, found = np.arange(len(mixed.images)) >= len(own), Findings("Unfamiliar images")
        found.notes.append(
            f"{len(others):,} images from {self.images} are the positives, beside {len(own):,} test images. By chance, "
            f"AUROC is 0.5 and AUPR {is_unfamiliar.mean():.2f}. FPR is the share of test images flagged by the "
            "threshold that catches 95% of the unfamiliar ones."
        )
        curves, record = [DIAGONAL], mixed.predictions
        scores = ({"distance": record.distance} if trial.model.familiarity else {}) | record.task.uncertainties(record)
        for colour, (name, values) in enumerate(scores.items()):
            for key, (title, statistic) in _METRICS.items():
                metric = mixed.estimate(statistic, values, is_unfamiliar)
                found.add(f"unfamiliar/{name}/{key}", metric, SCORE_NAMES.get(name, name), title, "Score")
            curves += roc_series(SCORE_NAMES.get(name, name), values, is_unfamiliar, colour, dashed=False)
        first = next(iter(scores))
        metric = found.cells[f"unfamiliar/{first}/auroc"].metric
        found.headlines.append(Headline("AUROC for unfamiliar images", metric, f"By {SCORE_NAMES.get(first, first)}."))
        found.charts["unfamiliar"] = Lines(
            "Finding unfamiliar images",
            "Nearer the top left is better.",
            "Test images flagged",
            "Unfamiliar ones flagged",
            curves,
        )
        return found
