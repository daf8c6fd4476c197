"""From the scores of images to `positive`, `negative` or `review` for each examination."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from uq_lightning.patients.examinations import Examinations

_SURPRISE = 0.001  # how seldom familiar patients would be flagged so often, before an input is called another site's
ANOTHER_SITE = (
    "{flagged:,} of {count:,} {unit} unfamiliar, where about {expected:.0%} would be by chance. That points to another "
    "camera or site, for which the model's figures and thresholds do not hold, so no patient is called negative. Fit "
    "its rules again on labelled local patients: `uq-train model=refit checkpoint=RUN data=table data.images=FOLDER "
    "data.labels=FILE`."
)


@dataclass(frozen=True)
class Protocol:
    """What the examinations were made of on which a rule's thresholds were set. The defaults are the least that pools.

    Attributes:
        eyes: How many most of them showed.
        images: How many three in four of them had, at least.
        most_views: The most images of one eye, where that is known.
        most_images: Likewise of one examination.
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
    """For each examination, the worse eye's mean over its views. An image of an unknown eye counts as an eye."""
    eyes = examinations.eye_numbers
    return _highest(_mean(scores, eyes)[eyes], examinations.numbers)


def by_mean(scores: np.ndarray, examinations: Examinations) -> np.ndarray:
    """For each examination, the mean over its images."""
    return _mean(scores, examinations.numbers)


def decide(
    scores: np.ndarray,
    reasons: np.ndarray,
    examinations: Examinations,
    thresholds: Mapping[str, float],
    protocol: Protocol,
    *,
    are_named: bool = True,
    another_site: bool = False,
) -> tuple[dict[str, np.ndarray], list[str]]:
    """The columns of `patients.csv`, with a row for each examination, and any warnings.

    Args:
        scores: Each image's probability of disease. That of an unreadable one has no say.
        reasons: Why each image is referred: `unreadable`, `unfamiliar` or `uncertain`; or else empty.
        thresholds: For a single `image`, for the mean over a `patient`'s images, and for the worse of their `eyes`.
        are_named: Whether patients are known. If not, each image is taken for one.
    """
    scores, images = np.where(reasons == "unreadable", np.nan, scores), np.bincount(examinations.numbers)
    worst, eyes = _highest(scores, examinations.numbers), _eyes_seen(examinations)
    pooled, threshold = worst, np.full(len(images), thresholds["image"])
    incomplete, averaged = np.zeros(len(images), bool), np.zeros(len(images), bool)
    warnings = []
    if "patient" in thresholds:
        has_eyes = (eyes > 0) & ("eyes" in thresholds)
        pooled = np.where(has_eyes, by_eye(scores, examinations), by_mean(scores, examinations))
        threshold[(images > 1) | are_named] = thresholds["patient"]
        threshold[has_eyes] = thresholds.get("eyes", math.nan)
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
    positive = pooled >= threshold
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
    columns = {"p_positive": pooled, "decision": decision, "reason": reason, "positive": positive, "visit": visits}
    return columns | {"images": images, "eyes": eyes}, warnings


def another_site(unfamiliar: np.ndarray, patients: np.ndarray, rate: float, fitted_on: int) -> str | None:
    """A warning, if far more of an input's patients have an unfamiliar image than a check at `rate` would flag.

    Its threshold was itself drawn by chance, from `fitted_on` patients, so the count of false alarms is beta-binomial.
    """
    count, flagged = len(np.unique(patients)), len(np.unique(patients[unfamiliar]))
    expected, beyond = max(rate, 1 / (fitted_on + 1)), max(1, math.floor((fitted_on + 1) * rate + 1e-9))
    if (
        flagged <= 2 * expected * count
        or beta_binomial_tail(flagged, count, beyond, fitted_on + 1 - beyond) >= _SURPRISE
    ):
        return None
    unit = "patients have an image that is" if count < len(patients) else "images are"
    return ANOTHER_SITE.format(flagged=flagged, count=count, unit=unit, expected=expected)


def beta_binomial_tail(least: int, count: int, a: float, b: float) -> float:
    """P(X ≥ least). Not by SciPy, which an export may lack."""

    def log_beta(first: float, second: float) -> float:
        return math.lgamma(first) + math.lgamma(second) - math.lgamma(first + second)

    logs = (log_beta(k + a, count - k + b) - log_beta(k + 1, count - k + 1) for k in range(least, count + 1))
    return sum(math.exp(each - log_beta(a, b)) for each in logs) / (count + 1)


def _eyes_seen(examinations: Examinations) -> np.ndarray:
    is_first = np.zeros(len(examinations.numbers), bool)
    is_first[np.unique(examinations.eye_numbers, return_index=True)[1]] = True
    return examinations.total(is_first & (examinations.eyes != "")).astype(int)


def _mean(scores: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Over the scores that are not NaN."""
    with np.errstate(invalid="ignore"):
        return np.bincount(numbers, np.nan_to_num(scores)) / np.bincount(numbers, ~np.isnan(scores))


def _highest(values: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    highest = np.full(numbers.max() + 1, np.nan)
    np.fmax.at(highest, numbers, values)
    return highest
