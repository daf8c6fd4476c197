"""Galleries of a segmentation's most telling masks, laid over their images."""

import numpy as np
import torch
from torch import Tensor

from uq_lightning.data.image_set import Batch
from uq_lightning.evaluations.by_task import Examples
from uq_lightning.evaluations.context import EvaluationContext
from uq_lightning.evaluations.section import Gallery, ReportSection
from uq_lightning.tasks.segmentation.columns import PixelRules, at_size
from uq_lightning.tasks.segmentation.exported import class_colours

_SIDE = 280  # of a panel, at most
_YELLOW = np.array([1.0, 0.9, 0.0])[:, None, None]


def examples(context: EvaluationContext, settings: Examples) -> ReportSection:
    record, section = context.predictions, ReportSection("Masks")
    order = np.argsort(record.uncertainty, kind="stable")
    galleries = [("Most certain", "The highest expected Dice.", order), ("Least certain", "The lowest.", order[::-1])]
    if record.labels is not None:
        caption = "Their Dice is farthest below the expected one, so referral would miss them. Check their labels too."
        shortfall = record.dice - record.expected_dice
        galleries.insert(0, ("Confident failures", caption, np.argsort(shortfall, kind="stable")))
    for title, caption, ranked in galleries:
        chosen, texts = ranked[: settings.count], []
        for row in chosen:
            true = "" if record.labels is None else f", true {record.dice[row]:.2f}"
            texts.append([record.ids[row], f"Expected Dice {record.expected_dice[row]:.2f}{true}"])
        section.galleries.append(Gallery(title, caption, _panels(context.select(chosen)), texts))
    outer = ", with the edge of its outer mask in yellow" * (record.outer is not None)
    section.notes.append(
        f"From the left: the image, {'its label, ' * (record.labels is not None)}the predicted mask{outer}, and each "
        "pixel's uncertainty, where white is the highest entropy."
    )
    return section


def _panels(context: EvaluationContext) -> np.ndarray:
    """Each image beside its label, its predicted mask and its entropy, as one picture `[N, 3, H, panels × W]`."""
    model, rules = context.model, PixelRules.of(context.model)
    colours = class_colours(model.task.stored_values) / 255  # type: ignore[attr-defined]
    first = context.predictions.first_object

    def tinted(image: np.ndarray, classes: np.ndarray) -> np.ndarray:
        return np.where(classes >= first, 0.45 * image + 0.55 * colours[classes].transpose(2, 0, 1), image)

    def panels(image: Tensor, labels: Tensor) -> np.ndarray:
        size = tuple(max(1, round(side * min(1, _SIDE / max(image.shape[1:])))) for side in image.shape[1:])
        predictor = model.wrap(model.deployment.network)
        classes, entropy, outer = rules.maps(at_size(predictor.pool(predictor(image[None])), size)[0])
        shown = at_size(image[None], size)[0].expand(3, -1, -1).cpu().numpy()
        predicted = tinted(shown, classes)
        if outer is not None:
            edge = (outer != np.roll(outer, 1, 0)) | (outer != np.roll(outer, 1, 1))
            predicted = np.where(edge, _YELLOW, predicted)
        parts = [shown, predicted, np.broadcast_to(entropy, shown.shape)]
        if labels.ndim == 2:
            small = torch.nn.functional.interpolate(labels[None, None].float(), size, mode="nearest-exact")
            parts.insert(1, tinted(shown, small[0, 0].long().cpu().numpy()))
        return np.concatenate(parts, 2, dtype=np.float32)

    def measure(batch: Batch) -> dict[str, Tensor]:
        return {"panels": torch.from_numpy(np.stack(list(map(panels, batch.images, batch.labels))))}

    return context.collect(measure, "")["panels"]
