"""Finetuning a trained classifier into a smooth one, without labels."""

import copy
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from uq_lightning.core.errors import InputError
from uq_lightning.core.runtime import evaluating
from uq_lightning.data.image_set import Batch
from uq_lightning.data.pixel_range import require_pixels
from uq_lightning.data.task_labels import HasClasses
from uq_lightning.evaluations.context import EvaluationContext
from uq_lightning.models.model import Model
from uq_lightning.models.results import validation_metrics
from uq_lightning.nn.architectures import Architecture
from uq_lightning.nn.outputs import logits_of, require_logits
from uq_lightning.nn.snapshots import snapshots_in
from uq_lightning.predictors.base import OnePass
from uq_lightning.smoothing.heat import HasStages, HeatLoss, Loss
from uq_lightning.storage.model import SavableModel
from uq_lightning.tasks.known import task_of
from uq_lightning.training.arguments import save_init_args
from uq_lightning.training.module import ADAMW, Optimizer, TrainingModule
from uq_lightning.training.schedules import Cosine, Schedule


class HeatModule(TrainingModule):
    """A student learns to give in one pass what its frozen teacher gives on average under noise, without labels.

    That average solves the heat equation (Campbell, Finlay and Oberman 2020). It logs `val/teacher_agreement`, and
    with labels `val/accuracy` and `val/nll`.

    Args:
        teacher: A trained network on pixels in [0, 1]. It is left as it is, and the
            student is the module's `network`. A loaded model is itself the student, and a copy of it teaches.
        loss: Any `loss(student, teacher, images)` that gives a scalar, or a dict of scalars with "loss", which are
            logged. The teacher is frozen and in evaluation mode, and only the student's weights are trained. If it has
            `stages()`, the losses in that list take turns, each taught by the last one's student. By default it is the
            teacher's probabilities, on images under noise of σ = 0.25. With a `MarginLoss`, a Lipschitz student learns
            to hold the teacher's class within a radius, which its one pass then certifies.
        student: Another network to teach, in place of a copy of the teacher; or for a loaded model, an architecture.

    Example:
        ```python
        teacher = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 8 * 8, 2))
        module = uq.training.HeatModule(teacher, loss=uq.smoothing.HeatLoss(sigma=0.1, noisy=1.0))
        lightning.Trainer(max_epochs=1).fit(module, torch.utils.data.DataLoader(torch.rand(32, 3, 8, 8), batch_size=8))
        smooth = module.network
        ```
    """

    @save_init_args
    def __init__(
        self,
        teacher: nn.Module,
        optimizer: Optimizer = ADAMW,
        schedule: Schedule = Cosine(),  # noqa: B008 - frozen
        loss: Loss | HasStages = HeatLoss(sigma=0.25),  # noqa: B008 - frozen
        augmentation: Callable[[Tensor], Tensor] | None = None,
        seed: int | None = None,
        student: nn.Module | Architecture | None = None,
    ) -> None:
        if not isinstance(task_of(teacher), HasClasses):
            raise InputError("Smoothing holds one class in place for each image, so its teacher must be a classifier.")
        taught = _student(teacher, student)
        teacher = teacher.network if isinstance(teacher, Model) else teacher
        stages = list(loss.stages()) if isinstance(loss, HasStages) else [loss]
        # Each implicit step is a problem of its own, and gets the whole schedule.
        super().__init__(taught, optimizer, partial(_repeated, schedule, len(stages)), seed)
        self.loss, self.stages, self.augmentation = loss, stages, augmentation
        self.teacher = copy.deepcopy(teacher).requires_grad_(False)
        # Each implicit step is taught by the student as the last one left it.
        self.last_student = copy.deepcopy(self.teacher) if len(stages) > 1 else None
        if snapshots := snapshots_in(self.network):
            snapshots.taken.zero_()  # they are the teacher's
        if student is not None and len(stages) > 1:
            raise InputError(
                "Each implicit step is taught by the last, so several need a copy of the teacher as student."
            )

    def forward(self, images: Tensor) -> Tensor:
        """The student's logits."""
        return self.network(images)

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        batch = self.read(batch)
        with self.stepping(batch, batch_idx):
            images = self.augmentation(batch.images) if self.augmentation else batch.images
            losses = self.losses(self._current_teacher(), images)
        self.log_step(**losses)
        return losses["loss"]

    def losses(self, teacher: nn.Module, images: Tensor) -> dict[str, Tensor]:
        """The `loss`, and its parts."""
        with evaluating(teacher):
            given = self.stages[self._stage(self.global_step)](self.network, teacher, images)
        losses = dict(given) if isinstance(given, Mapping) else {"loss": given}
        if "loss" not in losses or not all(torch.is_tensor(each) and each.ndim == 0 for each in losses.values()):
            found = {name: getattr(each, "shape", type(each).__name__) for name, each in losses.items()}
            raise InputError(f'The loss must be a scalar tensor, or a dict of such with "loss". It gave {found}.')
        return losses

    def _stage(self, step: int) -> int:
        return min(step * len(self.stages) // self.total_steps, len(self.stages) - 1)

    def _current_teacher(self) -> nn.Module:
        if self.last_student is None:
            return self.teacher
        if self._stage(self.global_step) != self._stage(self.global_step - 1):
            self.last_student.load_state_dict(self.network.state_dict())
        return self.last_student

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self.record(batch, dataloader_idx)

    def measure(self, batch: Batch) -> dict[str, Tensor]:
        return self.model.measure(batch) | {"teacher_class": OnePass(self.teacher)(batch.images)[:, 0].argmax(1)}

    def validation_metrics(self, context: EvaluationContext) -> dict[str, float]:
        record = context.predictions
        agreement = float((record.scores["teacher_class"] == record.predicted).mean())
        return validation_metrics(record) | {"teacher_agreement": agreement}

    def predict_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> Tensor:
        """The student's probabilities `[B, C]`."""
        return self.model.bare()(self.read(batch).images).exp()

    def check(self, batch: Batch, steps: int) -> None:
        if 0 < steps < len(self.stages):
            raise InputError(f"{len(self.stages)} implicit steps need a trainer.max_steps of at least as many.")
        require_pixels(batch.images)
        require_logits(self.teacher, batch.images)
        with evaluating(self), torch.no_grad():
            ours, theirs = (logits_of(each, batch.images[:2].clone()).shape[1] for each in (self.network, self.teacher))
        if ours != theirs:
            raise InputError(f"The student has {ours} classes, and the teacher {theirs}.")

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
        return SavableModel.around(student, task_of(model))
    if not isinstance(model, Model):
        if student is not None:
            raise InputError("For a plain teacher, give the student as a network: architecture.build(classes, shape).")
        return SavableModel.around(copy.deepcopy(model).requires_grad_(), task_of(model))
    if student is None:
        return model.bare()
    taught = SavableModel(student, model.task, model.preprocessing)
    taught.provenance, taught.grouping = model.provenance, model.grouping
    return taught


def _repeated(schedule: Schedule, times: int, step: int, steps: int) -> float:
    return schedule(step * times % steps, steps)
