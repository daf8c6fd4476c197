"""The metrics of a segmentation. Pixels are not independent, so every interval resamples patients or sequences."""

from functools import partial

import numpy as np

from uq_lightning.core.errors import InputError, UndefinedError, listing
from uq_lightning.core.record import Record
from uq_lightning.evaluations.by_task import Calibration, Discrimination
from uq_lightning.evaluations.context import EvaluationContext, mean
from uq_lightning.evaluations.curves import DIAGONAL, referral_chart, referral_series
from uq_lightning.evaluations.section import Headline, Lines, ReportSection, Series
from uq_lightning.metrics.patients import patient_weights
from uq_lightning.metrics.pixels import binned_error, dice_by_image, mean_iou
from uq_lightning.metrics.referral import area_under_risk_coverage, retained_error

_MOST_CLASSES = 40  # that get rows of their own in the calibration's table


def per_pixel(sums: np.ndarray, pixels: np.ndarray) -> float:
    if not pixels.any():
        raise UndefinedError("no pixel has a label")
    return float(sums.sum() / pixels.sum())


def labelled_pixels(record: Record) -> np.ndarray:
    return record.overlaps[..., 2].sum(1)


def _iou_gain(overlaps: np.ndarray, baseline: np.ndarray) -> float:
    return mean_iou(overlaps) - mean_iou(baseline)


def _pooled_dice(overlaps: np.ndarray) -> float:
    """One class's Dice over the pixels of all images together, which is 2 IoU / (1 + IoU)."""
    return 2 - 2 / (1 + mean_iou(overlaps))


def overlap(context: EvaluationContext, settings: Discrimination) -> ReportSection:
    record, section = context.labelled, ReportSection("Overlap")
    counts, first = record.overlaps, record.first_object
    section.add("dice", context.estimate(mean, record.dice), context.title("dice"))
    section.add("miou", context.estimate(mean_iou, counts), context.title("miou"))
    pixels = labelled_pixels(record)
    section.add("accuracy", context.estimate(per_pixel, counts[..., 0].sum(1), pixels, format=".1%"), "Pixel accuracy")
    if record.sampled:
        once, gain = dice_by_image(record.one_pass[:, first:]), partial(context.estimate, format="+.4f")
        section.add("dice_one_pass", context.estimate(mean, once), context.title("dice"), "One pass")
        section.add("miou_one_pass", context.estimate(mean_iou, record.one_pass), context.title("miou"), "One pass")
        section.add("dice_gain", gain(mean, record.dice - once), context.title("dice"), "The draws add")
        section.add("miou_gain", gain(_iou_gain, counts, record.one_pass), context.title("miou"), "The draws add")
    for position, name in enumerate(record.names if len(record.names) <= settings.max_classes else ()):
        own = counts[:, position : position + 1]
        share = context.estimate(per_pixel, own[:, 0, 2], pixels, format=".2%", interval=False)
        section.add(f"class_{name}/iou", context.estimate(mean_iou, own), name, "IoU", "Class")
        section.add(f"class_{name}/dice", context.estimate(_pooled_dice, own), name, "Dice of all its pixels", "Class")
        section.add(f"class_{name}/share", share, name, "Share of the pixels", "Class")
    present = int(counts[..., 1:].any((0, 2)).sum())
    about = "each class but the background" if first else "each class"
    for key, detail in (
        ("dice", f"Each image's mean over {about} that its mask or label has. 1 is perfect."),
        ("miou", f"The mean over the {present} classes, of all the images' pixels together."),
    ):
        section.headlines.append(Headline(context.title(key), section[key], detail))
    totals = counts.sum(0)
    if lost := [name for name, (both, _, true) in zip(record.names, totals, strict=True) if true and not both]:
        section.warnings.append(f"The model finds no pixel of {listing(lost, 20)}.")
    return section


def require_bins(settings: Calibration, bins: int) -> None:
    if (settings.bins, settings.binning) != (bins, "width"):
        raise InputError(
            f"A segmentation counts its pixels in {bins} bins of equal width as it goes. For another number, set it "
            "for both the calibration and the task: task.bins, or uq.tasks.Segmentation(bins=…)."
        )


def calibration(context: EvaluationContext, settings: Calibration) -> ReportSection:
    record, section = context.labelled, ReportSection("Calibration")
    require_bins(settings, record.top.shape[2])
    top, pixels, estimate = record.top.sum(1), labelled_pixels(record), partial(context.estimate, format=".4f")
    ece = section.add("ece", estimate(binned_error, top), "Expected calibration error (ECE) of the pixels")
    if (before := record.values.get("uncalibrated")) is not None:
        section.add("ece_uncalibrated", estimate(binned_error, before), "The same before the temperature")
    section.add("classwise_ece", estimate(binned_error, record.classwise), "Class-wise ECE")
    section.add("nll", estimate(per_pixel, record.losses[:, 0], pixels), f"{context.title('nll')} (nats)")
    section.add("brier", estimate(per_pixel, record.losses[:, 1], pixels), "Brier score")
    section.add("miou", context.estimate(mean_iou, record.overlaps), "Mean IoU, which calibration leaves as it is")
    curves = [DIAGONAL, _reliability("All pixels", top.sum(0))]
    for position, name in enumerate(record.names if len(record.names) <= _MOST_CLASSES else ()):
        for key, column, tables in (
            ("ece", "ECE of its probability", record.classwise),
            ("ece_predicted", "ECE where it is predicted", record.top),
        ):
            section.add(f"class_{name}/{key}", estimate(binned_error, tables[:, position]), name, column, "Class")
        if record.first_object and 0 < position < 6:
            curves.append(_reliability(f"Predicted to be {name}", record.top[:, position].sum(0)))
    detail = "The commonest class swamps it, so see each class's too."
    section.headlines.append(Headline(context.title("ece"), ece, detail))
    caption = "Of pixels. Points below the diagonal are overconfident."
    section.charts["reliability"] = Lines("Reliability diagram", caption, "Confidence", "Accuracy", curves)
    return section


def _reliability(label: str, table: np.ndarray) -> Series:
    pixels, claimed, hits = table[table[:, 0] > 0].T
    return Series(label, claimed / pixels, hits / pixels)


def referral(context: EvaluationContext, _: object) -> ReportSection:
    record, section = context.labelled, ReportSection("Which masks to trust")
    columns = record.uncertainty, record.dice
    surer = context.estimate(partial(retained_error, referred=0.5), *columns)
    section.add("dice@0.5", surer, "Dice of the surer half")
    detail = f"By expected Dice, without the labels. That of all images is {record.dice.mean():.3f}."
    section.headlines.append(Headline("Dice of the surer half", surer, detail))
    if record.refer is not None:
        section.add("referred", context.proportion(record.refer), context.title("referred"))
        section.add("dice_kept", context.estimate(mean, record.dice, ~record.refer), "Dice of the images kept")
    area = context.estimate(area_under_risk_coverage, record.uncertainty, 1 - record.dice)
    section.add("aurc", area, "Risk-coverage area, of 1 − Dice")
    excess = context.estimate(mean, record.expected_dice - record.dice, format="+.3f")
    section.add("dice_overconfidence", excess, "Expected Dice less the true one")
    curves = [
        referral_series("By expected Dice", partial(retained_error, *columns)),
        referral_series("The best possible", partial(retained_error, -record.dice, record.dice), dashed=True),
    ]
    caption = "The Dice of the images kept, as those with the lowest expected Dice are referred. Higher is better."
    section.charts["referral"] = referral_chart("Dice", curves, record.dice.mean(), caption)
    points = Series("", record.expected_dice, record.dice, "dots")
    caption = "Each dot is an image. Those at the lower right are confident failures."
    section.charts["expected_dice"] = Lines(
        "Expected and true Dice", caption, "Expected Dice", "Dice", [DIAGONAL, points]
    )
    return section


def outer_masks(context: EvaluationContext, _: object) -> ReportSection:
    record, section = context.predictions, ReportSection("Outer masks")
    if record.outer is None:
        return section
    if not len(rows := np.flatnonzero(context.labelled.outer[:, 0, 1])):
        raise UndefinedError("no image shows the object")
    own, outer = context.select(rows), record.outer[rows]
    missed, areas = 1 - outer[:, 0, 0] / outer[:, 0, 1], outer[:, :2, 0].sum(1) / outer[:, 0, 1]
    share = own.proportion(missed, weights=patient_weights(record.groups[rows]))
    section.add("set_missed", share, "Share of the object that is missed, by patient")
    area = section.add("set_area", own.estimate(np.median, areas, format=".2f"), "Area over the object's, median")
    total = context.estimate(per_pixel, record.outer[:, :2, 0].sum(1), record.outer[:, 0, 1], format=".2f")
    section.add("set_area_total", total, "The same of all images together")
    section.add("set_missed_most", own.proportion(missed > 0.5), "Images in which most of it is missed")
    detail = f"Among images that show it. An outer mask has a median {area} times its area."
    section.headlines.append(Headline(context.title("set_missed"), share, detail))
    return section
