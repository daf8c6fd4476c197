"""The summary of a classifier's draws, and what its record derives from that."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy.special import entr
from torch import Tensor

from uq_lightning.core.probabilities import margin_uncertainty, probabilities
from uq_lightning.core.record import Record
from uq_lightning.core.task import Pooling


def summarise(predictor: Pooling, draws: Tensor, onsets: dict[int, Tensor]) -> dict[str, Tensor]:
    """The pooled `log_probs` and the named scores of `draws` `[B, S, C]`. An onset is a mask over the classes."""
    draws = predictor.task.link(draws)
    probs, pooled = draws.exp(), predictor.pool(draws).float()
    others = probs.scatter(2, pooled.argmax(1).view(-1, 1, 1).expand(-1, draws.shape[1], 1), 0).sum(2)
    entropies = torch.special.entr(probs.mean(1)).sum(1), -(probs * draws.clamp(min=-1e3)).sum(2).mean(1)
    values = {
        "log_probs": pooled,
        "iqr": interquartile_range(others),
        "mutual_information": (entropies[0] - entropies[1]).clamp(min=0),
    }
    for onset, mask in onsets.items():
        diseased = probs[..., mask].sum(2)
        values[f"onset{onset}_median"] = diseased.quantile(0.5, dim=1)
        values[f"onset{onset}_iqr"] = interquartile_range(diseased)
    return values


def interquartile_range(values: Tensor) -> Tensor:
    return values.quantile(0.75, dim=1) - values.quantile(0.25, dim=1)


def _radius(record: Record) -> np.ndarray | None:
    """From a Lipschitz network: no shorter ℓ₂ change alters its class. It is 0 where a step has chosen another."""
    if "radius" not in record.values:
        return None
    return np.where(record.predicted == record.one_pass.argmax(1), record.values["radius"], 0)


def _examinations(record: Record) -> np.ndarray:
    """The first row of each patient, or of each of their visits, once a screening rule has been applied."""
    return np.flatnonzero(~record.screening.filter(["patient_visit"]).assign(patient=record.groups).duplicated())


DERIVED: dict[str, Callable[[Record], Any]] = {
    "probs": lambda record: probabilities(record.log_probs),
    "predicted": lambda record: record.log_probs.argmax(1),
    "confidence": lambda record: record.probs.max(1),
    "errors": lambda record: record.predicted != record.known_labels,
    # The log-probabilities that rank and decide. A table's have many ties, and may depend on the other images.
    "deciding": lambda record: record.log_probs if record.before_table is None else record.before_table,
    "doubt": lambda record: np.partition(record.probs, -1, axis=1)[:, :-1].sum(1),
    "entropy": lambda record: entr(probabilities(record.deciding)).sum(1),
    "margin": lambda record: margin_uncertainty(probabilities(record.deciding)),
    "uncertainty": lambda record: record.score(record.ranked_by),
    "radius": _radius,
    "examinations": _examinations,
}
