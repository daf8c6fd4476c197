"""Finetuning a trained classifier into a smooth one, without labels."""

import copy
from collections.abc import Callable
from functools import partial

from torch import Tensor, nn

from uq_lightning.data.image_set import Batch
from uq_lightning.data.pixel_range import require_pixels
from uq_lightning.errors import InputError
from uq_lightning.evaluations.trial import Trial
from uq_lightning.models.classifier import Classifier
from uq_lightning.nn.outputs import require_logits
from uq_lightning.predictors.base import OnePass
from uq_lightning.smoothing.heat import HeatLoss
from uq_lightning.training.arguments import remembered
from uq_lightning.training.classifier import ClassifierTraining
from uq_lightning.training.module import ADAMW, Optimizer
from uq_lightning.training.schedules import Cosine, Schedule

_NOISY_DIVERGENCE = HeatLoss(0.25, fit="divergence", temperature=8.0, factor=0.0, noisy=0.9)


class HeatModule(ClassifierTraining):
    """A student learns to give in one pass what its frozen teacher gives on average under noise, without labels.

    That average solves the heat equation (Campbell, Finlay and Oberman 2020). Training is divided equally between the
    loss's implicit steps. It logs `val/teacher_agreement`, and with labels `val/accuracy` and `val/nll`.

    Args:
        model: A trained network on pixels in [0, 1]; `teacher=` is the same argument. It is left as it is, and the
            student is the module's `network`. A `Classifier` is itself the student, and a copy of it teaches.
        loss: By default the teacher's probabilities, on images under noise of σ = 0.25.

    Example:
        ```python
        teacher = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 8 * 8, 2))
        module = uq.training.HeatModule(teacher, loss=uq.smoothing.HeatLoss(sigma=0.1, noisy=1.0))
        lightning.Trainer(max_epochs=1).fit(module, torch.utils.data.DataLoader(torch.rand(32, 3, 8, 8), batch_size=8))
        smooth = module.network
        ```
    """

    @remembered("teacher")
    def __init__(
        self,
        model: nn.Module,
        optimizer: Optimizer = ADAMW,
        schedule: Schedule = Cosine(),  # noqa: B008 - frozen
        loss: HeatLoss = _NOISY_DIVERGENCE,
        augmentation: Callable[[Tensor], Tensor] | None = None,
        seed: int | None = None,
    ) -> None:
        model = (
            model.bare() if isinstance(model, Classifier) else Classifier.around(copy.deepcopy(model).requires_grad_())
        )
        # Each implicit step is a problem of its own, and gets the whole schedule.
        super().__init__(model, optimizer, partial(_repeated, schedule, loss.steps), seed)
        self.loss, self.augmentation = loss, augmentation
        self.teacher = copy.deepcopy(model.network).requires_grad_(False)

    def check(self, batch: Batch, steps: int) -> None:
        if 0 < steps < self.loss.steps:
            raise InputError(f"{self.loss.steps} implicit steps need a trainer.max_steps of at least as many.")
        require_pixels(batch.images)
        require_logits(self.teacher, batch.images)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        now, before = (step * self.loss.steps // self.total_steps for step in (self.global_step, self.global_step - 1))
        if now != before:
            self.teacher.load_state_dict(self.network.state_dict())
        images = self.augmentation(batch.images) if self.augmentation else batch.images
        return self.loss(self.network, self.teacher, images)

    def measure(self, batch: Batch) -> dict[str, Tensor]:
        return super().measure(batch) | {"teacher_class": OnePass(self.teacher)(batch.images)[:, 0].argmax(1)}

    def validation_figures(self, trial: Trial[Classifier]) -> dict[str, float]:
        record = trial.predictions
        agreement = float((record.scores["teacher_class"] == record.predicted).mean())
        return super().validation_figures(trial) | {"val/teacher_agreement": agreement}


def _repeated(schedule: Schedule, times: int, step: int, steps: int) -> float:
    return schedule(step * times % steps, steps)
