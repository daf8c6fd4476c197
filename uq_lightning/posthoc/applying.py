"""Running a step's `fit` and `apply` on a record, by the names of their arguments."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from uq_lightning.core.errors import InputError
from uq_lightning.core.probabilities import log_probabilities
from uq_lightning.core.record import Record
from uq_lightning.posthoc.binning import with_confidence
from uq_lightning.posthoc.step import ALTERED, Step


def fit_step(step: Step, record: Record, altered: Sequence[Record] = ()) -> None:
    """Fit a step on a record's columns. `altered` are the records of the corrupted sets that the step asks for."""
    arguments = _arguments(step, step.fit, record)
    for name in ALTERED & arguments.keys():
        arguments[name] = [each.log_probs for each in (record, *altered)]
    step.fit(**arguments)


def apply_step(step: Step, record: Record) -> Record:
    """Apply a step, and give the record with its result and with any note on the input as a whole."""
    if step.maps:
        return record.updated(**{name: step.mapped(name, getattr(record, name)) for name in step.maps})
    result = step.apply(**_arguments(step, step.apply, record, is_input=True))
    if isinstance(result, Record):
        return result
    if not step.writes:
        raise InputError(f"{type(step).__name__} must say in `writes` what its `apply` gives.")
    notes = filter(None, [step.note(**_arguments(step, step.note, record, is_input=True))])
    return replace(_written(record, step, np.asarray(result)), notes=(*record.notes, *notes))


def _written(record: Record, step: Step, result: np.ndarray) -> Record:
    if not (step.calibrates and "log_probs" in record.task.columns):
        return record.updated(**{step.writes: result})
    if step.writes == "confidence":
        result = with_confidence(record.log_probs.astype(np.float64), result).astype(record.log_probs.dtype)
    # Decisions must rest neither on the other images nor on a table's ties.
    keeps_decisions = step.depends_on_input or step.writes == "confidence"
    before = record.deciding if keeps_decisions else record.before_table
    return record.updated(log_probs=log_probabilities(result), before_table=before)


def _arguments(step: Step, method: Callable[..., Any], record: Record, *, is_input: bool = False) -> dict[str, Any]:
    given: dict[str, Any] = dict.fromkeys(("record", *ALTERED), record)
    # In a plain folder, each image stands alone only because no patients are named.
    if is_input and not record.has_patients:
        given["groups"] = None
    # A decision rests on the probabilities before any calibration that depends on the other images.
    renamed = {"labels": "known_labels"} | ({} if step.calibrates else {"log_probs": "deciding"})
    arguments = {}
    for name, parameter in inspect.signature(method).parameters.items():
        value = given[name] if name in given else getattr(record, renamed.get(name, name), None)
        if value is None and name == "groups" and parameter.default is parameter.empty:
            value = record.groups
        if value is not None:
            arguments[name] = value
        elif parameter.default is parameter.empty:
            raise InputError(f"{type(step).__name__} needs each image's {name}, which no earlier step gives.")
    return arguments
