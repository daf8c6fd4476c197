"""From a classifier's draws to the columns of `predictions.csv`, by the rules in `model.json`.

An export copies this file, so it needs only NumPy.
"""

from typing import Any

import numpy as np

from uq_lightning.posthoc.ranks import nonconformity
from uq_lightning.predictors.stopping import draws_taken
from uq_lightning.tasks.categorical import classify, log_softmax, set_columns


def image_columns(model: dict[str, Any], draws: np.ndarray) -> dict[str, np.ndarray]:
    names, rules = np.array(model["names"], object), model["rules"]
    if model["tolerance"]:
        taken = draws_taken(np.exp(log_softmax(draws)), model["tolerance"])
        draws = draws[np.arange(len(draws))[:, None], np.arange(draws.shape[1]) % taken[:, None]]
    log_probs, uncertainty, refer = classify(draws, model, rules)
    probs = np.exp(log_probs)
    columns = {"prediction": names[probs.argmax(1)], "confidence": probs.max(1)}
    columns |= {"uncertainty": uncertainty, "refer": refer}
    if sets := rules.get("sets"):
        scores = nonconformity(log_probs, sets["score"], sets["penalty"], sets["free"])
        columns |= set_columns(names, scores <= np.array(sets["thresholds"]))
    if screening := rules.get("screening"):
        score = probs[:, np.array(screening["diseased"])].sum(1).clip(max=1)
        columns |= {"positive": score >= screening["thresholds"]["image"], "p_positive": score}
    return columns | {f"p_{name}": each for name, each in zip(names, probs.T, strict=True)}
