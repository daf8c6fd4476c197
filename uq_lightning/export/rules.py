"""`model.json`: a model's preprocessing and post-hoc steps, as plain numbers."""

import json
import math
from typing import Any, Protocol, runtime_checkable

from uq_lightning.core.errors import InputError
from uq_lightning.core.task import Task
from uq_lightning.data import Augmentation, Fundus, Resize
from uq_lightning.data.as_given import Undeclared, Unresized
from uq_lightning.models.abilities import picture_folders
from uq_lightning.models.model import Model
from uq_lightning.posthoc.screening import screening_rules
from uq_lightning.predictors import OnePass, TestTimeAugmentation
from uq_lightning.tasks.exporting import REFIT, Export, rules_of

_SETTINGS = {
    Resize: ("size", "channels", "keep", "stretch"),
    Fundus: ("size", "tight", "normalise"),
    Unresized: ("size", "channels"),
}


@runtime_checkable
class Exports(Protocol):
    """A task that can decide without PyTorch."""

    def export(self) -> Export: ...


def export_of(task: Task) -> Export:
    if not isinstance(task, Exports):
        raise InputError(f"{task.title.capitalize()} cannot be exported: its task has no rules without PyTorch.")
    return task.export()


def described(model: Model) -> dict[str, Any]:
    """The content of `model.json`. Any part of the model that an export cannot run is refused by name."""
    export = export_of(model.task)
    preprocessing, predictor = model.preprocessing, model.predictor
    if isinstance(preprocessing, Undeclared):
        raise InputError(f"An export reads files. {preprocessing.refusal}.")
    if type(preprocessing) not in _SETTINGS:
        raise InputError(f"The preprocessing {type(preprocessing).__name__} cannot be exported. Resize and Fundus can.")
    is_augmented = type(predictor) is TestTimeAugmentation and type(predictor.augment) is Augmentation
    if not (type(predictor) is OnePass or is_augmented) or predictor.network is not model.network:
        raise InputError(
            f"The predictor {type(predictor).__name__} cannot be exported. One pass and this package's own test-time "
            f"augmentation can, each by itself. {REFIT}: predictor=one_pass."
        )
    screening = next(iter(screening_rules(model.posthoc)), None)
    return {
        "kind": export.kind,
        "module": export.image_columns.__module__.partition(".")[2],
        "names": list(export.names),
        "task": dict(export.settings),
        "pictures": list(picture_folders(model.task, model.posthoc)),
        "shape": list(preprocessing.shape),
        "preprocessing": {
            "kind": type(preprocessing).__name__,
            "settings": {name: getattr(preprocessing, name) for name in _SETTINGS[type(preprocessing)]},
            "least_side": preprocessing._least_side,
            "bits": preprocessing.bits,
        },
        "draws": predictor.draws if is_augmented else 0,
        "pooling": predictor.pooling if is_augmented else "median",
        "tolerance": predictor.tolerance if is_augmented else 0,
        "uncertainty": predictor.uncertainty,
        "grouping": model.grouping,
        "eye_column": screening and screening.eye_column,
        "visit_column": screening and screening.visit_column,
        "rules": rules_of(model.posthoc, export.writers),
    }


def as_json(description: dict[str, Any]) -> str:
    """Strict JSON. Python would write an infinite threshold as `Infinity`, which other readers refuse."""

    def finite(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: finite(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return list(map(finite, value))
        return {"infinity": 1 if value > 0 else -1} if isinstance(value, float) and math.isinf(value) else value

    return json.dumps(finite(description), indent=1, allow_nan=False) + "\n"
