"""A job that trains nothing."""

import torch
from torch import Tensor

from uq_lightning.data.image_set import Batch
from uq_lightning.errors import InputError
from uq_lightning.models.classifier import Classifier
from uq_lightning.training.classifier import ClassifierTraining
from uq_lightning.training.schedules import Cosine

_FIXED = "model=refit leaves the weights as they are, so trainer.max_steps must be 0."


class RefitModule(ClassifierTraining):
    """Keeps a trained classifier's weights, so that the job only fits post-hoc steps, tests and saves."""

    needs_training = "model=refit starts from a trained classifier: add checkpoint=RUN/model.pt."

    def __init__(self, model: Classifier, seed: int = 0) -> None:
        super().__init__(model, torch.optim.SGD, Cosine(), seed)

    def check(self, batch: Batch, steps: int) -> None:
        if steps:
            raise InputError(_FIXED)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        raise InputError(_FIXED)
