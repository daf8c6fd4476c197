"""From a segmentation's draws to its masks and the columns of `predictions.csv`, by the rules in `model.json`.

An export copies this file, so it needs only NumPy and Pillow.
"""

from typing import Any

import numpy as np

from uq_lightning.tasks.categorical import normalised
from uq_lightning.tasks.segmentation.confidence import expected_dice
from uq_lightning.tasks.segmentation.pictures import pictures


def image_columns(model: dict[str, Any], draws: np.ndarray, sizes: list[tuple[int, int]]) -> dict[str, np.ndarray]:
    """`draws` are `[images, transformations, members, C, h, w]`, and `sizes` the pictures' own."""
    rows = [_of_image(model, own, size) for own, size in zip(draws, sizes, strict=True)]
    return {name: np.array([row[name] for row in rows], object if name == "pictures" else None) for name in rows[0]}


def _of_image(model: dict[str, Any], draws: np.ndarray, size: tuple[int, int]) -> dict[str, Any]:
    rules, own = model["rules"], model["task"]
    pooled = np.logaddexp.reduce(normalised(draws.reshape(-1, *draws.shape[2:]), 1), 0).astype(np.float32)
    log_probs = normalised(
        _resized(_resized(pooled, size[0], 1), size[1], 2) / np.float32(rules.get("temperature", 1)), 0
    )
    probs, classes = np.exp(log_probs), log_probs.argmax(0)
    areas, inside = (np.bincount(classes.ravel(), each, len(probs)) for each in (None, probs.max(0).ravel()))
    masses = np.column_stack([areas, inside, probs.sum((1, 2), float), probs.max((1, 2))])
    expected = expected_dice(masses[None, own["first_object"] :])[0]
    row = {
        "expected_dice": expected,
        "uncertainty": 1 - expected,
        "refer": 1 - expected >= rules.get("referral", np.inf),
    }
    outer = None
    if rule := rules.get("outer_masks"):
        outer = (probs[rule["chosen"]].sum(0) >= np.float32(rule["threshold"])) | np.isin(classes, rule["chosen"])
        row["outer_area"] = outer.mean()
    entropy = -(probs * log_probs.clip(min=-80)).sum(0) / np.log(len(probs))
    row |= {f"area_{name}": area / classes.size for name, area in zip(model["names"], areas, strict=True)}
    return row | {"pictures": pictures(classes, entropy, outer, own["values"])}


def _resized(values: np.ndarray, count: int, axis: int) -> np.ndarray:
    """Linearly between the cells' centres, as torch's `interpolate` does."""
    places = ((np.arange(count) + 0.5) * values.shape[axis] / count - 0.5).clip(0, values.shape[axis] - 1)
    below = places.astype(int)
    share = (places - below).astype(np.float32).reshape(-1, *[1] * (values.ndim - 1 - axis))
    return (1 - share) * values.take(below, axis) + share * values.take(below + 1, axis, mode="clip")
