"""The contract of a post-hoc step."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, TypeVar, runtime_checkable

import numpy as np
from torch import Tensor

from uq_lightning.core.errors import InputError
from uq_lightning.core.task import Task
from uq_lightning.data.classes import Classes
from uq_lightning.data.image_set import ImageSet
from uq_lightning.data.preprocessing import Preprocessing

T = TypeVar("T")
# Arguments of `fit` that get a list of log-probabilities: the split's own, and then those of each `altered` set.
ALTERED = frozenset(("log_probs_by_level", "log_probs_by_set"))


class Target(NamedTuple):
    """A proportion that a step was fitted to reach, on which a report gives its verdict.

    Attributes:
        key: The metric's key in `metrics.json`, without the split.
        verdict_key: The verdict's key there.
        is_least: Whether the metric must be at least `level`, or else at most.
    """

    key: str
    verdict_key: str
    title: str
    level: float
    is_least: bool = True


class ModelToCheck(Protocol):
    """What a step may ask of a model before it is trained."""

    task: Task
    preprocessing: Preprocessing

    @property
    def classes(self) -> Classes: ...


class Step:
    """A step is `fit` and `apply` on plain arrays, and the name under which a record keeps what `apply` gives.

    The names of their arguments say which columns of a record they read: `log_probs`, `probs`, `labels`, `errors`,
    `groups`, `uncertainty`, any score, or the whole `record`. A step suits any model whose record has those. Fitted
    values are constructor arguments, which is how a model file stores them. Everything else here has a default.

    Attributes:
        split: Where it is fitted. `val` also picks the checkpoint, so a guarantee needs `calibration`.
        writes: `log_probs` or `confidence` for a calibration, `refer` or `sets` for a decision, or any other column.
        maps: Columns of one kind, each of which `apply` is given in turn and replaces.
        group: The config group that chooses it, where this does not follow from what it `writes`.
        changes_summary: Whether it acts before an image is summarised, as on pixels. It is then fitted first, on a
            record that is made after `forget`, and every later record has been through it.
        depends_on_input: Whether an image's result depends on the others. Decisions then rest on what came before it.
        for_each_finding: Whether a multi-label model may fit a copy of it for each finding.
        one_fit_for_all_findings: Whether those copies share one fit, on each image's least certain finding.
        needs_labels: Whether fitting reads the labels.
        calibrated: For a calibration, what it does to one batch's pooled draws when a model is called, if that is to
            keep its gradient.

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
    maps: ClassVar[tuple[str, ...]] = ()
    group: ClassVar[str] = ""
    changes_summary: ClassVar[bool] = False
    depends_on_input: ClassVar[bool] = False
    for_each_finding: ClassVar[bool] = False
    one_fit_for_all_findings: ClassVar[bool] = False
    needs_labels: ClassVar[bool] = True

    fit: Callable[..., Any]
    apply: Callable[..., Any]
    calibrated: Callable[[Tensor], Tensor]
    forget: Callable[[], None]

    @property
    def reads(self) -> tuple[str, ...]:
        """The record's columns that `fit` and `apply` require."""
        arguments = (each for verb in (self.fit, self.apply) for each in inspect.signature(verb).parameters.values())
        names = (each.name for each in arguments if each.default is each.empty and each.name != "record")
        return tuple(dict.fromkeys("log_probs" if name in ALTERED else name for name in names))

    @property
    def calibrates(self) -> bool:
        return self.writes in ("log_probs", "confidence")

    def mapped(self, column: str, values: np.ndarray) -> np.ndarray:
        """The new values of one of the columns in `maps`."""
        return np.asarray(self.apply(values))

    def check(self, model: ModelToCheck, images: ImageSet | None = None) -> None:
        """Before training, refuse a model or images on which it would fail afterwards."""

    def altered(self, images: ImageSet) -> list[ImageSet]:
        """Corrupted versions of the split, on which the step is fitted too."""
        return []

    @property
    def fitted_corruptions(self) -> tuple[str, ...]:
        """The types of corruption that the step is fitted on, which a benchmark must then leave out."""
        return ()

    # What a report says of it.

    def explain(self) -> str:
        """What was fitted, in a sentence or two."""
        return f"{type(self).__name__} was fitted on the {self.split} split."

    def fitted(self) -> dict[str, float]:
        """Fitted values for `metrics.json`."""
        return {}

    def targets(self) -> list[Target]:
        return []

    def warning(self) -> str | None:
        """What a user must be told if the fit could not do what was asked."""
        return None

    note: Callable[..., str | None] = staticmethod(lambda: None)  # of an input as a whole; it reads as `apply` does


@runtime_checkable
class AdaptsSteps(Protocol):
    """A task that fits some steps in a form of its own, such as once for each finding."""

    def adapted(self, steps: Iterable[Step]) -> tuple[Step, ...]: ...


def steps_for(task: Task, steps: Iterable[Step]) -> tuple[Step, ...]:
    """The steps in the form in which a model of this task fits them."""
    return task.adapted(steps) if isinstance(task, AdaptsSteps) else tuple(steps)


def once_fitted(step: object, value: T | None) -> T:
    """Give a value that `fit` sets, and refuse the step if it is still None."""
    if value is None:
        raise InputError(f"{type(step).__name__} must be fitted before it is applied.")
    return value
