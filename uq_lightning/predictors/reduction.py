"""From a batch's draws to what is kept of them."""

import torch
from torch import Tensor

from uq_lightning.predictors.base import Predictor

VALUES_AT_ONCE = 2**20  # images × draws × classes in one batch, so that memory does not grow with the draws


def reduce_draws(predictor: Predictor, draws: Tensor, onsets: dict[int, Tensor]) -> dict[str, Tensor]:
    """The pooled `log_probs` and the named scores of `draws` `[B, S, C]`. An onset is a mask over the classes."""
    # In single precision, a sure image's probability rounds to 1 in every draw and its IQR to 0.
    draws = predictor.task.link(draws.cpu().double())
    probs, pooled = draws.exp(), predictor.pool(draws).float()
    others = probs.scatter(2, pooled.argmax(1).view(-1, 1, 1).expand(-1, draws.shape[1], 1), 0).sum(2)
    entropies = torch.special.entr(probs.mean(1)).sum(1), -(probs * draws.clamp(min=-1e3)).sum(2).mean(1)
    values = {
        "log_probs": pooled,
        "draws": torch.full((len(draws),), draws.shape[1]),
        "iqr": _interquartile_range(others),
        "mutual_information": (entropies[0] - entropies[1]).clamp(min=0),
    }
    for onset, mask in onsets.items():
        diseased = probs[..., mask].sum(2)
        values[f"onset{onset}_median"] = diseased.quantile(0.5, dim=1)
        values[f"onset{onset}_iqr"] = _interquartile_range(diseased)
    return values | predictor.scores(draws)


def _interquartile_range(values: Tensor) -> Tensor:
    return values.quantile(0.75, dim=1) - values.quantile(0.25, dim=1)
