"""`model.json`: a model's preprocessing and post-hoc steps, as plain numbers."""

from collections.abc import Iterable
from typing import Any

from uq_lightning import posthoc
from uq_lightning.core.errors import InputError
from uq_lightning.data import Augmentation, Fundus, Resize
from uq_lightning.models.model import Model
from uq_lightning.posthoc.screening import screening_rules
from uq_lightning.predictors import OnePass, TestTimeAugmentation
from uq_lightning.tasks.multilabel.each_finding import EachFinding

_SETTINGS = {Resize: ("size", "channels", "keep", "stretch"), Fundus: ("size", "tight", "normalise")}
_REFIT = "`uq-train model=refit checkpoint=RUN` can give the same weights another"


def described(model: Model) -> dict[str, Any]:
    """Refuses by name whatever an export cannot do."""
    if not model.task.exported:
        raise InputError(f"{model.task.title.capitalize()} cannot be exported: its task has no rules without PyTorch.")
    preprocessing, predictor = model.preprocessing, model.predictor
    if type(preprocessing) not in _SETTINGS:
        raise InputError(f"The preprocessing {type(preprocessing).__name__} cannot be exported. Resize and Fundus can.")
    is_augmented = type(predictor) is TestTimeAugmentation and type(predictor.augment) is Augmentation
    if not (type(predictor) is OnePass or is_augmented) or predictor.network is not model.network:
        raise InputError(
            f"The predictor {type(predictor).__name__} cannot be exported. One pass and this package's own test-time "
            f"augmentation can, each by itself. {_REFIT}: predictor=one_pass."
        )
    screening = next(iter(screening_rules(model.posthoc)), None)
    return {
        "kind": model.task.exported,
        "names": list(getattr(model.task, "names", model.classes.names)),
        "shape": list(preprocessing.shape),
        "preprocessing": {
            "kind": type(preprocessing).__name__,
            "settings": {name: getattr(preprocessing, name) for name in _SETTINGS[type(preprocessing)]},
            "least_side": preprocessing._least_side,
            "bits": preprocessing.bits,
        },
        "draws": predictor.draws if is_augmented else 0,
        "uncertainty": predictor.uncertainty,
        "grouping": model.grouping,
        "eye_column": screening and screening.eye_column,
        "visit_column": screening and screening.visit_column,
        "rules": _rules(model.posthoc),
    }


def _rules(steps: Iterable[Any]) -> dict[str, Any]:
    rules: dict[str, Any] = {}
    for step in steps:
        kind = type(step)  # a subclass may do something else
        if kind is EachFinding:
            for name, own in step.copies.items():
                rules.setdefault("findings", {}).setdefault(name, {}).update(_rules([own]))
        elif kind is posthoc.TemperatureScaling:
            rules["temperature"] = step.temperature
        elif kind is posthoc.VarianceScaling:
            rules["variance_factor"] = step.factor
        elif kind in (posthoc.ReferByRate, posthoc.ReferByErrorBound):
            rules["referral"] = step.threshold
        elif kind is posthoc.ConformalSets:
            rules["sets"] = {name: getattr(step, name) for name in ("score", "penalty", "free", "thresholds")}
        elif kind is posthoc.FindingSets:
            rules["least_log_odds"] = step.threshold
        elif kind is posthoc.ConformalIntervals:
            rules["reach"] = step.reach
        elif kind is posthoc.FeatureDistance:
            rules["familiarity"] = {name: getattr(step, name) for name in ("threshold", "rate", "patients")}
        elif kind is posthoc.ScreeningRule:
            protocol = step.protocol or {}
            rules["screening"] = {"diseased": step.diseased, "thresholds": step.thresholds, "protocol": protocol}
        else:
            raise InputError(
                f"The step {kind.__name__} cannot be exported. {_REFIT}, such as calibration=temperature or "
                "familiarity=distance."
            )
    return rules
