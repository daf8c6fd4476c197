"""From a regressor's draws to the columns of `predictions.csv`, by the rules in `model.json`.

An export copies this file, so it needs only NumPy.
"""

from typing import Any

import numpy as np


def image_columns(model: dict[str, Any], draws: np.ndarray) -> dict[str, np.ndarray]:
    (means, log_variances), rules = np.split(draws, 2, axis=-1), model["rules"]
    pool = np.median if model["pooling"] == "median" else np.mean
    prediction, variance = pool(means, 1).mean(1), np.exp(log_variances).mean((1, 2)) + means.var((1, 2))
    deviation = np.sqrt(variance * rules.get("variance_factor", 1) + rules.get("added_variance", 0))
    by_kind = {"prediction": prediction, "uncertainty": deviation}
    if "reach" in rules:
        reach = rules["reach"] * np.where(deviation > 0, deviation, 1)
        by_kind |= {"lower": prediction - reach, "upper": prediction + reach}
    endings = [f"_{name}" for name in model["names"]] or [""]
    columns = {kind + ending: own[:, number] for number, ending in enumerate(endings) for kind, own in by_kind.items()}
    uncertainty = geometric_mean(deviation)
    return columns | {"uncertainty": uncertainty, "refer": uncertainty >= rules.get("referral", np.inf)}


def geometric_mean(deviations: np.ndarray) -> np.ndarray:
    """The geometric mean over targets of `[N, targets]`, which ranks the images alike in any units."""
    return (deviations ** (1 / deviations.shape[1])).prod(1)
