"""The contract of a post-hoc step."""

from abc import ABC, abstractmethod
from typing import ClassVar, Generic, Literal, TypeVar

from torch import Tensor

from uq_lightning.data.image_set import ImageSet

Record = TypeVar("Record")


class Step(ABC, Generic[Record]):
    """Each step has `fit` and `apply` on plain arrays, and `learn` and `revise`, which do the same on a record.

    Fitted values are constructor arguments, which is how a model file stores them.

    Attributes:
        split: Where it is fitted. `val` also picks the checkpoint, so a guarantee needs `calibration`.
        kind: Of the models that it suits.
        needs_labels: Whether fitting reads the labels.
    """

    split: ClassVar[Literal["val", "calibration"]]
    kind: ClassVar[str] = "classifier"
    needs_labels: ClassVar[bool] = True

    @property
    def fitted_corruptions(self) -> tuple[str, ...]:
        """The corruption types that fitting sees, which a benchmark must then leave out."""
        return ()

    def altered(self, images: ImageSet) -> list[ImageSet]:
        """Versions of the split, whose records `learn` is given after the split's own."""
        return []

    @abstractmethod
    def learn(self, predictions: Record, *altered: Record) -> None: ...

    @abstractmethod
    def revise(self, predictions: Record) -> Record: ...

    @abstractmethod
    def explain(self) -> str:
        """What was fitted, in a sentence or two for the report."""

    def calibrated(self, log_probs: Tensor) -> Tensor:
        """What the step does to one batch's log-probabilities. A step that only decides leaves them alone."""
        return log_probs

    def fitted(self) -> dict[str, float]:
        """Fitted values for `metrics.json`."""
        return {}

    def warning(self) -> str | None:
        """What a user must be told if the fit could not do what was asked."""
        return None
