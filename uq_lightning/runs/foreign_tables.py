"""The settings by which `uq-eval` and `uq-monitor` read any model's table, and put a screening rule on it."""

import copy
from pathlib import Path
from typing import Any

from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.record import Record
from uq_lightning.core.settings import describe, rebuild, settings
from uq_lightning.data.catalogue import Catalogue
from uq_lightning.data.classes import Classes
from uq_lightning.data.folds import cross_fitting_folds
from uq_lightning.io.tables.headers import as_tuple
from uq_lightning.models.model import Model
from uq_lightning.posthoc.screening import ScreeningRule, require_named_columns, screening_rules
from uq_lightning.tasks.multiclass.prediction_file import ScoreColumns, read_predictions

_LOCAL = ("prevalence", "eye_column", "visit_column")  # the settings of a rule that another site may give afresh


@settings
class ForeignTables:
    """`screening` is a rule, or without one its `_LOCAL` settings."""

    label_column: str | None
    probability_column: str | tuple[str, ...] | None
    logit_column: str | tuple[str, ...] | None
    classes: Classes
    screening: ScreeningRule | dict[str, Any] | None

    @property
    def score_columns(self) -> ScoreColumns:
        if self.probability_column and self.logit_column:
            raise InputError("Give probability_column or logit_column, and not both.")
        return ScoreColumns(as_tuple(self.probability_column or self.logit_column), bool(self.logit_column))

    @property
    def rule(self) -> ScreeningRule | None:
        if isinstance(self.screening, dict) and (idle := _given(self.screening)):
            raise InputError(f"screening.{next(iter(idle))} needs a rule. Add screening=sensitivity.")
        return self.screening if isinstance(self.screening, ScreeningRule) else None

    def read(self, path: Path, *, needs_labels: bool = True) -> tuple[Catalogue, Record]:
        return read_predictions(path, self.classes, self.label_column, self.score_columns, needs_labels=needs_labels)

    def read_like(self, path: Path, reference: Record) -> Record:
        """With the reference's classes, since this table may hold labels of only one of them, or none yet."""
        return read_predictions(path, classes_of(reference), self.label_column, self.score_columns, needs_labels=False)[
            1
        ]

    def rule_set_on(self, reference: Record, *others: Record) -> ScreeningRule:
        """For the `others`. It leaves the probabilities as they are, since it is they that are judged."""
        classes, rule = classes_of(reference), copy.deepcopy(self.rule)
        assert rule is not None
        for record in others:
            if (names := classes_of(record).names) != classes.names:
                raise InputError(f"The tables' classes differ: {listing(classes.names)}, and {listing(names)}.")
            require_named_columns(record, vars(rule))
        rule.for_classes(classes).fit(reference).curves = {}
        if rule.disease == "1" and self.label_column:
            rule.disease = self.label_column
        return rule

    def refuse_with_a_model(self, tables: str, advice: str = "") -> None:
        if named := [key for key in ("label_column", "probability_column", "logit_column") if getattr(self, key)]:
            raise InputError(f"{named[0]} is for {tables}. {advice * (named[0] == 'label_column')}".strip())
        if self.classes != Classes():
            raise InputError(f"A model has its own classes. The classes settings are for {tables}.")


def classes_of(record: Record) -> Classes:
    return record.task.classes  # type: ignore[attr-defined]


def screened_across_folds(tables: ForeignTables, record: Record) -> Record:
    """Each patient is decided by a threshold that was set without them."""
    folds = cross_fitting_folds(record.groups, tables.rule_set_on(record).truth(record))
    parts = [tables.rule_set_on(record.select(~fold)).apply(record.select(fold)) for fold in folds]
    return Record.of_folds(parts, folds)


def with_local_settings(model: Model, screening: ScreeningRule | dict[str, Any] | None) -> None:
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
