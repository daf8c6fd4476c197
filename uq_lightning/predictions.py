"""What a classifier said about a set of images."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import entr

from uq_lightning.core.errors import InputError, UndefinedError, listing
from uq_lightning.records import Rows, reasons_of
from uq_lightning.tasks.multiclass import log_probabilities, probabilities

Score = Literal["iqr", "mutual_information", "entropy", "margin"]


@dataclass(frozen=True)
class Predictions(Rows):
    """One row for each image. Draws are already pooled, so the record's size does not depend on their number.

    Attributes:
        log_probs: `[N, C]`, after any calibration step.
        ids: Each image's name.
        labels: Each image's class, or None where they are unknown.
        groups: Equal numbers for the images of one patient.
        scores: A value for each image, under any name. There are always `iqr`, `mutual_information`, `draws`, and each
            onset's median, IQR and one pass, all uncalibrated. Predictors and post-hoc steps may add their own.
        one_pass: The same from one plain pass: the baseline that draws must beat.
        ranked_by: The score that serves as `uncertainty`.
        refer: Which images a person should see, once a referral rule has been applied.
        sets: `[N, C]`, whether each class is in the image's prediction set, once a conformal step has been applied.
        before_table: `log_probs` as they were before a calibration that must not change decisions, such as a table.
        notes: What the post-hoc steps have to say about these images as a whole.
        columns: What else is known of each image: its `patient`, and every other column of its label file, as text.
        unfamiliar: Which images are unlike the training images, once a familiarity check has been applied.
        another_site: Which images came in an input of which far more is unfamiliar than chance allows.
        blank: Which images are one flat colour or nearly black. A model's `predict` refers these, and unfamiliar ones.
        screening: Once a screening rule has been applied: `p_positive`, `positive` and any `has_disease`; and the same
            after `patient_` for the examination that the image is of, with the other columns of `patients.csv`.
        warnings: What may make the predictions for these images wrong.

    Example:
        ```python
        record = uq.predictions.Predictions.of_probabilities([[0.9, 0.1], [0.4, 0.6]], labels=[0, 0])
        assert record.select(record.errors).confidence.round(1) == 0.6
        ```
    """

    log_probs: np.ndarray
    ids: np.ndarray
    labels: np.ndarray | None
    groups: np.ndarray
    one_pass: np.ndarray
    scores: dict[str, np.ndarray] = field(default_factory=dict)
    ranked_by: str = "margin"
    refer: np.ndarray | None = None
    sets: np.ndarray | None = None
    before_table: np.ndarray | None = None
    notes: tuple[str, ...] = ()
    columns: pd.DataFrame | None = None
    unfamiliar: np.ndarray | None = None
    blank: np.ndarray | None = None
    screening: pd.DataFrame | None = None
    warnings: tuple[str, ...] = ()
    another_site: np.ndarray | None = None

    @classmethod
    def of_probabilities(cls, probs: ArrayLike, labels: ArrayLike | None = None) -> Self:
        """The record of one pass that gave `probs` `[N, C]`, for independent images named by their positions."""
        with np.errstate(divide="ignore"):
            log_probs = log_probabilities(np.log(np.asarray(probs, np.float64)))
        rows, classes = np.arange(len(log_probs)), None if labels is None else np.asarray(labels)
        return cls(log_probs, rows.astype(str), classes, rows, log_probs, {"draws": np.ones(len(rows), int)})

    def __len__(self) -> int:
        return len(self.log_probs)

    @cached_property
    def probs(self) -> np.ndarray:
        return probabilities(self.log_probs)

    @cached_property
    def predicted(self) -> np.ndarray:
        return self.log_probs.argmax(1)

    @cached_property
    def confidence(self) -> np.ndarray:
        return self.probs.max(1)

    @cached_property
    def uncertainty(self) -> np.ndarray:
        return self.score(self.ranked_by)

    @property
    def known_labels(self) -> np.ndarray:
        if self.labels is None:
            raise UndefinedError("the images have no labels")
        return self.labels

    @cached_property
    def errors(self) -> np.ndarray:
        return self.predicted != self.known_labels

    @property
    def sampled(self) -> bool:
        """Whether the predictions come from several draws, and so differ from one pass."""
        return bool(self.scores["draws"].max() > 1)

    @property
    def radius(self) -> np.ndarray | None:
        """From a Lipschitz network: no shorter ℓ₂ change alters its class. It is 0 where a step has chosen another."""
        if "radius" not in self.scores:
            return None
        return np.where(self.predicted == self.one_pass.argmax(1), self.scores["radius"], 0)

    @property
    def deciding(self) -> np.ndarray:
        """The log-probabilities that rank and decide. A table's have many ties, and may depend on the other images."""
        return self.log_probs if self.before_table is None else self.before_table

    @property
    def reasons(self) -> np.ndarray:
        """Why each image is referred: `unreadable`, `unfamiliar` or `uncertain`; or else empty."""
        return reasons_of(self)

    @property
    def examinations(self) -> np.ndarray:
        """The first row of each patient, or of each of their visits, once a screening rule has been applied."""
        if self.screening is None:
            raise InputError("A decision for each patient needs a model with a screening rule: screening=sensitivity.")
        keys = self.screening.filter(["patient_visit"]).assign(patient=self.groups)
        return np.flatnonzero(~keys.duplicated())

    def patients(self) -> pd.DataFrame:
        """The rows of `patients.csv`. `positive` is the threshold's call, and `decision` also takes in any referral."""
        rows, names = self.examinations, self.ids
        assert self.screening is not None
        if self.columns is not None and "patient" in self.columns:
            names = self.columns["patient"].to_numpy()
        table = self.screening.filter(regex="^patient_").rename(columns=lambda name: name.removeprefix("patient_"))
        if "visit" in table and not table["visit"].any():
            table = table.drop(columns="visit")
        order = ["p_positive", "decision", "reason", "positive", "has_disease", "visit", "images", "eyes"]
        table = table.filter(order).astype({name: int for name in ("positive", "has_disease") if name in table})
        table.insert(0, "patient", names)
        return table.iloc[rows].reset_index(drop=True)

    def score(self, name: str) -> np.ndarray:
        """A named score. `doubt` is 1 − confidence."""
        if name == "doubt":
            return np.partition(self.probs, -1, axis=1)[:, :-1].sum(1)
        if name == "entropy":
            return entr(probabilities(self.deciding)).sum(1)
        if name == "margin":
            return margin_uncertainty(probabilities(self.deciding))
        if name not in self.scores:
            raise InputError(f"There is no score called {name!r}. There are margin, entropy, {listing(self.scores)}.")
        return self.scores[name]


def margin_uncertainty(probs: np.ndarray) -> np.ndarray:
    """1 − (p₁ − p₂) for the two likeliest classes, summed from the small terms so that sure images do not tie at 0."""
    others = np.partition(probs, (-2, -1), axis=1)[:, :-1]
    return others.sum(1) + others[:, -1]
