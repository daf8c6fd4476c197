"""From a segmentation's draws to its masks and the columns of `predictions.csv`, by the rules in `model.json`.

An export copies this file, so it needs only NumPy and Pillow.
"""

import colorsys
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from uq_lightning.io.images.masks import COLOUR, colour_of
from uq_lightning.tasks.categorical import log_softmax


def image_columns(model: dict[str, Any], draws: np.ndarray, sizes: list[tuple[int, int]]) -> dict[str, np.ndarray]:
    """The columns, from draws `[images, transformations, members, C, h, w]` and the pictures' own `sizes`."""
    rows = [_of_image(model, own, size) for own, size in zip(draws, sizes, strict=True)]
    return {name: np.array([row[name] for row in rows], object if name == "pictures" else None) for name in rows[0]}


def _of_image(model: dict[str, Any], draws: np.ndarray, size: tuple[int, int]) -> dict[str, Any]:
    rules, own = model["rules"], model["task"]
    pooled = np.logaddexp.reduce(log_softmax(draws.reshape(-1, *draws.shape[2:]), 1), 0).astype(np.float32)
    log_probs = log_softmax(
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
    """Resize one axis to `count` by linear interpolation between the cells' centres, as torch's `interpolate` does."""
    places = ((np.arange(count) + 0.5) * values.shape[axis] / count - 0.5).clip(0, values.shape[axis] - 1)
    below = places.astype(int)
    share = (places - below).astype(np.float32).reshape(-1, *[1] * (values.ndim - 1 - axis))
    return (1 - share) * values.take(below, axis) + share * values.take(below + 1, axis, mode="clip")


def expected_dice(masses: np.ndarray) -> np.ndarray:
    """Each image's expected Dice, which needs no label, from the `masses` `[N, C, 4]` of the classes that Dice counts.

    A predicted class is expected to score 2 Σ p·m / (Σ p + Σ m), for its mask m. One that is not predicted scores 0 if
    it is there after all, which is taken to be as likely as its likeliest pixel. An empty mask scores 1 if none is.
    """
    area, inside, whole, peak = np.moveaxis(masses, -1, 0)
    is_predicted = area > 0
    scores = (2 * inside / np.maximum(whole + area, 1e-12)).sum(1)
    count = np.maximum(np.where(is_predicted, 1, peak).sum(1), 1)
    return np.where(is_predicted.any(1), scores / count, (1 - peak).prod(1))


def class_colours(values: Sequence[int]) -> np.ndarray:
    """Each class's colour `[C, 3]`: the masks' own, or else black and then hues that lie far apart."""
    if max(values) >= COLOUR:
        return colour_of(np.array(values)).astype(np.uint8)
    hues = (
        colorsys.hsv_to_rgb((0.5 + 0.382 * number) % 1, (0.9, 0.55)[number // 5 % 2], 1)
        for number in range(len(values) - 1)
    )
    return (255 * np.array([(0, 0, 0), *hues])).round().astype(np.uint8)


def pictures(
    classes: np.ndarray, entropy: np.ndarray, outer: np.ndarray | None, values: Sequence[int]
) -> dict[str, Image.Image]:
    """One image's PNG pictures, by output folder. The mask has the training masks' `values`, so it reads as they do.

    Args:
        entropy: Each pixel's entropy, as a share of the most that it can be.
    """
    indices = np.array(values if 0 <= min(values) <= max(values) <= 255 else range(len(values)), np.uint8)
    mask = Image.fromarray(indices[classes])
    if tuple(values) != (0, 255):
        palette = np.zeros((256, 3), np.uint8)
        palette[indices] = class_colours(values)
        mask.putpalette(palette.tobytes())
    by_folder = {"masks": mask, "uncertainty": Image.fromarray((255 * entropy.clip(0, 1)).round().astype(np.uint8))}
    return by_folder if outer is None else by_folder | {"outer_masks": Image.fromarray(255 * outer.astype(np.uint8))}
