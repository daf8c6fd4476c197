"""From a classifier's draws to the columns of `predictions.csv`, by the rules in `model.json`.

An export copies this file, so it needs only NumPy.
"""

from typing import Any

import numpy as np

from uq_lightning.tasks.categorical import classified, set_columns


def image_columns(model: dict[str, Any], draws: np.ndarray) -> dict[str, np.ndarray]:
    names, rules = np.array(model["names"], object), model["rules"]
    log_probs, uncertainty, refer = classified(draws, model["uncertainty"], rules)
    probs = np.exp(log_probs)
    columns = {"prediction": names[probs.argmax(1)], "confidence": probs.max(1)}
    columns |= {"uncertainty": uncertainty, "refer": refer}
    if sets := rules.get("sets"):
        columns |= set_columns(names, _set_scores(log_probs, sets) <= np.array(sets["thresholds"]))
    if screening := rules.get("screening"):
        score = probs[:, np.array(screening["diseased"])].sum(1).clip(max=1)
        columns |= {"positive": score >= screening["thresholds"]["image"], "p_positive": score}
    return columns | {f"p_{name}": each for name, each in zip(names, probs.T, strict=True)}


def _set_scores(log_probs: np.ndarray, sets: dict[str, Any]) -> np.ndarray:
    if sets["score"] == "threshold":
        return -log_probs
    order = np.argsort(-log_probs, axis=1, kind="stable")
    ordered = np.exp(np.take_along_axis(log_probs, order, 1))
    scores = ordered.cumsum(1) - ordered
    if sets["score"] == "raps":
        scores += sets["penalty"] * (np.arange(1, scores.shape[1] + 1) - sets["free"]).clip(0)
    return np.take_along_axis(scores, order.argsort(1), 1)
