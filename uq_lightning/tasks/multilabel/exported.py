"""From a multi-label model's draws to the columns of `predictions.csv`, by the rules in `model.json`.

An export copies this file, so it needs only NumPy.
"""

from typing import Any

import numpy as np

from uq_lightning.tasks.categorical import classify, set_columns


def image_columns(model: dict[str, Any], draws: np.ndarray) -> dict[str, np.ndarray]:
    """Each finding is a classifier of two classes, with rules of its own."""
    each: dict[str, np.ndarray] = {}
    log_odds, uncertainties, referrals = [], [], []
    for number, name in enumerate(model["names"]):
        rules, own = model["rules"].get("findings", {}).get(name, {}), draws[..., number]
        log_probs, uncertainty, refer = classify(np.stack([0 * own, own], -1), model, rules)
        each[f"p_{name}"] = np.exp(log_probs[:, 1])
        if "screening" in rules:
            each[f"positive_{name}"] = each[f"p_{name}"] >= rules["screening"]["thresholds"]["image"]
        if "referral" in rules:
            each[f"refer_{name}"] = refer
        log_odds.append(log_probs[:, 1] - log_probs[:, 0])
        uncertainties.append(uncertainty)
        referrals.append(refer)
    columns = {"uncertainty": np.max(uncertainties, 0), "refer": np.any(referrals, 0)}
    if "least_log_odds" in model["rules"]:
        sets = np.transpose(log_odds) >= model["rules"]["least_log_odds"]
        columns |= set_columns(np.array(model["names"], object), sets)
    return columns | each
