"""Whether a post-hoc step, an Evaluation or an inference setting suits a model."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.task import Task
from uq_lightning.data.image_set import ImageSet
from uq_lightning.models.inference import Inference
from uq_lightning.nn.lipschitz import lipschitz_in
from uq_lightning.posthoc.screening import screening_rules
from uq_lightning.posthoc.step import Step
from uq_lightning.predictors.augmentation import TestTimeAugmentation
from uq_lightning.predictors.base import Predictor

if TYPE_CHECKING:
    from uq_lightning.models.model import Model

_OF_ANY_RECORD = ("ids", "groups", "labels", "columns", "blank", "reasons", "scores")
_OF_A_PREDICTOR = ("draws", "one_pass", "distance")


def require_suitable(model: "Model", parts: Iterable[object], images: ImageSet | None) -> None:
    """A part may name the columns that it `reads`, and may have a `check`."""
    parts, further = list(parts), {step.writes for step in model.posthoc}
    model.task.check(model, parts)
    # A user's predictor names its scores only when it runs, and a user's step may be written for those.
    if type(model.predictor).scores is not Predictor.scores:
        theirs = (part for part in parts if not type(part).__module__.startswith("uq_lightning."))
        further |= {name for part in theirs for name in getattr(part, "reads", ())}
    require_columns(model.task, parts, further)
    for part in parts:
        if check := getattr(part, "check", None):
            check(model, images)


def require_columns(task: Task, parts: Sequence[object], further: set[str]) -> None:
    """Each part may read the task's columns, the `further` ones, and what an earlier part writes."""
    columns = {*_OF_ANY_RECORD, *task.columns, *task.derived, *task.score_names, *further}
    columns |= set(_OF_A_PREDICTOR if task.is_supervised else ())
    for part in parts:
        if absent := [name for name in getattr(part, "reads", ()) if name not in columns]:
            raise InputError(
                f"{type(part).__name__} cannot be used with {task.title}: it reads {listing(absent)}, which neither "
                f"the model nor an earlier step gives. {task.advice}".strip()
            )
        columns.add(getattr(part, "writes", ""))
    prefixes = Counter(prefix for part in parts for prefix in getattr(part, "prefixes", ()))
    if twice := [prefix for prefix, count in prefixes.items() if count > 1]:
        raise InputError(f"Two Evaluations would both write the metrics under {twice[0]}. Give their sets other names.")


def require_inference(model: "Model", inference: Inference, steps: Iterable[Step]) -> None:
    """Refuse settings that the model could not predict with, once it has these post-hoc steps."""
    if not model.task.is_supervised and inference != Inference():
        raise InputError(
            f"The inference settings are for classifiers, and {model.task.title} runs in float32, as it is."
        )
    if any(map(lipschitz_in, model.members)):
        _require_radius(model, inference)
    if inference.adaptive:
        _require_adaptive(model, list(steps))
    if (inference.compile or "16" in inference.precision) and not all(layer.calls_only for layer in model.layers):
        raise InputError("This predictor samples the network's layers, so it runs in float32 and uncompiled.")


def _require_adaptive(model: "Model", steps: list[Step]) -> None:
    if not model.task.gives("predicted"):
        raise InputError("inference.adaptive settles one class for each image, so it is for classifiers.")
    decides = any(step.split == "calibration" for step in steps)
    if not (isinstance(model.predictor, TestTimeAugmentation) and decides):
        raise InputError("inference.adaptive needs test-time augmentation, and a referral rule or prediction sets.")
    if screening_rules(steps):
        raise InputError("inference.adaptive settles one image at a time, and cannot settle a patient's decision.")


def _require_radius(model: "Model", inference: Inference) -> None:
    if not model.gives_radius:
        cause = "an ensemble" if len(model.members) > 1 else type(model.predictor).__name__
        raise InputError(
            f"A Lipschitz network's radius is about its one pass, and {cause} would void it. Use one network, with "
            "predictor=one_pass, as model=lipschitz does."
        )
    if inference != Inference():
        raise InputError("A Lipschitz network's radius is verified in float32, so leave out the inference settings.")
