"""The post-hoc steps that a new model inherits from its checkpoint, to be fitted afresh."""

import copy
from collections.abc import Sequence
from typing import Any

from uq_lightning.core.errors import InputError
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


def inherited_steps(members: Sequence[Sequence[Step]], replaced: Sequence[str]) -> dict[str, list[Step]]:
    """Copies of these models' steps by group, less the `replaced` groups. `posthoc` stands for its whole list."""
    named = {*replaced, *(GROUPS[:3] if "posthoc" in replaced else ())}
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


def _aims(steps: list[Step]) -> list[Any]:
    return [(type(step), [getattr(step, name, None) for name in _AIMS]) for step in steps]
