"""Finetuning a trained classifier into a smooth one, without labels."""

import copy
from collections.abc import Callable

from torch import Tensor

from uq_lightning.data.image_set import Batch
from uq_lightning.errors import InputError
from uq_lightning.evaluations.trial import Trial
from uq_lightning.models.classifier import Classifier
from uq_lightning.predictors.base import OnePass
from uq_lightning.settings import checked
from uq_lightning.smoothing.heat import HeatLoss
from uq_lightning.training.classifier import ClassifierTraining
from uq_lightning.training.module import Optimizer
from uq_lightning.training.schedules import Schedule


class HeatModule(ClassifierTraining):
    """The model learns from a frozen copy of itself. Training is divided equally between the loss's implicit steps."""

    needs_training = (
        "Heat smoothing starts from a trained classifier. Train one first, as with "
        "`uq-train experiment=digits output_dir=RUN` (or experiment=cifar10), then add checkpoint=RUN/model.pt."
    )

    @checked
    def __init__(
        self,
        model: Classifier,
        optimizer: Optimizer,
        schedule: Schedule,
        loss: HeatLoss,
        augmentation: Callable[[Tensor], Tensor] | None = None,
        seed: int = 0,
    ) -> None:
        # Each implicit step is a problem of its own, and gets the whole schedule.
        super().__init__(model, optimizer, lambda step, steps: schedule(step * loss.steps % steps, steps), seed)
        self.loss, self.augmentation = loss, augmentation
        self.teacher = copy.deepcopy(model.network).requires_grad_(False)

    def check(self, batch: Batch, steps: int) -> None:
        if 0 < steps < self.loss.steps:
            raise InputError(f"{self.loss.steps} implicit steps need a trainer.max_steps of at least as many.")

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        now, before = (
            step * self.loss.steps // self.trainer.max_steps for step in (self.global_step, self.global_step - 1)
        )
        if now != before:
            self.teacher.load_state_dict(self.model.network.state_dict())
        images = self.augmentation(batch.images) if self.augmentation else batch.images
        return self.loss(self.model.network, self.teacher, images)

    def validation_figures(self, trial: Trial) -> dict[str, float]:
        taught = trial.collect(lambda batch: {"class": OnePass(self.teacher)(batch.images)[:, 0].argmax(1)}, "Teacher")
        agreement = float((taught["class"] == trial.predictions.predicted).mean())
        return super().validation_figures(trial) | {"val/teacher_agreement": agreement}
