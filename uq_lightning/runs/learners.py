"""The ways in which a job's model gets its weights."""

from abc import ABC, abstractmethod
from typing import Any

import torch

from uq_lightning.core.errors import InputError
from uq_lightning.core.runtime import device_of
from uq_lightning.data.blank import exposure
from uq_lightning.data.gathering import collect
from uq_lightning.data.image_set import ImageSet
from uq_lightning.data.samplers import Sampler
from uq_lightning.evaluations.findings import Findings
from uq_lightning.models.model import Model
from uq_lightning.models.refit import Refit
from uq_lightning.nn.features import features
from uq_lightning.posthoc.familiarity import MOST_REFERENCE_IMAGES, FeatureDistance
from uq_lightning.runs.splits import Splits
from uq_lightning.training.data import SplitsModule
from uq_lightning.training.fitting import Fitting, Learning


class Learner(ABC):
    """Gives `model` its weights, in place.

    Attributes:
        from_features: Whether its records come from stored features, so that the network need not run.
    """

    model: Model
    from_features = False

    @abstractmethod
    def rehearse(self, splits: Splits) -> None:
        """Refuse now whatever would stop `learn` later."""

    @abstractmethod
    def learn(self, splits: Splits) -> Learning: ...

    def record(self, model: Model, splits: Splits, name: str) -> Any:
        """What the finished model says of a split, before any post-hoc step."""
        return model.predict_raw(splits.images[name], shared=True)

    def refer_to_training(self, model: Model, check: FeatureDistance, splits: Splits) -> None:
        """Show a familiarity check the images that are to count as familiar."""
        network = model.first_network
        images = self._familiar(splits).sample(MOST_REFERENCE_IMAGES)
        values = collect(
            lambda batch: {"features": features(network, batch.images), "exposure": exposure(batch.images)},
            images,
            device_of(model),
            "Taking features",
            shared=True,
        )
        check.refer_to(torch.from_numpy(values["features"]), images.groups).refer_to_exposure(values["exposure"])

    def _familiar(self, splits: Splits) -> ImageSet:
        return splits.images["train"]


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

    def _familiar(self, splits: Splits) -> ImageSet:
        """Of another site's images, nearly all are in the validation split."""
        return splits.images["train"].beside(splits.images["val"])
