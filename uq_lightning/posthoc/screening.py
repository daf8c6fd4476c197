"""A decision for each image and each patient: is there disease?"""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from uq_lightning.core.errors import InputError, UndefinedError, listing
from uq_lightning.core.probabilities import probabilities
from uq_lightning.core.record import Record
from uq_lightning.core.settings import Fraction, OpenFraction, checked, storable
from uq_lightning.data.classes import Classes
from uq_lightning.data.image_set import ImageSet
from uq_lightning.io.tables.names import DISEASE, header_named
from uq_lightning.metrics.risk import platt_curve
from uq_lightning.patients.decisions import Protocol, by_eye, by_mean, decide, recalibrated
from uq_lightning.patients.examinations import NO_VISITS, Examinations
from uq_lightning.posthoc.operating_point import OperatingPoint
from uq_lightning.posthoc.step import ModelToCheck, Step, Target, once_fitted

Way = Literal["image", "eyes", "patient"]  # of pooling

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

    A pooled score is no longer a probability, so each way also has a logistic curve that makes it one again. The
    curve changes no decision.

    Args:
        confidence: Reach the level with this probability, and not only on average.
        onset: For grades, the lowest that counts as disease.
        positive: For other classes, the one that is the disease, or several.
        prevalence: That among the people to be screened, at which the report also gives the predictive values.
        eye_column: The label file's header, if it is not `eye`, `laterality` or `side`.
        visit_column: Likewise, if it is not `visit`, `study`, `date` or the like; `none` pools a patient's visits.
        threshold: One that is given, as a vendor's is. Nothing is then fitted, and the level is only its target.

    Example:
        ```python
        risk = np.linspace(0, 1, 40)
        record = uq.tasks.Multiclass().record_of(np.c_[1 - risk, risk], labels=np.arange(40) // 20)
        step = uq.posthoc.ScreeningRule(sensitivity=0.9).for_classes(uq.data.Classes(("healthy", "ill")))
        patients = step.fit(record).apply(record).patients()
        ```
    """

    split = "calibration"
    group = "screening"
    reads = ("log_probs",)
    writes = "screening"
    for_each_finding = True
    interpolates = False  # see `OperatingPoint.fit`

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
        points: dict[Way, OperatingPoint] | None = None,
        visit_column: str | None = None,
        protocol: dict[str, int] | None = None,
        threshold: Fraction | None = None,
        curves: dict[Way, tuple[float, float]] | None = None,
    ) -> None:
        if (sensitivity is None) == (specificity is None):
            raise InputError("One threshold sets a sensitivity or a specificity, and not both. Give one of them.")
        if onset is not None and positive:
            raise InputError("screening.onset and screening.positive both say what the disease is. Give one of them.")
        if threshold is not None and confidence is not None:
            raise InputError("screening.confidence is for fitting a threshold, and screening.threshold gives one.")
        self.threshold, self.curves = threshold, curves or {}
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
            diseased = evident_disease(classes)
        if diseased.all() or not diseased.any():
            raise InputError(f"The screening settings must divide the classes {listing(classes.names)} in two.")
        if "positive" in classes.names and not np.array_equal(diseased, np.array(classes.names) == "positive"):
            raise InputError(
                "A class that is named positive must be the disease, and it alone: both would be p_positive."
            )
        self.diseased = tuple(diseased.tolist())
        names = listing(np.array(classes.shown)[diseased])
        self.disease = names if self.onset is None else classes.or_worse(self.onset)
        return self

    def check(self, model: ModelToCheck, images: ImageSet | None = None) -> None:
        self.for_classes(model.classes)
        if images is not None:
            require_named_columns(images, vars(self))
            self.examinations(images)

    def examinations(self, images: Record | ImageSet) -> Examinations:
        """Group a record's images, or an ImageSet's, into examinations: one visit of one patient."""
        columns = {} if images.columns is None else images.columns.to_dict("list")
        return Examinations.of(images.ids.tolist(), images.groups.tolist(), columns, self.eye_column, self.visit_column)

    def fit(self, record: Record) -> Self:
        """Set the thresholds and curves on a labelled record, whose `groups` are the patients."""
        scores, truth, examinations = self._scores(record), self.truth(record), self.examinations(record)
        if truth is None:
            if self.threshold is None:
                raise UndefinedError("the images have no labels")
            truth = np.zeros(len(record), bool)
        self.points, self.curves = {}, {}
        self.protocol = asdict(Protocol.of(examinations))
        self._fit_way("image", scores, truth, record.groups, np.arange(len(record)))
        if len(examinations.firsts) < len(record):
            ill, numbers = examinations.any(truth), examinations.numbers
            self._fit_way("patient", by_mean(scores, examinations), ill, record.groups, numbers)
            if (examinations.eyes != "").mean() > 0.5:
                self._fit_way("eyes", by_eye(scores, examinations), ill, record.groups, numbers)
        return self

    def _fit_way(self, way: Way, scores: np.ndarray, ill: np.ndarray, groups: np.ndarray, numbers: np.ndarray) -> None:
        """Fit one pooling's threshold and curve. `numbers` give each image's place in `scores` and `ill`."""
        self.points[way] = point = self.operating_point()
        if self.threshold is None:
            point.fit(scores[numbers], ill[numbers], groups, interpolate=self.interpolates)
            if not 0 < (threshold := point.threshold or 0) <= 1:  # ties at 0 or 1 leave no threshold that divides
                point.threshold = math.inf if threshold > 1 else -math.inf
            with suppress(UndefinedError):
                self.curves[way] = platt_curve(scores, ill)

    def truth(self, images: Record | ImageSet) -> np.ndarray | None:
        """Whether each image shows the disease, by its label or by a label file that says only yes or no."""
        if images.columns is not None and DISEASE in images.columns:
            return images.columns[DISEASE].to_numpy() == "yes"
        return None if images.labels is None else np.array(self.diseased)[images.labels]

    def apply(self, record: Record) -> Record:
        """The record with its `screening`. It comes last, since a patient's decision takes in every referral."""
        once_fitted(self, self.points or None)
        scores, examinations = self._scores(record), self.examinations(record)
        decided, warnings = decide(
            scores,
            record.reasons,
            examinations,
            self.thresholds,
            Protocol(**self.protocol or {}),
            {str(way): curve for way, curve in self.curves.items()},
            are_named=record.patient_names is not None,
            another_site=record.another_site is not None and bool(record.another_site.any()),
        )
        table = pd.DataFrame({"p_positive": scores, "positive": self.points["image"].apply(scores)})
        if (truth := self.truth(record)) is not None:
            table["has_disease"], decided["has_disease"] = truth, examinations.any(truth)
        table = table.assign(**{f"patient_{name}": each[examinations.numbers] for name, each in decided.items()})
        return replace(record.updated(screening=table), warnings=(*record.warnings, *warnings))

    @property
    def thresholds(self) -> dict[str, float]:
        return {name: point.threshold or 0.0 for name, point in self.points.items()}

    def operating_point(self) -> OperatingPoint:
        """An unfitted `OperatingPoint` for this rule's sensitivity or specificity."""
        if self.sensitivity is None:
            return OperatingPoint("specificity", self.specificity or 0, self.confidence, self.threshold)
        return OperatingPoint("sensitivity", self.sensitivity, self.confidence, self.threshold)

    def _scores(self, record: Record) -> np.ndarray:
        if len(self.diseased) != record.log_probs.shape[1]:
            raise InputError("ScreeningRule must be told the classes first, with `for_classes`.")
        return probabilities(record.deciding)[:, np.array(self.diseased)].sum(1).clip(max=1)

    @property
    def _way(self) -> Way:
        return "eyes" if "eyes" in self.points else "patient" if "patient" in self.points else "image"

    @property
    def _deciding(self) -> OperatingPoint:
        return self.points[self._way]

    @property
    def _patient_threshold(self) -> float:
        """The threshold for a patient, on the recalibrated scale of `patients.csv`."""
        threshold, curve = self.thresholds[self._way], self.curves.get(self._way)
        return float(recalibrated(np.array(threshold), curve)) if curve and self._deciding.is_supported else threshold

    def explain(self) -> str:
        point, image = self._deciding, self.points["image"]
        text = f"The disease is {self.disease}. An image is positive from a probability of {image.threshold:.3g}."
        if point is not image or self.curves:
            whose = {"eyes": "the worse eye's mean over its views", "patient": "the mean over their images"}
            scale = ", as a logistic curve recalibrates it" if self.curves else ""
            text += f" A patient is positive from {self._patient_threshold:.3g}, for "
            text += f"{whose.get(self._way, 'their image')}{scale}."
        if self.threshold is not None:
            return f"{text} That threshold was given."
        kind = "diseased" if point.figure == "sensitivity" else "healthy"
        return f"{text} That was set for {point.aim}, on {point.examples:,} {kind} patients who were held out."

    def fitted(self) -> dict[str, float]:
        named = {"screening_threshold": self.thresholds["image"], "patient_threshold": self._patient_threshold}
        return {name: threshold for name, threshold in named.items() if math.isfinite(threshold)}

    def targets(self) -> list[Target]:
        point = self.operating_point()
        return [Target(f"patient/{point.figure}", "patient/target_met", f"{point.figure} by patient", point.level)]

    def warning(self) -> str | None:
        point = self._deciding
        if point.is_supported:
            return None
        kind, outcome = ("diseased", "positive") if point.figure == "sensitivity" else ("healthy", "for review")
        said = f"The data cannot support {point.aim}, so everyone is {outcome}."
        if point.examples >= point.needed:
            return f"{said} Too many {kind} calibration patients have a probability of {int(kind == 'healthy')}."
        return (
            f"{said} That takes {point.needed} {kind} calibration patients, and there are {point.examples}. Raise "
            "split.val, or use a probe's folds."
        )


def require_named_columns(images: Record | ImageSet, given: Mapping[str, Any]) -> None:
    """Refuse the `eye_column` or `visit_column` among these settings of a rule, if the data lacks it."""
    for setting, no_column in (("eye_column", None), ("visit_column", NO_VISITS)):
        if (name := given.get(setting)) not in (None, no_column) and not header_named(images.columns, name or ""):
            raise InputError(f"screening.{setting}: the data has no column {name!r}.")


def evident_disease(classes: Classes) -> np.ndarray:
    """A mask of the diseased one of two classes, where their names or their order say which it is."""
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
    """The screening rules among a model's steps, including one that a multi-label model copies for each finding."""
    return [rule for step in steps if isinstance(rule := getattr(step, "step", step), ScreeningRule)]
