"""Finetuning a trained classifier into a smooth one, without labels."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from uq_lightning.core.errors import InputError
from uq_lightning.core.runtime import evaluating
from uq_lightning.core.task import task_of
from uq_lightning.data.image_set import Batch
from uq_lightning.data.pixel_range import require_pixels
from uq_lightning.evaluations.trial import Trial
from uq_lightning.models.model import Model
from uq_lightning.nn.architectures import Architecture
from uq_lightning.nn.outputs import logits_of, require_logits
from uq_lightning.nn.snapshots import snapshots_in
from uq_lightning.predictors.base import OnePass
from uq_lightning.smoothing.heat import HeatLoss
from uq_lightning.smoothing.margin import MarginLoss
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
        teacher: A trained network on pixels in [0, 1]. It is left as it is, and the
            student is the module's `network`. A loaded model is itself the student, and a copy of it teaches.
        loss: By default the teacher's probabilities, on images under noise of σ = 0.25. With a `MarginLoss`, a
            Lipschitz student learns to hold the teacher's class within a radius, which its one pass then certifies.
        student: Another network to teach, in place of a copy of the teacher; or for a loaded model, an architecture.

    Example:
        ```python
        teacher = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 8 * 8, 2))
        module = uq.training.HeatModule(teacher, loss=uq.smoothing.HeatLoss(sigma=0.1, noisy=1.0))
        lightning.Trainer(max_epochs=1).fit(module, torch.utils.data.DataLoader(torch.rand(32, 3, 8, 8), batch_size=8))
        smooth = module.network
        ```
    """

    @remembered
    def __init__(
        self,
        teacher: nn.Module,
        optimizer: Optimizer = ADAMW,
        schedule: Schedule = Cosine(),  # noqa: B008 - frozen
        loss: HeatLoss | MarginLoss = _NOISY_DIVERGENCE,
        augmentation: Callable[[Tensor], Tensor] | None = None,
        seed: int | None = None,
        student: nn.Module | Architecture | None = None,
    ) -> None:
        if not task_of(teacher).gives("predicted"):
            raise InputError("Smoothing holds one class in place for each image, so its teacher must be a classifier.")
        taught = _student(teacher, student)
        teacher = teacher.network if isinstance(teacher, Model) else teacher
        stages = loss.steps if isinstance(loss, HeatLoss) else 1
        # Each implicit step is a problem of its own, and gets the whole schedule.
        super().__init__(taught, optimizer, partial(_repeated, schedule, stages), seed)
        self.loss, self.stages, self.augmentation = loss, stages, augmentation
        self.teacher = copy.deepcopy(teacher).requires_grad_(False)
        # Each implicit step is taught by the student as the last one left it.
        self.last_student = copy.deepcopy(self.teacher) if stages > 1 else None
        if isinstance(loss, MarginLoss):
            loss.require_suitable(self.network)
        if snapshots := snapshots_in(self.network):
            snapshots.taken.zero_()  # they are the teacher's
        if student is not None and stages > 1:
            raise InputError(
                "Each implicit step is taught by the last, so several need a copy of the teacher as student."
            )

    def check(self, batch: Batch, steps: int) -> None:
        if 0 < steps < self.stages:
            raise InputError(f"{self.stages} implicit steps need a trainer.max_steps of at least as many.")
        require_pixels(batch.images)
        require_logits(self.teacher, batch.images)
        with evaluating(self), torch.no_grad():
            ours, theirs = (logits_of(each, batch.images[:2].clone()).shape[1] for each in (self.network, self.teacher))
        if ours != theirs:
            raise InputError(f"The student has {ours} classes, and the teacher {theirs}.")

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        now, before = (step * self.stages // self.total_steps for step in (self.global_step, self.global_step - 1))
        if now != before and self.last_student is not None:
            self.last_student.load_state_dict(self.network.state_dict())
        images = self.augmentation(batch.images) if self.augmentation else batch.images
        if isinstance(self.loss, HeatLoss):
            return self.loss(self.network, self.teacher if self.last_student is None else self.last_student, images)
        with evaluating(self.teacher), torch.no_grad():
            classes = logits_of(self.teacher, images.clone()).argmax(1)
        return {"loss": self.loss(self.network, logits_of(self.network, images), classes)}

    def measure(self, batch: Batch) -> dict[str, Tensor]:
        return super().measure(batch) | {"teacher_class": OnePass(self.teacher)(batch.images)[:, 0].argmax(1)}

    def validation_metrics(self, trial: Trial) -> dict[str, float]:
        record = trial.predictions
        agreement = float((record.scores["teacher_class"] == record.predicted).mean())
        return super().validation_metrics(trial) | {"val/teacher_agreement": agreement}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        state = checkpoint["state_dict"]
        if self.last_student is not None and not any(key.startswith("last_student.") for key in state):
            # Checkpoints of 0.2 and earlier hold the last student in the teacher's place.
            for name, given in self.teacher.state_dict().items():
                state[f"last_student.{name}"] = state[f"teacher.{name}"]
                if self._trainer:  # which resumes a module that was given its teacher again
                    state[f"teacher.{name}"] = given


def _student(model: nn.Module, student: nn.Module | Architecture | None) -> Model:
    if isinstance(student, nn.Module):
        return Model.around(student, task_of(model))
    if not isinstance(model, Model):
        if student is not None:
            raise InputError("For a plain teacher, give the student as a network: architecture.build(classes, shape).")
        return Model.around(copy.deepcopy(model).requires_grad_())
    if student is None:
        return model.bare()
    taught = Model(student, model.task, model.preprocessing)
    taught.provenance, taught.grouping = model.provenance, model.grouping
    return taught


def _repeated(schedule: Schedule, times: int, step: int, steps: int) -> float:
    return schedule(step * times % steps, steps)
