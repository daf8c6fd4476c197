"""Galleries of a classifier's most telling test images, with maps of the regions that drove each score."""

import numpy as np
import torch
from torch import Tensor

from uq_lightning.core.record import Record
from uq_lightning.data.augmentation import Augmentation
from uq_lightning.data.classes import Classes
from uq_lightning.data.image_set import Batch
from uq_lightning.evaluations.by_task import Examples
from uq_lightning.evaluations.context import EvaluationContext
from uq_lightning.evaluations.section import Gallery, ReportSection
from uq_lightning.nn.saliency import saliency_maps
from uq_lightning.posthoc.screening import ScreeningRule, screening_rules
from uq_lightning.predictors.augmentation import TestTimeAugmentation

_SHOWN_DRAWS = 7  # with the image itself, a row of eight


def examples(context: EvaluationContext, settings: Examples) -> ReportSection:
    record, section = context.predictions, ReportSection("Images")
    rule = next(iter(screening_rules(context.model.posthoc)), None)
    for title, caption, ranked in _by_screening(record) if rule else _by_uncertainty(record):
        if len(chosen := ranked[: settings.count]):
            texts = [_describe(record, context.model.classes, row) for row in chosen]
            photographs = [context.images.photograph(row) for row in chosen]
            maps = _maps(context.select(chosen), rule) if settings.maps else None
            section.galleries.append(Gallery(title, caption, context.pixels(chosen), texts, photographs, maps))
    predictor = context.model.predictor
    if isinstance(predictor, TestTimeAugmentation) and isinstance(predictor.augment, Augmentation):
        section.galleries.append(_draws(context, predictor.augment, predictor.uniforms(_SHOWN_DRAWS)))
    if settings.maps:
        subject = "the probability of disease" if rule else "the predicted class"
        section.notes.append(
            f"On the left is the image. On the right is what the network saw, with the regions that raised "
            f"{subject} most marked in cyan. Each map is scaled to its own strongest region, so every image has "
            "some. A map shows where the network looked; it is not a finding."
        )
    return section


def _draws(context: EvaluationContext, augment: Augmentation, uniforms: Tensor) -> Gallery:
    """A few images, from the most certain to the least, each followed by its first draws."""
    order = np.argsort(context.predictions.uncertainty, kind="stable")
    chosen = order[np.unique(np.linspace(0, len(order) - 1, 4).astype(int))]
    rows = [
        torch.cat([image[None], augment.transform(image.expand(len(uniforms), *image.shape), uniforms)])
        for image in torch.from_numpy(context.pixels(chosen))
    ]
    caption = f"Each row is an image and its first {len(uniforms)} draws. The top one is the most certain."
    return Gallery("Draws", caption, torch.cat(rows).numpy(), [])


def _by_uncertainty(record: Record) -> list[tuple[str, str, np.ndarray]]:
    order = np.argsort(record.uncertainty, kind="stable")
    galleries = [("Most certain", "Lowest uncertainty.", order), ("Least certain", "Highest uncertainty.", order[::-1])]
    if record.labels is not None:
        caption = "The wrong predictions that referral would catch last. Check their labels too."
        galleries.append(("Confident mistakes", caption, order[record.errors[order]]))
    return galleries


def _by_screening(record: Record) -> list[tuple[str, str, np.ndarray]]:
    assert record.screening is not None
    table = record.screening.sort_values("p_positive", ascending=False, kind="stable")
    order, called = table.index.to_numpy(), table["positive"].to_numpy(bool)
    if "has_disease" not in table:
        return [("Positive", "The highest probabilities of disease.", order[called])]
    ill = table["has_disease"].to_numpy(bool)
    galleries = [
        ("Disease that was found", "The highest probabilities.", order[ill & called]),
        ("Disease that was missed", "The lowest probabilities. Check their labels too.", order[ill & ~called][::-1]),
        ("False alarms", "The highest probabilities without disease. Check their labels too.", order[~ill & called]),
    ]
    if record.unfamiliar is not None:
        farthest = np.argsort(-record.scores["distance"], kind="stable")
        galleries.append(
            ("Unfamiliar", "The farthest from the training images.", farthest[record.unfamiliar[farthest]])
        )
    return galleries


def _maps(context: EvaluationContext, rule: ScreeningRule | None) -> np.ndarray:
    predicted = torch.from_numpy(context.predictions.predicted)
    network, count = context.model.first_network, len(context.model.classes)

    def measure(batch: Batch) -> dict[str, Tensor]:
        inside = torch.tensor(rule.diseased) if rule else torch.arange(count) == predicted[batch.positions.cpu(), None]
        inside = inside.to(batch.images.device)

        def log_odds(logits: Tensor) -> Tensor:
            return logits.masked_fill(~inside, -torch.inf).logsumexp(1) - logits.masked_fill(
                inside, -torch.inf
            ).logsumexp(1)

        return {"maps": saliency_maps(network, batch.images, log_odds).nan_to_num()}

    return context.collect(measure, "")["maps"]


def _describe(record: Record, classes: Classes, row: int) -> list[str]:
    lines = [record.ids[row], f"Predicted {classes.shown[record.predicted[row]]} ({_percent(record.confidence[row])})"]
    if record.labels is not None:
        lines.append(f"Label {classes.shown[record.labels[row]]}")
    if record.screening is None:
        lines.append(f"Uncertainty {record.uncertainty[row]:.2g}")
    else:
        lines.append(f"Probability of disease {_percent(record.screening['p_positive'].iloc[row])}")
    if reason := record.reasons[row]:
        lines.append(f"Referred as {reason}")
    return lines


def _percent(probability: float) -> str:
    """A probability as text. It is never 0% or 100%, which a reader would take for certainty."""
    if probability < 0.01:
        return "under 1%"
    return "over 99%" if probability > 0.99 else f"{probability:.0%}"
