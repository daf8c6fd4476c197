"""What a task tells an export: how to decide without PyTorch, and what the model card says of its output."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from uq_lightning import posthoc
from uq_lightning.core.errors import InputError
from uq_lightning.posthoc.step import Step

Rules = dict[str, Any]
Writers = Mapping[type, Callable[[Any], Rules]]

REFIT = "`uq-train model=refit checkpoint=RUN` can give the same weights another"


class Column(NamedTuple):
    """A row of the model card's table of outputs, in Markdown. With a `rule`, only a model with that rule has it."""

    names: str
    meaning: str
    rule: str | None = None


@dataclass(frozen=True)
class Export:
    """A task's part of an export.

    Attributes:
        kind: The task's name in `model.json`.
        image_columns: From the content of `model.json` and draws `[images, transformations, members, outputs]` to the
            columns of `predictions.csv`. Its module is copied into the export, and so may need only NumPy. For a
            dense task it also takes the pictures' sizes, and gives each one's `pictures` by their folders.
        writers: For each type of post-hoc step of its own, the plain numbers that `image_columns` takes.
        gives: Ends the model card's sentence "This model gives each image".
        names: The classes, findings or targets, in the order of the outputs.
        shown: The names as the model card shows them, where those differ.
        scopes: The parts of the model that have metrics of their own, under `test/<scope>/`.
        note: What the model card says above its metrics.
        settings: What else `image_columns` needs, under `task` in `model.json`.
        tolerance: How far the export's numbers may be from the model's: probabilities, or shares of the largest.
    """

    kind: str
    image_columns: Callable[..., Any]
    writers: Writers
    gives: str
    columns: Sequence[Column]
    names: Sequence[str] = ()
    shown: Sequence[str] = ()
    scopes: Sequence[str] = ()
    note: str = ""
    settings: Mapping[str, Any] = field(default_factory=dict)
    tolerance: float = 1e-4


def attributes(step: Step, *names: str) -> dict[str, Any]:
    return {name: getattr(step, name) for name in names}


_SHARED_WRITERS: Writers = {
    posthoc.ReferByRate: lambda step: {"referral": step.threshold},
    posthoc.ReferByErrorBound: lambda step: {"referral": step.threshold},
    posthoc.FeatureDistance: lambda step: {"familiarity": step.plain},
}


def rules_of(steps: Iterable[Step], own: Writers) -> Rules:
    """The fitted steps as the plain numbers under `rules` in `model.json`. A step without a writer is refused."""
    rules: Rules = {}
    for step in steps:
        writer = {**_SHARED_WRITERS, **own}.get(type(step))  # a subclass may do something else
        if writer is None:
            raise InputError(
                f"The step {type(step).__name__} cannot be exported. {REFIT}, such as calibration=temperature or "
                "familiarity=distance."
            )
        _merge(rules, writer(step))
    return rules


def _merge(rules: Rules, further: Rules) -> None:
    for name, value in further.items():
        if isinstance(value, dict):
            _merge(rules.setdefault(name, {}), value)
        else:
            rules[name] = value
