"""The metrics of a segmentation. Pixels are not independent, so every interval resamples patients or sequences."""

from functools import partial

import numpy as np

from uq_lightning.core.errors import InputError, UndefinedError, listing
from uq_lightning.core.record import Record
from uq_lightning.evaluations.by_task import Calibration, Discrimination
from uq_lightning.evaluations.context import EvaluationContext, mean
from uq_lightning.evaluations.curves import DIAGONAL, random_referral, referral_series
from uq_lightning.evaluations.section import Headline, Lines, ReportSection, Series
from uq_lightning.metrics.patients import patient_weights
from uq_lightning.metrics.pixels import binned_error, dice_by_image, mean_iou
from uq_lightning.metrics.referral import area_under_risk_coverage, retained_error
from uq_lightning.tasks.segmentation.columns import first_object

_MOST_CLASSES = 40  # that get rows of their own in the calibration's table


def _labelled(context: EvaluationContext) -> tuple[Record, tuple[str, ...]]:
    context.predictions.known_labels  # noqa: B018 - without labels, nothing here is defined
    return context.predictions, context.model.task.names  # type: ignore[attr-defined]


def per_pixel(sums: np.ndarray, pixels: np.ndarray) -> float:
    if not pixels.any():
        raise UndefinedError("no pixel has a label")
    return float(sums.sum() / pixels.sum())


def labelled_pixels(record: Record) -> np.ndarray:
    return record.overlaps[..., 2].sum(1)


def overlap(context: EvaluationContext, settings: Discrimination) -> ReportSection:
    (record, names), found = _labelled(context), ReportSection("Overlap")
    counts, first = record.overlaps, first_object(record)
    dice = found.add("dice", context.estimate(mean, record.dice), context.title("dice"))
    iou = found.add("miou", context.estimate(mean_iou, counts), context.title("miou"))
    found.add(
        "accuracy",
        context.estimate(per_pixel, counts[..., 0].sum(1), labelled_pixels(record), format=".1%"),
        "Pixel accuracy",
    )
    if record.sampled:
        once = dice_by_image(record.one_pass[:, first:])
        found.add("dice_one_pass", context.estimate(mean, once), context.title("dice"), "One pass")
        found.add("miou_one_pass", context.estimate(mean_iou, record.one_pass), context.title("miou"), "One pass")
        found.add(
            "dice_gain",
            context.estimate(mean, record.dice - once, format="+.4f"),
            context.title("dice"),
            "The draws add",
        )
        gain = context.estimate(
            lambda ours, theirs: mean_iou(ours) - mean_iou(theirs), counts, record.one_pass, format="+.4f"
        )
        found.add("miou_gain", gain, context.title("miou"), "The draws add")
    for position, name in enumerate(names if len(names) <= settings.max_classes else ()):
        own = counts[:, position : position + 1]
        found.add(f"class_{name}/iou", context.estimate(mean_iou, own), name, "IoU", "Class")
        found.add(
            f"class_{name}/dice",
            context.estimate(lambda each: 2 - 2 / (1 + mean_iou(each)), own),
            name,
            "Dice of all its pixels",
            "Class",
        )
        found.add(
            f"class_{name}/share",
            context.estimate(per_pixel, own[:, 0, 2], labelled_pixels(record), format=".2%", interval=False),
            name,
            "Share of the pixels",
            "Class",
        )
    present = int(counts[..., 1:].any((0, 2)).sum())
    about = "each class but the background" if first else "each class"
    found.headlines += [
        Headline(
            context.title("dice"), dice, f"Each image's mean over {about} that its mask or label has. 1 is perfect."
        ),
        Headline(
            context.title("miou"), iou, f"The mean over the {present} classes, of all the images' pixels together."
        ),
    ]
    totals = counts.sum(0)
    if lost := [name for name, (both, _, true) in zip(names, totals, strict=True) if true and not both]:
        found.warnings.append(f"The model finds no pixel of {listing(lost, 20)}.")
    return found


def require_bins(settings: Calibration, bins: int) -> None:
    if (settings.bins, settings.binning) != (bins, "width"):
        raise InputError(
            f"A segmentation counts its pixels in {bins} bins of equal width as it goes. For another number, set it "
            "for both the calibration and the task: task.bins, or uq.tasks.Segmentation(bins=…)."
        )


def calibration(context: EvaluationContext, settings: Calibration) -> ReportSection:
    (record, names), found = _labelled(context), ReportSection("Calibration")
    require_bins(settings, record.top.shape[2])
    top, pixels, estimate = record.top.sum(1), labelled_pixels(record), partial(context.estimate, format=".4f")
    ece = found.add("ece", estimate(binned_error, top), "Expected calibration error (ECE) of the pixels")
    if (before := record.values.get("uncalibrated")) is not None:
        found.add("ece_uncalibrated", estimate(binned_error, before), "The same before the temperature")
    found.add("classwise_ece", estimate(binned_error, record.classwise), "Class-wise ECE")
    found.add("nll", estimate(per_pixel, record.losses[:, 0], pixels), f"{context.title('nll')} (nats)")
    found.add("brier", estimate(per_pixel, record.losses[:, 1], pixels), "Brier score")
    found.add("miou", context.estimate(mean_iou, record.overlaps), "Mean IoU, which calibration leaves as it is")
    curves = [DIAGONAL, _reliability("All pixels", top.sum(0))]
    for position, name in enumerate(names if len(names) <= _MOST_CLASSES else ()):
        for key, column, tables in (
            ("ece", "ECE of its probability", record.classwise),
            ("ece_predicted", "ECE where it is predicted", record.top),
        ):
            found.add(f"class_{name}/{key}", estimate(binned_error, tables[:, position]), name, column, "Class")
        if first_object(record) and 0 < position < 6:
            curves.append(_reliability(f"Predicted to be {name}", record.top[:, position].sum(0)))
    detail = "The commonest class swamps it, so see each class's too."
    found.headlines.append(Headline(context.title("ece"), ece, detail))
    caption = "Of pixels. Points below the diagonal are overconfident."
    found.charts["reliability"] = Lines("Reliability diagram", caption, "Confidence", "Accuracy", curves)
    return found


def _reliability(label: str, table: np.ndarray) -> Series:
    pixels, claimed, hits = table[table[:, 0] > 0].T
    return Series(label, claimed / pixels, hits / pixels)


def referral(context: EvaluationContext, _: object) -> ReportSection:
    record, found = _labelled(context)[0], ReportSection("Which masks to trust")
    columns = record.uncertainty, record.dice
    surer = found.add(
        "dice@0.5", context.estimate(partial(retained_error, referred=0.5), *columns), "Dice of the surer half"
    )
    detail = f"By expected Dice, without the labels. That of all images is {record.dice.mean():.3f}."
    found.headlines.append(Headline("Dice of the surer half", surer, detail))
    if record.refer is not None:
        found.add("referred", context.proportion(record.refer), context.title("referred"))
        found.add(
            "dice_kept",
            context.estimate(lambda dice, refer: mean(dice[~refer]), record.dice, record.refer),
            "Dice of the images kept",
        )
    found.add(
        "aurc",
        context.estimate(area_under_risk_coverage, record.uncertainty, 1 - record.dice),
        "Risk-coverage area, of 1 − Dice",
    )
    found.add(
        "dice_overconfidence",
        context.estimate(mean, record.expected_dice - record.dice, format="+.3f"),
        "Expected Dice less the true one",
    )
    found.charts["referral"] = Lines(
        "Referral curve",
        "The Dice of the images kept, as those with the lowest expected Dice are referred. Higher is better.",
        "Images referred (%)",
        "Dice",
        [
            referral_series("By expected Dice", partial(retained_error, *columns)),
            referral_series("The best possible", partial(retained_error, -record.dice, record.dice), dashed=True),
            random_referral(record.dice.mean()),
        ],
    )
    points = Series("", record.expected_dice, record.dice, "dots")
    caption = "Each dot is an image. Those at the lower right are confident failures."
    found.charts["expected_dice"] = Lines(
        "Expected and true Dice", caption, "Expected Dice", "Dice", [DIAGONAL, points]
    )
    return found


def outer_masks(context: EvaluationContext, _: object) -> ReportSection:
    record, found = context.predictions, ReportSection("Outer masks")
    if record.outer is None:
        return found
    record.known_labels  # noqa: B018 - without labels, nothing here is defined
    if not len(rows := np.flatnonzero(record.outer[:, 0, 1])):
        raise UndefinedError("no image shows the object")
    own, outer = context.select(rows), record.outer[rows]
    missed, areas = 1 - outer[:, 0, 0] / outer[:, 0, 1], outer[:, :2, 0].sum(1) / outer[:, 0, 1]
    share = found.add(
        "set_missed",
        own.proportion(missed, weights=patient_weights(record.groups[rows])),
        "Share of the object that is missed, by patient",
    )
    area = found.add("set_area", own.estimate(np.median, areas, format=".2f"), "Area over the object's, median")
    found.add(
        "set_area_total",
        context.estimate(per_pixel, record.outer[:, :2, 0].sum(1), record.outer[:, 0, 1], format=".2f"),
        "The same of all images together",
    )
    found.add("set_missed_most", own.proportion(missed > 0.5), "Images in which most of it is missed")
    detail = f"Among images that show it. An outer mask has a median {area} times its area."
    found.headlines.append(Headline(context.title("set_missed"), share, detail))
    return found
