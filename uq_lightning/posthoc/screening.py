"""A decision for each image and each patient: is there disease?"""

from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
import pandas as pd

from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.probabilities import probabilities
from uq_lightning.core.record import Record
from uq_lightning.core.settings import OpenFraction, checked, storable
from uq_lightning.data.classes import Classes
from uq_lightning.data.image_set import ImageSet
from uq_lightning.io.tables.names import header_named
from uq_lightning.patients.decisions import Protocol, by_eye, by_mean, decide
from uq_lightning.patients.examinations import NO_VISITS, Examinations
from uq_lightning.posthoc.operating_point import OperatingPoint
from uq_lightning.posthoc.step import Step

if TYPE_CHECKING:
    from uq_lightning.models.model import Model

# Of two classes, the names that say which is the disease.
_HEALTHY = {"0", "no", "false", "negative", "neg", "normal", "healthy", "benign", "control", "absent", "none"}
_DISEASED = {"yes", "true", "positive", "pos", "abnormal", "diseased", "disease", "malignant", "present", "referable"}


@storable
class ScreeningRule(Step):
    """Thresholds on the probability of disease, for a chosen `sensitivity` or `specificity`; see `OperatingPoint`.

    An eye's probability is the mean of its views', and a patient's is the worse eye's. Where eyes are not known, it is
    the mean of the patient's images. Pooling changes the scores, so each way has a threshold of its own. Each
    visit is decided by itself. A patient who is not positive is for review, and never negative, if an image is
    referred, the examination is incomplete, the input is of another site, or the data could not support the rule.

    Args:
        confidence: Reach the level with this probability, and not only on average.
        onset: For grades, the lowest that counts as disease.
        positive: For other classes, the one that is the disease, or several.
        prevalence: Among the people to be screened, at which the report also gives the predictive values.
        eye_column: The label file's header, if it is not `eye`, `laterality` or `side`.
        visit_column: Likewise, if it is not `visit`, `study`, `date` or the like; `none` pools a patient's visits.

    Example:
        ```python
        risk = np.linspace(0, 1, 40)
        record = uq.predictions.Predictions.of_probabilities(np.c_[1 - risk, risk], labels=np.arange(40) // 20)
        step = uq.posthoc.ScreeningRule(sensitivity=0.9).for_classes(uq.data.Classes(("healthy", "ill")))
        patients = step.fit(record).apply(record).patients()
        ```
    """

    split = "calibration"
    writes = "screening"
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
        visit_column: str | None = None,
        protocol: dict[str, int] | None = None,
    ) -> None:
        if (sensitivity is None) == (specificity is None):
            raise InputError("One threshold sets a sensitivity or a specificity, and not both. Give one of them.")
        if onset is not None and positive:
            raise InputError("screening.onset and screening.positive both say what the disease is. Give one of them.")
        self.sensitivity, self.specificity, self.confidence = sensitivity, specificity, confidence
        self.onset, self.positive, self.prevalence, self.eye_column = onset, positive, prevalence, eye_column
        self.diseased, self.disease, self.points = diseased, disease, points or {}
        self.visit_column, self.protocol = visit_column, protocol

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

    @property
    def reads(self) -> tuple[str, ...]:
        return ("log_probs",)

    def check(self, model: "Model", images: ImageSet | None = None) -> None:
        self.for_classes(model.classes)
        if images is None:
            return
        for setting, name in {"eye_column": self.eye_column, "visit_column": self.visit_column}.items():
            if name not in (None, NO_VISITS) and not header_named(images.columns, name or ""):
                raise InputError(f"screening.{setting}: the data has no column {name!r}.")
        self.examinations(images)

    def examinations(self, images: Record | ImageSet) -> Examinations:
        """Of a record's images, or an ImageSet's."""
        columns = {} if images.columns is None else images.columns.to_dict("list")
        return Examinations.of(images.ids.tolist(), images.groups.tolist(), columns, self.eye_column, self.visit_column)

    def fit(self, record: Record) -> Self:
        """On a labelled record, whose `groups` are the patients."""
        scores, truth = self._scores(record), np.array(self.diseased)[record.known_labels]
        examinations = self.examinations(record)
        self.points = {"image": self._point().fit(scores, truth, record.groups)}
        self.protocol = asdict(Protocol.of(examinations))
        if len(examinations.firsts) < len(record):
            # Each image stands for its examination, and one of each patient's is drawn.
            own, ill = examinations.numbers, examinations.any(truth)[examinations.numbers]
            self.points["patient"] = self._point().fit(by_mean(scores, examinations)[own], ill, record.groups)
            if (examinations.eyes != "").mean() > 0.5:
                self.points["eyes"] = self._point().fit(by_eye(scores, examinations)[own], ill, record.groups)
        return self

    def apply(self, record: Record) -> Record:
        """The record with its `screening`. It comes last, since a patient's decision takes in every referral."""
        if not self.points:
            raise InputError("ScreeningRule must be fitted before it is applied.")
        scores, examinations = self._scores(record), self.examinations(record)
        decided, warnings = decide(
            scores,
            record.reasons,
            examinations,
            self.thresholds,
            Protocol(**self.protocol or {}),
            are_named=record.patient_names is not None,
            another_site=record.another_site is not None and bool(record.another_site.any()),
        )
        table = pd.DataFrame({"p_positive": scores, "positive": self.points["image"].apply(scores)})
        if record.labels is not None:
            table["has_disease"] = np.array(self.diseased)[record.labels]
            decided["has_disease"] = examinations.any(table["has_disease"].to_numpy())
        table = table.assign(**{f"patient_{name}": each[examinations.numbers] for name, each in decided.items()})
        return replace(record.updated(screening=table), warnings=(*record.warnings, *warnings))

    @property
    def thresholds(self) -> dict[str, float]:
        return {name: point.threshold or 0.0 for name, point in self.points.items()}

    def _point(self) -> OperatingPoint:
        if self.sensitivity is None:
            return OperatingPoint("specificity", self.specificity or 0, self.confidence)
        return OperatingPoint("sensitivity", self.sensitivity, self.confidence)

    def _scores(self, record: Record) -> np.ndarray:
        if len(self.diseased) != record.log_probs.shape[1]:
            raise InputError("ScreeningRule must be told the classes first, with `for_classes`.")
        return probabilities(record.deciding)[:, np.array(self.diseased)].sum(1).clip(max=1)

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
        kind, outcome = ("diseased", "positive") if point.figure == "sensitivity" else ("healthy", "for review")
        return (
            f"The data cannot support {point.aim}, so everyone is {outcome}. That takes {point.needed} {kind} "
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


def screening_rules(steps: Iterable[Step]) -> list[ScreeningRule]:
    """Those among a model's steps, with the one that a multi-label model copies for each finding."""
    return [rule for step in steps if isinstance(rule := getattr(step, "step", step), ScreeningRule)]
