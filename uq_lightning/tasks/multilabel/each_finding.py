"""Fitting a classifier's post-hoc step separately for each finding."""

import copy
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from uq_lightning.core.errors import InputError
from uq_lightning.core.record import Record
from uq_lightning.core.settings import storable
from uq_lightning.data.image_set import ImageSet
from uq_lightning.models.model import Model
from uq_lightning.posthoc.applying import apply_step, fit_step
from uq_lightning.posthoc.screening import ScreeningRule
from uq_lightning.posthoc.step import ModelToCheck, Step, Target
from uq_lightning.tasks.multilabel.columns import PRESENCE


@storable
class EachFinding(Step):
    """One copy of `step` for each finding, fitted on the images whose label for it is not masked."""

    reads = ("findings",)

    def __init__(self, step: Step, copies: dict[str, Step] | None = None) -> None:
        if isinstance(step, ScreeningRule) and (step.onset is not None or step.positive):
            raise InputError("Each finding is its own disease, so leave out screening.onset and screening.positive.")
        self.step, self.copies = step, copies or {}
        self.split, self.needs_labels = step.split, step.needs_labels  # type: ignore[misc]

    def check(self, model: ModelToCheck, images: ImageSet | None = None) -> None:
        self.step.check(Model.around(nn.Identity(), PRESENCE), images)

    def fit(self, record: Record) -> None:
        self.copies = {name: copy.deepcopy(self.step) for name in record.names}
        for name, step in self.copies.items():
            own = record.findings[name]
            if isinstance(step, ScreeningRule):
                step.for_classes(PRESENCE.classes).disease = name
            own = own.select(own.known_labels >= 0) if step.needs_labels else own
            fit_step(step, record if step.one_fit_for_all_findings else own)

    def apply(self, record: Record) -> Record:
        # A masked label counts as absent in a table's `has_disease`. No metric or file takes that from it.
        plain = replace(record, labels=None if record.labels is None else record.labels.clip(min=0))
        each = {name: apply_step(step, plain.findings[name]) for name, step in self.copies.items()}
        if self.step.calibrates:
            log_odds = np.column_stack([np.diff(own.log_probs)[:, 0] for own in each.values()])
            one_pass = np.column_stack([np.diff(own.one_pass)[:, 0] for own in each.values()])
            return record.updated(log_odds=log_odds, one_pass=one_pass)
        if self.step.writes == "refer":
            doubted = np.column_stack([own.refer for own in each.values()])
            return record.updated(doubted=doubted, refer=doubted.any(1))
        warnings = tuple(dict.fromkeys((*record.warnings, *(text for own in each.values() for text in own.warnings))))
        return replace(record.updated(screening={name: own.screening for name, own in each.items()}), warnings=warnings)

    def calibrated(self, log_probs: Tensor) -> Tensor:
        if not self.step.calibrates:
            return log_probs
        pairs = torch.stack([torch.zeros_like(log_probs), log_probs], 2).log_softmax(2).unbind(1)
        return torch.cat(
            [step.calibrated(pair).diff() for step, pair in zip(self.copies.values(), pairs, strict=True)], 1
        )

    def explain(self) -> str:
        return self._by_finding({name: step.explain() for name, step in self.copies.items()})

    def fitted(self) -> dict[str, float]:
        return {f"{name}/{key}": value for name, step in self.copies.items() for key, value in step.fitted().items()}

    def targets(self) -> list[Target]:
        return [
            Target(f"{name}/{key}", f"{name}/{verdict_key}", f"{title} for {name}", level, is_least)
            for name, step in self.copies.items()
            for key, verdict_key, title, level, is_least in step.targets()
        ]

    def warning(self) -> str | None:
        return self._by_finding({name: step.warning() or "" for name, step in self.copies.items()}) or None

    @staticmethod
    def _by_finding(texts: dict[str, str]) -> str:
        if len(set(texts.values())) == 1 < len(texts):
            return next(iter(texts.values()))
        return " ".join(f"{name}: {text}" for name, text in texts.items() if text)
