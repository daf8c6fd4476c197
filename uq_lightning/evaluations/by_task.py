"""Evaluations that ask one question of every task."""

from typing import Any

from uq_lightning.evaluations.findings import Findings
from uq_lightning.evaluations.trial import Trial


class ByTask:
    """Has a method `of_<kind>` for each kind of model for which its question has an answer."""

    kind = ("classifier", "multilabel", "regression")

    def __call__(self, trial: Trial[Any]) -> Findings:
        method = getattr(self, f"of_{trial.model.kind}", None)
        return method(trial) if method else Findings(type(self).__name__)
