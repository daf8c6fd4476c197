"""From a network's draws to the columns of `predictions.csv`, by the rules in `model.json`. It needs only NumPy."""

from typing import Any

import numpy as np

Columns = dict[str, np.ndarray]


def image_columns(model: dict[str, Any], draws: np.ndarray) -> Columns:
    """`draws` are `[images, transformations, members, outputs]`. `refer` is that of the uncertainty alone."""
    draws = draws.astype(np.float64)
    return {"classifier": _of_classes, "multilabel": _of_findings, "regression": _of_numbers}[model["kind"]](
        model, draws
    )


def _normalised(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def _entropy(log_probs: np.ndarray) -> np.ndarray:
    return -(np.exp(log_probs) * log_probs.clip(min=-1e3)).sum(-1)


def _classified(draws: np.ndarray, score: str, rules: dict[str, Any]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Calibrated log-probabilities, uncertainty and referral. Members' medians pool by the mean."""
    draws, count = _normalised(draws), draws.shape[1]
    ordered = np.sort(draws, 1)
    medians = _normalised(np.logaddexp(ordered[:, (count - 1) // 2], ordered[:, count // 2]))
    log_probs = _normalised(_normalised(np.logaddexp.reduce(medians, 1)) / rules.get("temperature", 1))
    every = draws.reshape(len(draws), -1, draws.shape[-1])
    if score == "iqr":
        is_other = np.arange(every.shape[2]) != log_probs.argmax(1)[:, None, None]
        uncertainty = np.subtract(*np.quantile((np.exp(every) * is_other).sum(2), (0.75, 0.25), axis=1))
    elif score == "mutual_information":
        uncertainty = (_entropy(_normalised(np.logaddexp.reduce(every, 1))) - _entropy(every).mean(1)).clip(min=0)
    elif score == "entropy":
        uncertainty = _entropy(log_probs)
    else:  # 1 − (p₁ − p₂), from the small terms
        others = np.sort(np.exp(log_probs), 1)[:, :-1]
        uncertainty = others.sum(1) + others[:, -1]
    return log_probs, uncertainty, uncertainty >= rules.get("referral", np.inf)


def _of_classes(model: dict[str, Any], draws: np.ndarray) -> Columns:
    names, rules = np.array(model["names"], object), model["rules"]
    log_probs, uncertainty, refer = _classified(draws, model["uncertainty"], rules)
    probs = np.exp(log_probs)
    columns = {"prediction": names[probs.argmax(1)], "confidence": probs.max(1)}
    columns |= {"uncertainty": uncertainty, "refer": refer}
    if sets := rules.get("sets"):
        columns |= _listed(names, _set_scores(log_probs, sets) <= np.array(sets["thresholds"]))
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


def _listed(names: np.ndarray, sets: np.ndarray) -> Columns:
    return {"set": np.array([" | ".join(names[row]) for row in sets], object), "set_size": sets.sum(1)}


def _of_findings(model: dict[str, Any], draws: np.ndarray) -> Columns:
    """Each finding is a classifier of two classes, with rules of its own."""
    each: Columns = {}
    log_odds, uncertainties, referrals = [], [], []
    for number, name in enumerate(model["names"]):
        rules, own = model["rules"].get("findings", {}).get(name, {}), draws[..., number]
        log_probs, uncertainty, refer = _classified(np.stack([0 * own, own], -1), model["uncertainty"], rules)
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
        columns |= _listed(np.array(model["names"], object), np.transpose(log_odds) >= model["rules"]["least_log_odds"])
    return columns | each


def _of_numbers(model: dict[str, Any], draws: np.ndarray) -> Columns:
    means, variances, rules = draws[..., 0], np.exp(draws[..., 1]), model["rules"]
    prediction = np.median(means, 1).mean(1)
    deviation = np.sqrt(rules.get("variance_factor", 1) * (variances.mean((1, 2)) + means.var((1, 2))))
    columns = {"prediction": prediction, "uncertainty": deviation}
    if "reach" in rules:
        columns |= {"lower": prediction - rules["reach"] * deviation, "upper": prediction + rules["reach"] * deviation}
    return columns | {"refer": deviation >= rules.get("referral", np.inf)}
