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
from uq_lightning.data.augmentation import Augmentation, MovesWithImage
from uq_lightning.data.batches import as_batch, mixed_labels
from uq_lightning.data.image_set import Batch, are_unknown
from uq_lightning.data.pixel_range import require_pixels
from uq_lightning.data.task_labels import HasClasses, SizedByNetwork
from uq_lightning.evaluations.context import EvaluationContext
from uq_lightning.models.model import Model
from uq_lightning.models.results import validation_metrics
from uq_lightning.nn.batch_renorm import schedule_renorm_limits
from uq_lightning.nn.outputs import logits_of, require_logits
from uq_lightning.nn.snapshots import snapshots_in
from uq_lightning.nn.stochastic import Randomness, prior_penalty
from uq_lightning.smoothing.margin import MarginLoss
from uq_lightning.smoothing.perturbations import Noise, Perturbation
from uq_lightning.storage.model import SavableModel
from uq_lightning.tasks.known import task_of
from uq_lightning.tasks.multiclass.task import batch_accuracy
from uq_lightning.training.arguments import save_init_args
from uq_lightning.training.module import ADAMW, Optimizer, TrainingModule
from uq_lightning.training.schedules import Cosine, Schedule


class ClassifierModule(TrainingModule):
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

    @save_init_args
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
        model = network if isinstance(network, Model) else SavableModel.around(network, task_of(network))
        if not model.has_draws:
            raise InputError(f"The checkpoint holds {model.task.title}, and a classifier is needed here.")
        if randomness:
            model.randomise(randomness)
        super().__init__(model.bare(), optimizer, schedule, seed)
        self.augmentation, self.perturbation, self.mix = augmentation, perturbation, mix
        self.label_smoothing, self.margin = label_smoothing, margin
        self._classifies, self._has_masks = isinstance(model.task, HasClasses), isinstance(model.task, MovesWithImage)
        self._outputs, self._has_snapshots = 0, snapshots_in(self.network) is not None
        if not (self._classifies or isinstance(perturbation, Noise | None)):
            raise InputError("An attack changes an image's one class, so this task takes no perturbation but noise.")
        if mix and not self._classifies:
            raise InputError("mix= gives soft classes, so it is for classifiers.")
        if self._has_masks and not isinstance(augmentation, Augmentation | None):
            raise InputError(
                "Masks must move with their images. Give a uq.data.Augmentation, or augment in the Dataset."
            )
        if margin:
            margin.require_suitable(self.network)

    def forward(self, images: Tensor) -> Tensor:
        """The network's outputs."""
        return self.network(images)

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        batch = self.read_to_train(batch)
        with self.stepping(batch, batch_idx):
            schedule_renorm_limits(self.network, self.progress)
            images, labels = self._perturbed(*self._augmented(batch))
            logits = logits_of(self.network, images)
            loss = self.loss(logits, labels)
        self.log_step(loss=loss, **({"accuracy": batch_accuracy(logits, labels)} if self._classifies else {}))
        return loss

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """The task's loss or the margin's, and for variational weights each image's share of their prior."""
        criterion = partial(self.margin, self.network) if self.margin else self.model.task.loss
        loss = criterion(logits, labels, self.label_smoothing)
        if torch.is_tensor(penalty := prior_penalty(self.network)):
            loss = loss + 1 / self._training_images() * penalty
        return loss

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self.record(batch, dataloader_idx)

    def validation_metrics(self, context: EvaluationContext) -> dict[str, float]:
        """Of one pass: a classifier's `accuracy` and `nll`."""
        return validation_metrics(context.predictions)

    def predict_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> Tensor:
        """Probabilities `[B, C]`; or for a regressor, each image's mean and variance."""
        return self.model.task.plain(self.model.bare()(self.read(batch).images))

    # The training batch

    def read_to_train(self, batch: Any) -> Batch:
        """As `read`, but soft labels stay soft, and MixUp's become so."""
        if type(self).read is not TrainingModule.read or not self._classifies:  # a subclass knows its own batches
            return self.read(batch)
        if mixed := mixed_labels(batch):
            first, second = (F.one_hot(each.long(), self._count_outputs(batch[0])).float() for each in mixed[:2])
            batch = batch[0], second.lerp(first, mixed[2])
        return as_batch(batch, self.model.task, to_train=True)

    def _augmented(self, batch: Batch) -> tuple[Tensor, Tensor]:
        images, labels = batch.images, batch.labels
        if isinstance(self.augmentation, Augmentation) and self._has_masks:
            images, labels = self.augmentation.with_masks(images, labels)
        elif self.augmentation:
            images = self.augmentation(images)
        return self.mix(images.clone(), labels) if self.mix else (images, labels)  # timm's changes them in place

    def _perturbed(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        if self.perturbation is None:
            return images, labels
        if isinstance(self.perturbation, Noise):
            return self.perturbation(self.network, images, labels, self.progress)
        # An attack needs a class, also for an image whose label is ignored.
        images, aims = self.perturbation(self.network, images, labels.clamp(min=0), self.progress)
        own = labels[torch.arange(len(aims), device=aims.device) % len(labels)]
        return images, torch.where(own < 0, own, aims)

    def check(self, batch: Batch, steps: int) -> None:
        if are_unknown(batch.labels):
            raise InputError("These images have no labels. In a command, use data=table or data=folder.")
        if len(batch.images) < 2 and any(isinstance(layer, _BatchNorm) for layer in self.network.modules()):
            raise InputError("Normalisation layers need two images or more in a batch. Raise batch_size.")
        if self.perturbation or isinstance(self.augmentation, Augmentation):
            require_pixels(batch.images)
        require_logits(self.network, batch.images)
        if isinstance(task := self.model.task, SizedByNetwork):
            task.require_labels(batch.labels, self._count_outputs(batch.images))
        is_soft = self._classifies and (self.mix or batch.labels.ndim == 2)
        if is_soft and (self.margin or not isinstance(self.perturbation, Noise | None)):
            raise InputError("A margin or an attack is about an image's one class, so it takes no soft labels.")
        if snapshots := snapshots_in(self.network):
            snapshots.require_steps(steps)

    def _count_outputs(self, images: Tensor) -> int:
        if not self._outputs:
            with evaluating(self.network), torch.no_grad():
                self._outputs = logits_of(self.network, images[:2].clone()).shape[1]
        return self._outputs

    def _training_images(self) -> int:
        try:
            return len(self.trainer.train_dataloader.dataset)  # type: ignore[union-attr]
        except (AttributeError, TypeError) as error:
            raise InputError("Variational weights need one training loader, whose dataset has a length.") from error

    # SWAG's snapshots

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        super().on_train_batch_start(batch, batch_idx)
        self._take_snapshot()  # callbacks save before `on_train_batch_end`, so a resumed run may still lack this one

    def on_train_batch_end(self, *given: Any) -> None:
        self._take_snapshot()
        super().on_train_batch_end(*given)

    def _take_snapshot(self) -> None:
        if self._has_snapshots and (snapshots := snapshots_in(self.network)):
            snapshots.take_if_due(self.network, self.global_step, self.total_steps)
