"""Supervised training of a classifier."""

from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar

from torch import Tensor
from torch.nn import functional as F

from uq_lightning.data.catalogue import Catalogue
from uq_lightning.data.image_set import Batch
from uq_lightning.errors import InputError
from uq_lightning.evaluations.trial import Trial
from uq_lightning.metrics.calibration import negative_log_likelihood
from uq_lightning.models.classifier import Classifier
from uq_lightning.nn.architectures import Architecture
from uq_lightning.nn.batch_renorm import renorm_limits, set_renorm_limits
from uq_lightning.nn.stochastic import Randomness, prior_penalty
from uq_lightning.settings import Fraction, checked
from uq_lightning.smoothing.perturbations import Perturbation
from uq_lightning.training.module import Optimizer, TrainingModule
from uq_lightning.training.schedules import Schedule

if TYPE_CHECKING:
    from uq_lightning.training.job import Job


class ClassifierTraining(TrainingModule):
    """A module whose model is a classifier. It is validated in one pass, and gets the job's predictor at the end.

    Attributes:
        needs_training: What to say of a network that has learnt nothing yet, if the module cannot start from one.
    """

    model: Classifier
    needs_training: ClassVar[str] = ""

    @classmethod
    def initial_model(cls, job: "Job", catalogue: Catalogue) -> Classifier:
        if job.checkpoint:
            model = job.start(Classifier).bare()
            if len(model.members) > 1 and job.trainer["max_steps"]:
                raise InputError("An ensemble cannot be trained further. Use model=refit, or name one of its runs.")
            if not job.predictor and job.trainer["max_steps"]:
                # It may hold statistics of the old weights.
                raise InputError("With predictor=own, as in model=refit, trainer.max_steps must be 0.")
            return model
        if not isinstance(job.network, Architecture):
            raise InputError("A flow's network needs model=flow.")
        order = catalogue.classes
        if cls.needs_training:
            if not (order := job.network.pretrained_classes()):
                raise InputError(f"{cls.needs_training} A pretrained timm or torchvision network will also do.")
            if len(job.classes) not in (0, len(order)):
                raise InputError(
                    f"classes.names has {len(job.classes)} names, and the pretrained head {len(order)} classes."
                )
        elif "label" not in catalogue.rows and not job.classes:
            raise InputError("These images have no labels. Use data=table or data=folder.")
        return Classifier(job.network, job.classes.found_in(catalogue.rows.get("label", ()), order), job.preprocessing)

    def finished_model(self, job: "Job") -> Classifier:
        return self.model.bare(job.predictor or (job.start(Classifier) if job.checkpoint else self.model).wrap)

    def validation_figures(self, trial: Trial) -> dict[str, float]:
        record = trial.predictions
        if record.labels is None:
            return {}
        nll = negative_log_likelihood(record.log_probs, record.labels)
        return {"val/accuracy": float(1 - record.errors.mean()), "val/nll": nll}


class ClassifierModule(ClassifierTraining):
    """Cross-entropy on augmented images, with the limits of any BatchRenorm layers on Ayhan and Berens' schedule."""

    @checked
    def __init__(
        self,
        model: Classifier,
        optimizer: Optimizer,
        schedule: Schedule,
        augmentation: Callable[[Tensor], Tensor] | None = None,
        perturbation: Perturbation | None = None,
        label_smoothing: Fraction = 0.0,
        seed: int = 0,
        randomness: Randomness | None = None,
    ) -> None:
        if randomness:
            model.randomise(randomness)
        super().__init__(model, optimizer, schedule, seed)
        self.augmentation, self.perturbation, self.label_smoothing = augmentation, perturbation, label_smoothing

    def check(self, batch: Batch, steps: int) -> None:
        if (batch.labels < 0).any():
            raise InputError("These images have no labels. Use data=table or data=folder.")
        if len(batch.images) < 2:
            raise InputError("Normalisation layers need two images or more in a batch. Raise batch_size.")

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        set_renorm_limits(self.model.network, *renorm_limits(self.progress))
        images = self.augmentation(batch.images) if self.augmentation else batch.images
        labels = batch.labels
        if self.perturbation:
            images, labels = self.perturbation(self.model.network, images, labels, self.progress)
        logits = self.model.network(images)
        loss = F.cross_entropy(logits, labels, label_smoothing=self.label_smoothing)
        share = 1 / len(self.trainer.datamodule.train)  # type: ignore[attr-defined]
        loss = loss + share * prior_penalty(self.model.network)
        return {"loss": loss, "accuracy": (logits.argmax(1) == labels).float().mean()}
