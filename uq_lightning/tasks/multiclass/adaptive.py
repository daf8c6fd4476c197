"""Test-time augmentation that spends its draws on the images whose decision is close."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from uq_lightning.core.record import Record
from uq_lightning.models.model import Model
from uq_lightning.predictors.augmentation import TestTimeAugmentation
from uq_lightning.predictors.base import VALUES_AT_ONCE

RESAMPLES = 100
# The resamples that may disagree, times the share of the draws that is spent: going on costs more at each look.
# It is the largest value tried that kept 99% of the decisions on validation photographs of the fundus.
DISSENT = 16


def draw_until_settled(model: Model, predictor: TestTimeAugmentation, images: Tensor) -> dict[str, Tensor]:
    """Summarise each image from its first 8, 12, 16, 24, … draws, stopping once its decision is settled.

    An image is settled when nearly all resamples of its draws lead to its decision. That is no guarantee.
    """
    looks = [size << power for power in range(14) for size in (8, 12) if 3 * (size << power) <= 2 * predictor.draws]
    waiting, done, drawn = torch.arange(len(images)), 0, torch.empty(0)
    results: dict[str, Tensor] = {}
    for look in (*looks, predictor.draws):
        drawn, done = torch.cat([drawn, predictor.between(images[waiting], done, look).cpu()], 1), look
        values = model.summarise(predictor.with_draws(look), drawn)
        results = {name: results.get(name, value).index_copy(0, waiting, value) for name, value in values.items()}
        if look == predictor.draws or drawn.isnan().any():  # NaN is reported with the image's name once gathered
            break
        pairs = zip(drawn.unflatten(1, (look, -1)), _decisions(model, values), strict=True)
        unsettled = torch.tensor([not _settled(model, predictor, own, decision) for own, decision in pairs])
        waiting, drawn = waiting[unsettled], drawn[unsettled]
        if not len(waiting):
            break
    return results


def _decisions(model: Model, values: dict[str, Tensor]) -> np.ndarray:
    """Each row's class, referral and set, as the post-hoc steps would leave them."""
    columns = {name: value.numpy() for name, value in values.items()}
    record = Record.numbered(model.task, None, one_pass=columns["log_probs"], **columns)
    steps = [step for step in model.posthoc if step is not model.familiarity]  # which no draw changes
    record = model.apply_steps(replace(record, ranked_by=model.predictor.uncertainty), steps)
    return np.column_stack([each for each in (record.predicted, record.refer, record.sets) if each is not None])


def _settled(model: Model, predictor: TestTimeAugmentation, drawn: Tensor, decision: np.ndarray) -> bool:
    # From n draws to all S, a statistic moves with variance σ² (1/n − 1/S). So does a resample of n S / (S − n).
    size = round(len(drawn) * predictor.draws / (predictor.draws - len(drawn)))
    picks = torch.from_numpy(np.random.default_rng(len(drawn)).integers(len(drawn), size=(RESAMPLES, size)))
    fewer = predictor.with_draws(size)
    dissent = sum(
        (_decisions(model, model.summarise(fewer, drawn[some].flatten(1, 2))) != decision).any(1).sum()
        for some in picks.split(max(1, VALUES_AT_ONCE // (size * drawn[0].numel())))
    )
    return bool(dissent <= DISSENT * len(drawn) / predictor.draws)
