"""The screening rule that `uq-eval`, `uq-monitor` and `uq-compare` put on any model's table."""

import copy
from typing import Any

import numpy as np

from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.record import Record
from uq_lightning.core.settings import describe, rebuild, settings
from uq_lightning.data.classes import Classes
from uq_lightning.data.splits import cross_fitting_folds
from uq_lightning.models.model import Model
from uq_lightning.posthoc.screening import ScreeningRule, require_named_columns, screening_rules
from uq_lightning.tasks.multiclass.prediction_file import PredictionTable

_LOCAL = ("prevalence", "eye_column", "visit_column")  # the settings of a rule that another site may give afresh


@settings
class ForeignTables(PredictionTable):
    """Settings for reading any model's table of predictions. `screening` is a rule, or its local settings."""

    screening: ScreeningRule | dict[str, Any] | None

    @property
    def rule(self) -> ScreeningRule | None:
        if isinstance(self.screening, dict) and (idle := _given(self.screening)):
            raise InputError(f"screening.{next(iter(idle))} needs a rule. Add screening=sensitivity.")
        return self.screening if isinstance(self.screening, ScreeningRule) else None

    def rule_set_on(self, reference: Record, *others: Record) -> ScreeningRule:
        """Fit the rule on `reference`, for use on `others`. It does not recalibrate the probabilities under test."""
        classes, rule = classes_of(reference), copy.deepcopy(self.rule)
        assert rule is not None
        for record in others:
            if (names := classes_of(record).names) != classes.names:
                raise InputError(f"The tables' classes differ: {listing(classes.names)}, and {listing(names)}.")
            require_named_columns(record, vars(rule))
        rule.for_classes(classes).fit(reference.select(are_scored(reference))).curves = {}
        if rule.disease == "1" and self.label_column:
            rule.disease = self.label_column
        return rule


def are_scored(record: Record) -> np.ndarray:
    return ~np.isnan(record.confidence)


def screened(rule: ScreeningRule, record: Record) -> Record:
    """The record with the rule's decisions. A row without a score counts as an unreadable image does."""
    is_scored = are_scored(record)
    decided = rule.apply(record.updated(log_probs=np.where(is_scored[:, None], record.log_probs, 0)))
    table = decided.screening
    table = table.assign(p_positive=table["p_positive"].where(is_scored), positive=table["positive"] & is_scored)
    return decided.updated(log_probs=record.log_probs, screening=table)


def classes_of(record: Record) -> Classes:
    return record.task.classes  # type: ignore[attr-defined]


def screened_across_folds(tables: ForeignTables, record: Record) -> Record:
    """Cross-fitted decisions: each patient is decided by a threshold that was set without them."""
    folds = cross_fitting_folds(record.groups, tables.rule_set_on(record).truth(record))
    parts = [screened(tables.rule_set_on(record.select(~fold)), record.select(fold)) for fold in folds]
    return Record.of_folds(parts, folds)


def apply_site_settings(model: Model, screening: ScreeningRule | dict[str, Any] | None) -> None:
    """Give a model's screening rules another site's prevalence and headers, in place."""
    if not isinstance(screening, dict):
        raise InputError(
            "A model has its own screening rule. `uq-train model=refit checkpoint=RUN screening=…` gives it another."
        )
    changes = _given(screening)
    rules = screening_rules(model.posthoc)
    if unknown := [key for key in changes if key not in _LOCAL or not rules]:
        raise InputError(f"screening.{unknown[0]} would do nothing for this model.")
    for rule in (*rules, *(own for step in model.posthoc for own in getattr(step, "copies", {}).values())):
        if isinstance(rule, ScreeningRule):
            vars(rule).update(vars(rebuild(describe(rule) | changes)))  # which checks them


def _given(screening: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in screening.items() if value is not None}
