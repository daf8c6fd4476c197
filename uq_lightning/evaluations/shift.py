"""Accuracy and calibration on corrupted images (Ovadia et al. 2019)."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from uq_lightning.core.errors import InputError, UndefinedError, listing
from uq_lightning.core.settings import Count, settings, storable
from uq_lightning.data.corruptions import SEVERITIES, Corruptions
from uq_lightning.data.image_set import ImageSet
from uq_lightning.data.public import published_corruptions
from uq_lightning.evaluations.context import EvaluationContext
from uq_lightning.evaluations.curves import DIAGONAL, share_at_most
from uq_lightning.evaluations.section import Chart, Headline, Lines, Metric, ReportSection, Series
from uq_lightning.metrics.calibration import (
    bin_of,
    calibrated_errors,
    expected_calibration_error,
    negative_log_likelihood,
)
from uq_lightning.models.model import Model

Severities = tuple[Literal[1, 2, 3, 4, 5], ...]

_FEWEST_IN_BIN = 20
_METRICS = {
    "accuracy": ("Accuracy", ".1%"),
    "ece": ("ECE", ".3f"),
    "ece_uncalibrated": ("ECE before calibration", ".3f"),
    "ece_floor": ("ECE if perfectly calibrated", ".3f"),
    "nll": ("NLL", ".3f"),
    "nll_uncalibrated": ("NLL before calibration", ".3f"),
}


@storable
@settings
class Shift:
    """Corrupts the test images on the fly (Ovadia et al. 2019).

    `types` defaults to those that the family sets apart for scoring.

    Example:
        ```python
        network = uq.nn.SmallConvNet(widths=(4,), hidden=8).build(classes=3, shape=(3, 8, 8))
        data = torch.utils.data.TensorDataset(torch.rand(6, 3, 8, 8), torch.arange(6) % 3)
        evaluation = uq.evaluations.Shift(uq.data.SimpleCorruptions(), severities=[3])
        print(uq.evaluate(network, data, evaluations=[evaluation])["test/shift/ece"])
        ```
    """

    corruptions: Corruptions
    types: tuple[str, ...] = ()
    severities: Severities = SEVERITIES  # type: ignore[assignment]
    max_images: Count | None = None

    reads = ("log_probs",)

    def check(self, model: Model, images: ImageSet | None = None) -> None:
        self.corruptions.require(self.types)
        self.corruptions.check(model.preprocessing.shape)

    def __call__(self, context: EvaluationContext) -> ReportSection:
        clean = context.images.sample(self.max_images)

        def corrupted(name: str, severity: int) -> ImageSet:
            return self.corruptions.apply(clean, [name], severity)

        return _benchmark(context, clean, self.types or self.corruptions.scoring, self.severities, corrupted)


@settings
class PublishedShift:
    """Reads CIFAR-10-C or ImageNet-C (Hendrycks and Dietterich 2019) from `root`. `types` defaults to all there.

    Example:
        ```python
        evaluation = uq.evaluations.PublishedShift("CIFAR-10-C", types=["fog"], severities=[5])
        ```
    """

    root: Path
    types: tuple[str, ...] = ()
    severities: Severities = SEVERITIES  # type: ignore[assignment]
    max_images: Count | None = None

    reads = ("log_probs",)

    def check(self, model: Model, images: ImageSet | None = None) -> None:
        present = published_corruptions(self.root)
        if absent := [name for name in self.types if name not in present]:
            raise InputError(f"{self.root} has no {listing(absent)}. It has {listing(present, 20)}.")

    def __call__(self, context: EvaluationContext) -> ReportSection:
        sources, model = published_corruptions(self.root), context.model
        tested, matched = {Path(name).stem for name in context.images.ids}, []

        def corrupted(name: str, severity: int) -> ImageSet:
            images = ImageSet.of(sources[name](severity), model.preprocessing, model.classes)
            # ImageNet-C is all of ImageNet's validation set, on a part of which the model may have been fitted.
            copies = np.array([Path(name).stem in tested for name in images.ids])
            matched.append(copies.any())
            images = images.subset(copies) if copies.any() else images
            return replace(images, workers=context.images.workers).sample(self.max_images)

        clean = context.images.sample(self.max_images)
        section = _benchmark(context, clean, self.types or [*sources], self.severities, corrupted)
        section.notes.append(
            "Only the files that are named like a test image were used."
            if all(matched)
            else "These images could not be matched with the test images by name. If any is a damaged copy of one "
            "that the model was fitted on, the metrics flatter it."
        )
        return section


def _benchmark(
    context: EvaluationContext,
    clean: ImageSet,
    types: Sequence[str],
    severities: Sequence[int],
    corrupted: Callable[[str, int], ImageSet],
) -> ReportSection:
    fitted = [name for step in context.model.posthoc for name in step.fitted_corruptions if name in types]
    if not (scored := [name for name in dict.fromkeys(types) if name not in fitted]) or not severities:
        raise UndefinedError("no corruption is left that calibration was not fitted on")
    rows = [{"type": "clean", "severity": 0} | _accuracy_and_calibration(context, clean)]
    for name in scored:
        rows += [
            {"type": name, "severity": level} | _accuracy_and_calibration(context, corrupted(name, level))
            for level in sorted({*severities})
        ]
    table = pd.DataFrame(rows)
    section = ReportSection("Under shift")
    section.notes.append(
        f"Each type and severity is predicted as one input, of up to {table['images'].max():,} images. Means are over "
        f"the {len(scored)} types. ECE has 15 bins of equal width."
    )
    if fitted:
        section.notes.append(f"Calibration was fitted on {listing(fitted)}, so that is left out.")
    _tabulate(section, table)
    cells = {key: section[f"shift/{key}"] for key in _METRICS}
    detail = f"It is {cells['ece_uncalibrated']} before calibration. Accuracy is {cells['accuracy']}."
    section.headlines.append(Headline("Mean ECE under shift", cells["ece"], detail))
    section.charts = _by_severity(table) | _of_confidence(table)
    return section


def _accuracy_and_calibration(context: EvaluationContext, images: ImageSet) -> dict[str, Any]:
    if images.labels is None:
        raise UndefinedError("the images have no labels")
    raw = context.model.predict_raw(images, shared=context.shared)
    record = context.model.apply_steps(raw)
    metrics = {
        "images": len(record),
        "confidences": record.confidence,
        "correct": ~record.errors,
        "confidence": record.confidence.mean(),
        "accuracy": 1 - record.errors.mean(),
        "ece_floor": calibrated_errors(record.confidence, 15, "width", 20, ~record.errors, images.groups).mean(),
    }
    for suffix, each in {"": record, "_uncalibrated": raw}.items():
        metrics[f"ece{suffix}"] = expected_calibration_error(each.probs, images.labels)
        metrics[f"nll{suffix}"] = negative_log_likelihood(each.log_probs, images.labels)
    return metrics


def _tabulate(section: ReportSection, table: pd.DataFrame) -> None:
    shifted = table[table["severity"] > 0]
    for key, (title, format) in _METRICS.items():

        def metric(value: float, format: str = format) -> Metric:
            return (
                Metric(float(value), format=format) if np.isfinite(value) else Metric(None, reason="it is not finite")
            )

        for severity, mean in table.groupby("severity")[key].mean().items():
            section.add(f"shift/{key}@{severity}", metric(mean), str(severity or "Clean"), title, "Severity")
        section.add(f"shift/{key}", metric(shifted[key].mean()), "All but clean", title, "Severity")
        for name, severity, value in (
            shifted[["type", "severity", key]].to_numpy() if key in ("accuracy", "ece") else ()
        ):
            section.add(f"shift/{name}/{key}@{severity}", metric(value), name, f"Severity {severity}", title)


def _by_severity(table: pd.DataFrame) -> dict[str, Chart]:
    means = table.groupby("severity")[["ece", "ece_uncalibrated", "confidence", "accuracy"]].mean()

    def mean(label: str, key: str, style: Any = "marked") -> Series:
        return Series(label, means.index.to_numpy(), means[key].to_numpy(), style)

    def boxes(label: str, key: str) -> Series:
        return Series(label, table["severity"].to_numpy(), table[key].to_numpy(), "boxes")

    averaged = "The mean over the corruption types. Severity 0 is clean."
    spread = "Over the corruption types: median, quartiles and extremes. Severity 0 is clean."
    errors = [mean("As predicted", "ece"), mean("Before calibration", "ece_uncalibrated", "solid")]
    spreads = [boxes("As predicted", "ece"), boxes("Before calibration", "ece_uncalibrated")]
    confidence = [mean("Mean top probability", "confidence"), mean("Accuracy", "accuracy", "dashed")]
    return {
        "shift_mean_ece": Lines("ECE by severity", averaged, "Severity", "Mean ECE", errors),
        "shift_ece": Lines("Spread of ECE over corruptions", spread, "Severity", "ECE", spreads),
        "shift_confidence": Lines("Confidence beside accuracy", averaged, "Severity", "Probability", confidence),
        "shift_accuracy": Lines("Accuracy under shift", spread, "Severity", "Accuracy", [boxes("", "accuracy")]),
    }


def _of_confidence(table: pd.DataFrame) -> dict[str, Chart]:
    shifted = table[table["severity"] > 0]
    images = pd.DataFrame({key: np.concatenate(shifted[key].tolist()) for key in ("confidences", "correct")})
    bins = images.groupby(bin_of(images["confidences"].to_numpy(), 15, "width"))
    points = bins.mean()[bins.size() >= min(_FEWEST_IN_BIN, bins.size().max())]
    line = Series("", points["confidences"].to_numpy(), points["correct"].to_numpy(), "marked")
    caption = f"All corrupted images, in bins of {_FEWEST_IN_BIN} or more. Below the diagonal is overconfident."
    reliability = Lines("Reliability under shift", caption, "Confidence", "Accuracy", [DIAGONAL, line])
    grid, curves = np.linspace(0, 1, 101), []
    for severity, each in table.groupby("severity")["confidences"]:
        shares = share_at_most(np.concatenate(each.tolist()), grid)
        curves.append(Series(f"Severity {severity}" if severity else "Clean", grid, shares))
    caption = "A line that rises sooner is less confident."
    top = Lines("Top probability", caption, "Top probability", "Share of images at or below", curves, "panels")
    return {"shift_reliability": reliability, "shift_top_probability": top}
