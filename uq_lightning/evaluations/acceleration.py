"""What adaptive draws and half precision have saved, and how much they have changed the predictions."""

from dataclasses import replace

import numpy as np
import torch

from uq_lightning.data.task_labels import HasClasses
from uq_lightning.evaluations.context import EvaluationContext, mean
from uq_lightning.evaluations.section import Metric, ReportSection
from uq_lightning.metrics.calibration import expected_calibration_error
from uq_lightning.models.model import Model
from uq_lightning.predictors.augmentation import TestTimeAugmentation

COMPARED = 200  # images that are predicted in float32 too


def is_accelerated(model: Model) -> bool:
    return _stops_early(model) or model.deployment.precision != "float32"


def _stops_early(model: Model) -> bool:
    return isinstance(predictor := model.predictor, TestTimeAugmentation) and predictor.tolerance > 0


def acceleration(context: EvaluationContext) -> ReportSection:
    """The report's section for a model with adaptive draws or in half precision."""
    section, model = ReportSection("Faster prediction"), context.model
    if not isinstance(model.task, HasClasses):
        section.notes.append(f"The network ran in {model.deployment.precision}.")
        return section
    if _stops_early(model):
        draws = context.estimate(mean, context.predictions.scores["draws"], format=".1f")
        section.add("draws", draws, "Draws for each image")
        section.notes.append(
            "An image stopped drawing once its probabilities were settled. An error bound or a set's coverage is "
            "exact if the model was calibrated in the same way, and else approximate."
        )
    if model.deployment.precision != "float32":
        _against_float32(context.limited(COMPARED), section)
    return section


def _against_float32(context: EvaluationContext, section: ReportSection) -> None:
    deployment = context.model.deployment
    full = context.model.accelerated()
    ours, theirs = context.predictions, replace(context, model=full, known=None).predictions
    bits, change = torch.finfo(getattr(torch, deployment.precision)).bits, np.abs(ours.probs - theirs.probs).max(1)
    section.add("precision/bits", Metric(bits, format="d"), f"Bits of {deployment.precision}")
    section.add("precision/change_mean", Metric(float(change.mean()), format=".4f"), "Change in probability, mean")
    section.add("precision/change_max", Metric(float(change.max()), format=".4f"), "Change in probability, largest")
    differ = ours.predicted != theirs.predicted
    differ |= False if ours.refer is None else ours.refer != theirs.refer
    section.add("precision/changed", context.proportion(differ), "Predictions or referrals that change")
    if ours.labels is not None:
        for key, name, record in (("ece", deployment.precision, ours), ("ece_float32", "float32", theirs)):
            error = expected_calibration_error(record.probs, ours.labels)
            section.add(f"precision/{key}", Metric(error, format=".4f"), f"ECE in {name}")
    section.notes.append(
        f"The network ran in {deployment.precision}, except under attack. The changes are from float32, on "
        f"{len(change):,} of the images, and are of each image's most affected class."
    )
