"""A decision for each image and each patient: is there disease?"""

from dataclasses import replace
from typing import Literal, Self

import numpy as np
import pandas as pd

from uq_lightning.data.classes import Classes
from uq_lightning.data.eyes import column_named, eyes_of
from uq_lightning.data.image_set import ImageSet
from uq_lightning.errors import InputError, listing
from uq_lightning.posthoc.operating_point import OperatingPoint
from uq_lightning.posthoc.step import Step
from uq_lightning.predictions import Predictions
from uq_lightning.settings import OpenFraction, checked, storable
from uq_lightning.tasks.multiclass import probabilities

# Of two classes, the names that say which is the disease.
_HEALTHY = {"0", "no", "false", "negative", "neg", "normal", "healthy", "benign", "control", "absent", "none"}
_DISEASED = {"yes", "true", "positive", "pos", "abnormal", "diseased", "disease", "malignant", "present", "referable"}


@storable
class ScreeningRule(Step[Predictions]):
    """Thresholds on the probability of disease, for a chosen `sensitivity` or `specificity`; see `OperatingPoint`.

    An eye's probability is the mean of its views', and a patient's is the worse eye's. Where eyes are not known, it is
    the mean of the patient's images. Pooling changes the scores, so each way has a threshold of its own. A patient
    who is not positive, and has an image that is referred, is for review and never negative.

    Args:
        confidence: Reach the level with this probability, and not only on average.
        onset: For grades, the lowest that counts as disease.
        positive: For other classes, the one that is the disease, or several.
        prevalence: Among the people to be screened, at which the report also gives the predictive values.
        eye_column: The label file's header, if it is not `eye`, `laterality` or `side`.

    Example:
        ```python
        risk = np.linspace(0, 1, 40)
        record = uq.predictions.Predictions.of_probabilities(np.c_[1 - risk, risk], labels=np.arange(40) // 20)
        step = uq.posthoc.ScreeningRule(sensitivity=0.9).for_classes(uq.data.Classes(("healthy", "ill")))
        patients = step.fit(record).apply(record).patients()
        ```
    """

    split = "calibration"
    for_each_finding = True

    @checked
    def __init__(
        self,
        sensitivity: OpenFraction | None = None,
        specificity: OpenFraction | None = None,
        confidence: OpenFraction | None = None,
        onset: int | None = None,
        positive: str | tuple[str, ...] | None = None,
        prevalence: OpenFraction | None = None,
        eye_column: str | None = None,
        diseased: tuple[bool, ...] = (),
        disease: str = "",
        points: dict[Literal["image", "eyes", "patient"], OperatingPoint] | None = None,
    ) -> None:
        if (sensitivity is None) == (specificity is None):
            raise InputError("One threshold sets a sensitivity or a specificity, and not both. Give one of them.")
        if onset is not None and positive:
            raise InputError("screening.onset and screening.positive both say what the disease is. Give one of them.")
        self.sensitivity, self.specificity, self.confidence = sensitivity, specificity, confidence
        self.onset, self.positive, self.prevalence, self.eye_column = onset, positive, prevalence, eye_column
        self.diseased, self.disease, self.points = diseased, disease, points or {}

    def for_classes(self, classes: Classes) -> Self:
        """Work out which classes are the disease."""
        if self.positive:
            positions = classes.encode([self.positive] if isinstance(self.positive, str) else self.positive)
            diseased = np.isin(range(len(classes)), positions)
        elif self.onset is not None:
            if not (classes.ordered or classes.are_numbers):
                raise InputError("screening.onset needs grades: classes.ordered=true, and classes.names in order.")
            diseased = classes.grades >= self.onset
        else:
            diseased = _evident(classes)
        if diseased.all() or not diseased.any():
            raise InputError(f"The screening settings must divide the classes {listing(classes.names)} in two.")
        if "positive" in classes.names and not np.array_equal(diseased, np.array(classes.names) == "positive"):
            raise InputError(
                "A class that is named positive must be the disease, and it alone: both would be p_positive."
            )
        self.diseased = tuple(diseased.tolist())
        self.disease = (
            listing(np.array(classes.shown)[diseased]) if self.onset is None else classes.or_worse(self.onset)
        )
        return self

    def check_images(self, images: ImageSet) -> None:
        if self.eye_column and not column_named(images.columns, self.eye_column):
            raise InputError(f"screening.eye_column: the data has no column {self.eye_column!r}.")
        eyes_of(images.ids, images.columns, self.eye_column)

    def check_eyes(self, images: ImageSet) -> None:
        """Refuse now what `apply` would refuse once every image had been predicted."""
        if "eyes" in self.points:
            eyes_of(images.ids, images.columns, self.eye_column)

    def fit(self, record: Predictions) -> Self:
        """On a labelled record, whose `groups` are the patients."""
        scores, truth = self._scores(record), np.array(self.diseased)[record.known_labels]
        ill = pd.Series(truth).groupby(record.groups).transform("any").to_numpy()
        self.points = {"image": self._point().fit(scores, truth, record.groups)}
        if len(np.unique(record.groups)) < len(record):
            self.points["patient"] = self._point().fit(_pooled(scores, record, None), ill, record.groups)
            if (eyes := eyes_of(record.ids, record.columns, self.eye_column)) is not None:
                self.points["eyes"] = self._point().fit(_pooled(scores, record, eyes), ill, record.groups)
        return self

    def apply(self, record: Predictions) -> Predictions:
        """The record with its `screening`. It comes last, since a patient's decision takes in every referral."""
        if not self.points:
            raise InputError("ScreeningRule must be fitted before it is applied.")
        scores = self._scores(record)
        pooled, point, warning = self._by_patient(scores, record)
        table = pd.DataFrame({"p_positive": scores, "positive": self.points["image"].apply(scores)})
        table["patient_p_positive"] = pooled
        table["patient_positive"] = point.apply(np.nan_to_num(pooled, nan=0.0)) & ~np.isnan(pooled)
        if record.labels is not None:
            table["has_disease"] = np.array(self.diseased)[record.labels]
            table["patient_has_disease"] = table["has_disease"].groupby(record.groups).transform("any")
        reasons = pd.Series(record.reasons)
        is_usable = (~reasons.isin(["unfamiliar", "unreadable"])).groupby(record.groups).transform("any")
        # In the alphabet, the graver reason comes later.
        table["patient_reason"] = reasons.groupby(record.groups).transform("max")
        outcomes = [table["patient_positive"] & is_usable, table["patient_reason"] != ""]
        table["patient_decision"] = np.select(outcomes, ["positive", "review"], "negative")
        return replace(record, screening=table, warnings=(*record.warnings, *filter(None, [warning])))

    def learn(self, predictions: Predictions, *altered: Predictions) -> None:
        self.fit(predictions)

    def revise(self, predictions: Predictions) -> Predictions:
        return self.apply(predictions)

    def _point(self) -> OperatingPoint:
        if self.sensitivity is None:
            return OperatingPoint("specificity", self.specificity or 0, self.confidence)
        return OperatingPoint("sensitivity", self.sensitivity, self.confidence)

    def _scores(self, record: Predictions) -> np.ndarray:
        if len(self.diseased) != record.log_probs.shape[1]:
            raise InputError("ScreeningRule must be told the classes first, with `for_classes`.")
        return probabilities(record.deciding)[:, np.array(self.diseased)].sum(1).clip(max=1)

    def _by_patient(self, scores: np.ndarray, record: Predictions) -> tuple[np.ndarray, OperatingPoint, str]:
        """Each image's patient's score, the threshold that was fitted for that way of pooling, and any warning."""
        alone = len(np.unique(record.groups)) == len(record)
        are_named = record.columns is not None and "patient" in record.columns
        if "patient" not in self.points:
            worst = _pooled(scores, record, np.arange(len(record)))
            text = "The model was fitted on one image of each patient, so a patient is positive if any image is."
            return worst, self.points["image"], "" if alone else text
        if alone and not are_named:
            text = (
                "No patients are named, so each image is taken for one. To pool a patient's images, name them like "
                "10_left, or give a table with image, patient and eye columns: table=FILE."
            )
            return _pooled(scores, record, None), self.points["image"], text
        eyes = eyes_of(record.ids, record.columns, self.eye_column) if "eyes" in self.points else None
        if eyes is not None:
            return _pooled(scores, record, eyes), self.points["eyes"], ""
        text = "No eyes are named, so each patient's images are averaged, which finds disease in one eye less well."
        return _pooled(scores, record, None), self.points["patient"], text if "eyes" in self.points else ""

    @property
    def _deciding(self) -> OperatingPoint:
        return self.points.get("eyes") or self.points.get("patient") or self.points["image"]

    def explain(self) -> str:
        point, image = self._deciding, self.points["image"]
        text = f"The disease is {self.disease}. An image is positive from a probability of {image.threshold:.3g}."
        if point is not image:
            whose = "the worse eye's mean over its views" if "eyes" in self.points else "the mean over their images"
            text += f" A patient is positive from {point.threshold:.3g}, for {whose}."
        kind = "diseased" if point.figure == "sensitivity" else "healthy"
        return f"{text} That was set for {point.aim}, on {point.examples:,} {kind} patients who were held out."

    def fitted(self) -> dict[str, float]:
        named = {"screening_threshold": self.points["image"], "patient_threshold": self._deciding}
        return {name: point.threshold or 0.0 for name, point in named.items() if point.is_supported}

    def warning(self) -> str | None:
        point = self._deciding
        if point.is_supported:
            return None
        kind, outcome = ("diseased", "everyone") if point.figure == "sensitivity" else ("healthy", "no one")
        return (
            f"The data cannot support {point.aim}, so {outcome} is called positive. That takes {point.needed} {kind} "
            f"calibration patients, and there are {point.examples}. Raise split.val, or use a probe's folds."
        )


def _evident(classes: Classes) -> np.ndarray:
    keys = np.array([name.casefold() for name in classes.names])
    if len(classes) == 2:
        if classes.ordered:
            return classes.grades == classes.grades.max()
        healthy, diseased = np.isin(keys, list(_HEALTHY)), np.isin(keys, list(_DISEASED))
        for guess in (diseased, ~healthy):
            if guess.sum() == 1:
                return guess
    raise InputError(
        f"Say which of {listing(classes.names)} is the disease: screening.positive=CLASS, or screening.onset=2."
    )


def _pooled(scores: np.ndarray, record: Predictions, eyes: np.ndarray | None) -> np.ndarray:
    """For each image, its patient's score. A blank picture has no say, and a patient with no other has no score."""
    known = pd.Series(scores if record.blank is None else np.where(record.blank, np.nan, scores))
    by_eye = known.groupby([record.groups] if eyes is None else [record.groups, eyes]).transform("mean")
    return by_eye.groupby(record.groups).transform("max").to_numpy()
