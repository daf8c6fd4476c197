"""From a regressor's draws to the columns of `predictions.csv`, by the rules in `model.json`.

An export copies this file, so it needs only NumPy.
"""

from typing import Any

import numpy as np


def image_columns(model: dict[str, Any], draws: np.ndarray) -> dict[str, np.ndarray]:
    means, variances, rules = draws[..., 0], np.exp(draws[..., 1]), model["rules"]
    prediction = np.median(means, 1).mean(1)
    deviation = np.sqrt(rules.get("variance_factor", 1) * (variances.mean((1, 2)) + means.var((1, 2))))
    columns = {"prediction": prediction, "uncertainty": deviation}
    if "reach" in rules:
        columns |= {"lower": prediction - rules["reach"] * deviation, "upper": prediction + rules["reach"] * deviation}
    return columns | {"refer": deviation >= rules.get("referral", np.inf)}
