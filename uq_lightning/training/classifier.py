"""Supervised training of a classifier."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.modules.batchnorm import _BatchNorm

from uq_lightning.core.errors import InputError
from uq_lightning.core.runtime import evaluating
from uq_lightning.core.settings import Fraction
from uq_lightning.core.task import task_of
from uq_lightning.data.augmentation import Augmentation
from uq_lightning.data.batches import as_batch, mixed_labels
from uq_lightning.data.image_set import Batch, are_unknown
from uq_lightning.data.pixel_range import require_pixels
from uq_lightning.evaluations.trial import Trial
from uq_lightning.models.model import Model
from uq_lightning.nn.batch_renorm import schedule_renorm_limits
from uq_lightning.nn.outputs import logits_of, require_logits
from uq_lightning.nn.snapshots import snapshots_in
from uq_lightning.nn.stochastic import Randomness, prior_penalty
from uq_lightning.predictors.base import OnePass
from uq_lightning.smoothing.margin import MarginLoss
from uq_lightning.smoothing.perturbations import Noise, Perturbation
from uq_lightning.training.arguments import remembered
from uq_lightning.training.module import ADAMW, Optimizer, TrainingModule
from uq_lightning.training.schedules import Cosine, Schedule


class ClassifierTraining(TrainingModule):
    """A module whose model is a classifier, which is validated in one pass."""

    def forward(self, images: Tensor) -> Tensor:
        """The network's outputs."""
        return self.network(images)

    def predict_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> Tensor:
        """Probabilities `[B, C]`; or for a regressor, each image's mean and variance."""
        predictor = OnePass(self.network)
        images = self.read(batch).images
        return predictor.task.plain(predictor.task.at_input_size(predictor.pool(predictor(images)), images))

    def validation_metrics(self, trial: Trial) -> dict[str, float]:
        record = trial.predictions
        metrics = {} if record.labels is None else trial.model.task.validation_metrics(record)
        return {f"val/{key}": value for key, value in metrics.items()}


class ClassifierModule(ClassifierTraining):
    """Cross-entropy on augmented images, with any BatchRenorm layers' limits on Ayhan and Berens' (2018) schedule.

    It logs `train/loss`, `train/accuracy`, `val/accuracy` and `val/nll`. A network whose attribute `task` is
    `uq.tasks.Multilabel()`, `Regression()` or `Segmentation()` is trained on that task's loss, and logs its metrics.
    A BatchRenorm layer keeps any `r_max` or `d_max` that you have given it.

    Args:
        network: Any network from images to logits, or a loaded model.
        optimizer: From parameters to an optimiser. By default AdamW at 0.001.
        schedule: From the step and the number of steps to a factor on the learning rate.
        augmentation: From a batch to a batch, on the device.
        perturbation: Noise or an attack, for robust training.
        randomness: Dropout or variational weights to add to the network.
        margin: For a Lipschitz network, the loss that takes the place of plain cross-entropy.
        mix: From augmented images and their labels to mixed ones, as torchvision's `MixUp` and `CutMix` or timm's
            `Mixup` are. A loader may also give soft labels itself, or `(images, first, second, share)`.

    Example:
        ```python
        network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 8 * 8, 2))
        data = torch.utils.data.TensorDataset(torch.rand(32, 3, 8, 8), torch.arange(32) % 2)
        module = uq.training.ClassifierModule(network)
        lightning.Trainer(max_epochs=2).fit(module, torch.utils.data.DataLoader(data, batch_size=8))
        ```
    """

    @remembered
    def __init__(
        self,
        network: nn.Module,
        optimizer: Optimizer = ADAMW,
        schedule: Schedule = Cosine(),  # noqa: B008 - frozen
        augmentation: Callable[[Tensor], Tensor] | None = None,
        perturbation: Perturbation | None = None,
        label_smoothing: Fraction = 0.0,
        seed: int | None = None,
        randomness: Randomness | None = None,
        margin: MarginLoss | None = None,
        mix: Callable[..., Any] | None = None,
    ) -> None:
        classifier = network if isinstance(network, Model) else Model.around(network)
        if not classifier.task.is_supervised:
            raise InputError(f"The checkpoint holds {classifier.task.title}, and a classifier is needed here.")
        if randomness:
            classifier.randomise(randomness)
        super().__init__(classifier.bare(), optimizer, schedule, seed)
        self.augmentation, self.perturbation, self.label_smoothing = augmentation, perturbation, label_smoothing
        if not isinstance(perturbation, Noise | None) and not self.model.task.gives("predicted"):
            raise InputError("An attack changes an image's one class, so this task takes no perturbation but noise.")
        if self.model.task.is_dense and not isinstance(augmentation, Augmentation | None):
            raise InputError(
                "Masks must move with their images. Give a uq.data.Augmentation, or augment in the Dataset."
            )
        self.margin, self._has_snapshots = margin, snapshots_in(self.network) is not None
        if margin:
            margin.require_suitable(self.network)
        self.mix, self._outputs = mix, 0
        if mix and not self.model.task.gives("predicted"):
            raise InputError("mix= gives soft classes, so it is for classifiers.")

    def read_to_train(self, batch: Any) -> Batch:
        if type(self).read is not TrainingModule.read:  # a subclass knows its own batches
            return self.read(batch)
        if self.model.task.gives("predicted") and (mixed := mixed_labels(batch)):
            first, second = (F.one_hot(each.long(), self._count_outputs(batch[0])).float() for each in mixed[:2])
            batch = batch[0], second.lerp(first, mixed[2])
        return as_batch(batch, task_of(self.network), to_train=True)

    def _count_outputs(self, images: Tensor) -> int:
        if not self._outputs:
            with evaluating(self.network), torch.no_grad():
                self._outputs = logits_of(self.network, images[:2].clone()).shape[1]
        return self._outputs

    def check(self, batch: Batch, steps: int) -> None:
        if are_unknown(batch.labels):
            raise InputError("These images have no labels. In a command, use data=table or data=folder.")
        if len(batch.images) < 2 and any(isinstance(layer, _BatchNorm) for layer in self.network.modules()):
            raise InputError("Normalisation layers need two images or more in a batch. Raise batch_size.")
        if self.perturbation or isinstance(self.augmentation, Augmentation):
            require_pixels(batch.images)
        require_logits(self.network, batch.images)
        task_of(self.network).require_labels(batch.labels, self._count_outputs(batch.images))
        is_soft = self.model.task.gives("predicted") and (self.mix or batch.labels.ndim == 2)
        if is_soft and (self.margin or not isinstance(self.perturbation, Noise | None)):
            raise InputError("A margin or an attack is about an image's one class, so it takes no soft labels.")
        if snapshots := snapshots_in(self.network):
            snapshots.require_steps(steps)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        schedule_renorm_limits(self.network, self.progress)
        images, labels = batch.images, batch.labels
        if isinstance(self.augmentation, Augmentation) and self.model.task.is_dense:
            images, labels = self.augmentation.with_masks(images, labels)
        elif self.augmentation:
            images = self.augmentation(images)
        if self.mix:
            images, labels = self.mix(images.clone(), labels)  # timm's changes them in place
        if isinstance(self.perturbation, Noise):
            images, labels = self.perturbation(self.network, images, labels, self.progress)
        elif self.perturbation:  # an attack needs a class, also for an image whose label is ignored
            images, aims = self.perturbation(self.network, images, labels.clamp(min=0), self.progress)
            own = labels[torch.arange(len(aims), device=aims.device) % len(labels)]
            labels = torch.where(own < 0, own, aims)
        logits = logits_of(self.network, images)
        criterion = partial(self.margin, self.network) if self.margin else task_of(self.network).loss
        loss = criterion(logits, labels, self.label_smoothing)
        if torch.is_tensor(penalty := prior_penalty(self.network)):
            loss = loss + 1 / self._training_images() * penalty
        return {"loss": loss} | task_of(self.network).batch_metrics(logits, labels)

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        super().on_train_batch_start(batch, batch_idx)
        self._take_snapshot()  # callbacks save before `on_train_batch_end`, so a resumed run may still lack this one

    def on_train_batch_end(self, *given: Any) -> None:
        self._take_snapshot()
        super().on_train_batch_end(*given)

    def _take_snapshot(self) -> None:
        if self._has_snapshots and (snapshots := snapshots_in(self.network)):
            snapshots.take_if_due(self.network, self.global_step, self.total_steps)

    def _training_images(self) -> int:
        try:
            return len(self.trainer.train_dataloader.dataset)  # type: ignore[union-attr]
        except (AttributeError, TypeError) as error:
            raise InputError("Variational weights need one training loader, whose dataset has a length.") from error
