"""Whether a post-hoc step or an Evaluation suits a model."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Protocol, runtime_checkable

from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.record import score_names
from uq_lightning.core.task import Task
from uq_lightning.data.image_set import ImageSet
from uq_lightning.models.abilities import HasDensity
from uq_lightning.models.model import Model
from uq_lightning.predictors.base import Predictor

_OF_ANY_RECORD = ("ids", "groups", "labels", "columns", "blank", "reasons", "scores")
_OF_A_PREDICTOR = ("draws", "one_pass", "distance")


@runtime_checkable
class ChecksModel(Protocol):
    """A task for which some preprocessing, predictors, steps or Evaluations have no meaning."""

    def check(self, model: Model, parts: Sequence[object]) -> None: ...


def require_suitable(model: Model, parts: Iterable[object], images: ImageSet | None = None) -> None:
    """Refuse steps and Evaluations whose `reads` names a column that the record will lack, or whose `check` fails."""
    parts, further = list(parts), {step.writes for step in model.posthoc}
    if isinstance(model.task, ChecksModel):
        model.task.check(model, parts)
    if (score := model.predictor.uncertainty).startswith("onset") and score not in score_names(model.task):
        raise InputError(f"The uncertainty {score} needs graded classes, with that onset among classes.onsets.")
    # A user's predictor names its scores only when it runs, and a user's step may be written for those.
    if type(model.predictor).scores is not Predictor.scores:
        theirs = (part for part in parts if not type(part).__module__.startswith("uq_lightning."))
        further |= {name for part in theirs for name in getattr(part, "reads", ())}
    require_columns(model.task, parts, further)
    for part in parts:
        if check := getattr(part, "check", None):
            check(model, images)


def require_columns(task: Task, parts: Sequence[object], further: set[str]) -> None:
    """Refuse a part that reads a column which is not the task's, among `further`, or an earlier part's."""
    columns = {*_OF_ANY_RECORD, *task.columns, *task.derived, *score_names(task), *further}
    columns |= set(() if isinstance(task, HasDensity) else _OF_A_PREDICTOR)
    for part in parts:
        if absent := [name for name in getattr(part, "reads", ()) if name not in columns]:
            raise InputError(
                f"{type(part).__name__} cannot be used with {task.title}: it reads {listing(absent)}, which neither "
                f"the model nor an earlier step gives. In a command, task= chooses the steps that suit each task."
            )
        columns.add(getattr(part, "writes", ""))
    prefixes = Counter(prefix for part in parts for prefix in getattr(part, "prefixes", ()))
    if twice := [prefix for prefix, count in prefixes.items() if count > 1]:
        raise InputError(f"Two Evaluations would both write the metrics under {twice[0]}. Give their sets other names.")
