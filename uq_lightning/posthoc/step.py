"""The contract of a post-hoc step."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from typing import Any, ClassVar, Generic, Literal, TypeVar, cast

import numpy as np
from torch import Tensor

from uq_lightning.core.errors import InputError
from uq_lightning.data.image_set import ImageSet
from uq_lightning.densities import Densities
from uq_lightning.predictions import Predictions
from uq_lightning.records import LabelledRows
from uq_lightning.tasks.multiclass import log_probabilities

Record = TypeVar("Record", bound=Predictions | Densities | LabelledRows)


class Step(Generic[Record]):
    """A step is `fit` and `apply` on plain arrays, and the name under which a record keeps what `apply` gives.

    The names of their arguments say what they get from a record: `log_probs`, `probs`, `labels`, `errors`, `groups`,
    `uncertainty`, or any score. Fitted values are constructor arguments, which is how a model file stores them.
    Everything else here has a default.

    Attributes:
        split: Where it is fitted. `val` also picks the checkpoint, so a guarantee needs `calibration`.
        writes: `log_probs` for a calibration, `refer` or `sets` for a decision, or the name of a new score.
        kind: Of the models that it suits, or several.
        for_each_finding: Whether a multi-label model may fit a copy of it for each finding.
        one_fit_for_all_findings: Whether those copies share one fit, on each image's least certain finding.
        needs_labels: Whether fitting reads the labels.

    Example:
        ```python
        class ReferBelowMedian(uq.posthoc.Step):
            split, writes = "calibration", "refer"

            def fit(self, confidence):
                self.median = np.median(confidence)

            def apply(self, confidence):
                return confidence < self.median
        ```
    """

    split: ClassVar[Literal["val", "calibration"]]
    writes: ClassVar[str] = ""
    kind: ClassVar[str | tuple[str, ...]] = "classifier"
    for_each_finding: ClassVar[bool] = False
    one_fit_for_all_findings: ClassVar[bool] = False
    needs_labels: ClassVar[bool] = True

    fit: Callable[..., Any]
    apply: Callable[..., Any]

    # What a report says of the fit.

    def explain(self) -> str:
        """What was fitted, in a sentence or two."""
        return f"{type(self).__name__} was fitted on the {self.split} split."

    def fitted(self) -> dict[str, float]:
        """Fitted values for `metrics.json`."""
        return {}

    def warning(self) -> str | None:
        """What a user must be told if the fit could not do what was asked."""
        return None

    # How a model runs `fit` and `apply`.

    def precede(self, steps: Sequence["Step[Any]"]) -> None:
        """Before it is fitted, it is told which steps act after it."""

    def learn(self, predictions: Record, *altered: Record) -> None:
        """`fit` on a record."""
        self.fit(**self._arguments(self.fit, predictions))

    def revise(self, predictions: Record) -> Record:
        """The record with what `apply` gives."""
        if not self.writes:
            raise InputError(f"{type(self).__name__} must say in `writes` what its `apply` gives.")
        result = self.apply(**self._arguments(self.apply, predictions))
        result = np.asarray(result)
        change: dict[str, Any] = {self.writes: log_probabilities(result) if self.writes == "log_probs" else result}
        if self.writes not in {each.name for each in fields(predictions)}:
            change = {"scores": predictions.scores | change}
        return replace(predictions, **change)

    def calibrated(self, log_probs: Tensor) -> Tensor:
        """What the step does to one batch's log-probabilities, when a model is called."""
        if self.writes != "log_probs":
            return log_probs
        record: Any = Predictions.of_probabilities(log_probs.detach().cpu().double().exp().numpy())
        return log_probs.new_tensor(cast(Predictions, self.revise(record)).log_probs)

    def altered(self, images: ImageSet) -> list[ImageSet]:
        """Corrupted versions of the split, whose records `learn` is given after the split's own."""
        return []

    @property
    def fitted_corruptions(self) -> tuple[str, ...]:
        """The types of corruption in those, which a benchmark must then leave out."""
        return ()

    def _arguments(self, method: Callable[..., Any], record: Record) -> dict[str, Any]:
        # A decision rests on the probabilities before any calibration that depends on the other images.
        attributes = {"labels": "known_labels", "log_probs": "log_probs" if self.writes == "log_probs" else "deciding"}
        arguments = {}
        for name in inspect.signature(method).parameters:
            arguments[name] = getattr(record, attributes.get(name, name), record.scores.get(name))
            if arguments[name] is None:
                raise InputError(f"{type(self).__name__} needs each image's {name}, which no earlier step gives.")
        return arguments
