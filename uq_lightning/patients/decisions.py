"""From the scores of images to `positive`, `negative` or `review` for each examination."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from uq_lightning.patients.examinations import Examinations

_SUREST = 1e-12  # a probability of 0 or 1 counts as this near it


@dataclass(frozen=True)
class Protocol:
    """The imaging protocol of the examinations that set a rule's thresholds. The defaults are the least that pools.

    Attributes:
        eyes: The median number of eyes in an examination.
        images: The lower quartile of the number of images in one.
        most_views: The most images of one eye, where that is known.
        most_images: The most images of one examination, where that is known.
    """

    eyes: int = 2
    images: int = 2
    most_views: int | None = None
    most_images: int | None = None

    @classmethod
    def of(cls, examinations: Examinations) -> Self:
        images, views = np.bincount(examinations.numbers), np.bincount(examinations.eye_numbers)
        eyes = np.quantile(_eyes_seen(examinations), 0.5, method="higher")
        return cls(int(eyes), int(np.quantile(images, 0.25, method="higher")), int(views.max()), int(images.max()))


def by_eye(scores: np.ndarray, examinations: Examinations) -> np.ndarray:
    """Score each examination by its worse eye's mean over views. An image of an unknown eye counts as an eye."""
    eyes = examinations.eye_numbers
    return _highest(_mean(scores, eyes)[eyes], examinations.numbers)


def by_mean(scores: np.ndarray, examinations: Examinations) -> np.ndarray:
    """Score each examination by the mean over its images."""
    return _mean(scores, examinations.numbers)


def decide(
    scores: np.ndarray,
    reasons: np.ndarray,
    examinations: Examinations,
    thresholds: Mapping[str, float],
    protocol: Protocol,
    curves: Mapping[str, Sequence[float]],
    *,
    are_named: bool = True,
    another_site: bool = False,
) -> tuple[dict[str, np.ndarray], list[str]]:
    """The columns of `patients.csv`, with a row for each examination, and any warnings.

    Args:
        scores: Each image's probability of disease. That of an unreadable one has no say.
        reasons: Why each image is referred: `unreadable`, `unfamiliar` or `uncertain`; or else empty.
        thresholds: For a single `image`, for the mean over a `patient`'s images, and for the worse of their `eyes`.
        curves: For each of those ways, the curve from its pooled score to the probability of disease.
        are_named: Whether patients are known. If not, each image is taken for one.
    """
    scores, images = np.where(reasons == "unreadable", np.nan, scores), np.bincount(examinations.numbers)
    worst, eyes = _highest(scores, examinations.numbers), _eyes_seen(examinations)
    pooled, way = worst, np.full(len(images), "image", object)
    incomplete, averaged = np.zeros(len(images), bool), np.zeros(len(images), bool)
    warnings = []
    if "patient" in thresholds:
        has_eyes = (eyes > 0) & ("eyes" in thresholds)
        pooled = np.where(has_eyes, by_eye(scores, examinations), by_mean(scores, examinations))
        way[(images > 1) | are_named] = "patient"
        way[has_eyes] = "eyes"
        incomplete = np.where(has_eyes, eyes < protocol.eyes, images < protocol.images)
        # More images than the rule has known may be of two visits, or of two people with one id.
        numbers = examinations.eye_numbers
        views = _highest(np.bincount(numbers)[numbers], examinations.numbers)
        averaged = np.where(
            has_eyes, views > (protocol.most_views or np.inf), images > (protocol.most_images or np.inf)
        )
        if "eyes" in thresholds and (~has_eyes & (images > 1)).any():
            warnings.append("Where no eyes are named, a patient's images are averaged, by a threshold of its own.")
    elif (images > 1).any():
        warnings.append("The model was fitted on one image of each patient, so a patient is positive if any image is.")
    threshold = np.array([thresholds[each] for each in way], float)
    positive, risk = pooled >= threshold, pooled.copy()
    for name, curve in curves.items():
        rows = (way == name) & ~np.isnan(pooled)
        risk[rows] = recalibrated(pooled[rows], curve)
    causes = {reason: examinations.any(reasons == reason) for reason in ("unreadable", "unfamiliar")} | {
        "site": np.full(len(images), another_site),
        "unsupported": threshold == math.inf,
        "incomplete": incomplete,
        "discordant": averaged & ~positive & (worst >= threshold),
        "uncertain": examinations.any(reasons == "uncertain"),
    }
    reason = np.select(list(causes.values()), list(causes), "").astype(object)
    is_usable = examinations.any((reasons == "") | (reasons == "uncertain"))
    decision = np.select([positive & is_usable, reason != ""], ["positive", "review"], "negative").astype(object)
    if count := int(((reason == "incomplete") & (decision == "review")).sum()):
        whole = f"{protocol.eyes} eyes, or without eyes named " if "eyes" in thresholds else ""
        warnings.append(
            f"{count:,} of {len(images):,} examinations are incomplete, and so for review: the rule was set on "
            f"{whole}{protocol.images} images of a patient. If the images are there, name them like 10_left, or give "
            "a table with image, patient and eye columns."
        )
    visits = examinations.visits[examinations.firsts]
    columns = {"p_positive": risk, "decision": decision, "reason": reason, "positive": positive, "visit": visits}
    return columns | {"images": images, "eyes": eyes}, warnings


def log_odds_of(probabilities: np.ndarray) -> np.ndarray:
    clipped = np.clip(np.asarray(probabilities, float), _SUREST, 1 - _SUREST)
    return np.log(clipped) - np.log1p(-clipped)


def recalibrated(probabilities: np.ndarray, curve: Sequence[float]) -> np.ndarray:
    """Apply Platt scaling: a logistic curve in the log-odds, where `curve` is its intercept and slope."""
    return np.exp(-np.logaddexp(0, -(curve[0] + curve[1] * log_odds_of(probabilities))))


def _eyes_seen(examinations: Examinations) -> np.ndarray:
    is_first = np.zeros(len(examinations.numbers), bool)
    is_first[np.unique(examinations.eye_numbers, return_index=True)[1]] = True
    return examinations.total(is_first & (examinations.eyes != "")).astype(int)


def _mean(scores: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """The mean score of each numbered group, ignoring NaN."""
    with np.errstate(invalid="ignore"):
        return np.bincount(numbers, np.nan_to_num(scores)) / np.bincount(numbers, ~np.isnan(scores))


def _highest(values: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    highest = np.full(numbers.max() + 1, np.nan)
    np.fmax.at(highest, numbers, values)
    return highest
