"""The post-hoc steps that a new model inherits from its checkpoint, to be fitted afresh."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from uq_lightning.core.errors import InputError
from uq_lightning.core.settings import describe, rebuild
from uq_lightning.posthoc.step import Step
from uq_lightning.tasks.multilabel.each_finding import EachFinding

GROUPS = ("calibration", "referral", "sets", "familiarity", "screening")  # in the order in which they act
_BY_OUTPUT = {
    "log_probs": "calibration",
    "confidence": "calibration",
    "refer": "referral",
    "sets": "sets",
    "intervals": "sets",
}
# What a step promises, on which the members of an ensemble must agree.
_AIMS = ("rate", "error", "confidence", "coverage", "missed", "sensitivity", "specificity", "onset", "positive")


def group_of(step: Step) -> str:
    """The group of the config that chooses such a step. A user's step that writes a new score has none but itself."""
    return step.group or _BY_OUTPUT.get(step.writes, type(step).__name__)


def inherited_steps(members: Sequence[Sequence[Step]], given: Sequence[str]) -> dict[str, list[Step]]:
    """Copies of these models' steps by group, less the groups that the user has chosen anew."""
    named = {*given, *(GROUPS[:3] if "posthoc" in given else ())}
    inherited: dict[str, list[Step]] = {}
    for steps in members:
        own: dict[str, list[Step]] = {}
        for step in (each.step if isinstance(each, EachFinding) else each for each in steps):
            group = group_of(step)
            if group not in named and (group in GROUPS or "posthoc" not in named):
                own.setdefault(group, []).append(step)
        for group, found in own.items():
            if _aims(inherited.setdefault(group, found)) != _aims(found):
                setting = group if group in GROUPS else "posthoc"
                raise InputError(f"The ensemble's members differ in their {group} step. Choose one with {setting}=.")
    return copy.deepcopy(inherited)


def merged(
    inherited: Mapping[str, list[Step]], asked: Mapping[str, list[Step]], given: Sequence[str]
) -> tuple[Step, ...]:
    """The inherited steps, with any single keys that the user has set, and those asked for in the other groups."""
    steps = {**asked, **inherited}
    for group, own in inherited.items():
        if keys := [key.split(".")[1] for key in given if key.startswith(f"{group}.")]:
            if len(own) > 1 or not isinstance(own[0], type(asked[group][0])):
                raise InputError(
                    f"The checkpoint's {group} step is {type(own[0]).__name__}, and {group}.{keys[0]} is a setting of "
                    f"another. Name the one that you want too, with {group}=."
                )
            steps[group] = [rebuild(describe(own[0]) | {key: describe(getattr(asked[group][0], key)) for key in keys})]
    # A user's own score may be read by a decision, and may read calibrated probabilities.
    order = sorted(steps, key=lambda group: GROUPS.index(group) if group in GROUPS else 0.5)
    return tuple(step for group in order for step in steps[group])


def _aims(steps: list[Step]) -> list[Any]:
    return [(type(step), [getattr(step, name, None) for name in _AIMS]) for step in steps]
