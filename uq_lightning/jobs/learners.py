"""The ways in which a job's model gets its weights."""

from abc import ABC, abstractmethod
from typing import Any

from uq_lightning.data.samplers import Sampler
from uq_lightning.errors import InputError
from uq_lightning.evaluations.findings import Findings
from uq_lightning.jobs.splits import Splits
from uq_lightning.models.base import Model
from uq_lightning.models.refit import Refit
from uq_lightning.training.data import SplitsModule
from uq_lightning.training.fitting import Fitting, Learning


class Learner(ABC):
    """Gives `model` its weights, in place."""

    model: Model[Any]

    @abstractmethod
    def rehearse(self, splits: Splits) -> None:
        """Refuse now whatever would stop `learn` later."""

    @abstractmethod
    def learn(self, splits: Splits) -> Learning: ...


class ByGradient(Learner):
    """Trains a Lightning module."""

    def __init__(self, fitting: Fitting, sampler: Sampler, seed: int) -> None:
        self.model, self.fitting, self.sampler, self.seed = fitting.module.model, fitting, sampler, seed

    def rehearse(self, splits: Splits) -> None:
        self.fitting.rehearse(self._data(splits))

    def learn(self, splits: Splits) -> Learning:
        return self.fitting.run(self._data(splits))

    def _data(self, splits: Splits) -> SplitsModule:
        return SplitsModule(splits.images["train"], splits.images["val"], self.sampler, self.seed, splits.digest)


class Unchanged(Learner):
    """Keeps the weights."""

    def __init__(self, refit: Refit, steps: object) -> None:
        if steps:
            raise InputError("model=refit leaves the weights as they are, so trainer.max_steps must be 0.")
        self.model, self.warnings = refit.model, refit.warnings

    def rehearse(self, splits: Splits) -> None:
        """Nothing is trained, so nothing can be lost."""

    def learn(self, splits: Splits) -> Learning:
        run = {"run/steps": 0, "run/best_step": None, "run/training_seconds": 0.0}
        return Learning(run, Findings("Training", warnings=self.warnings))
