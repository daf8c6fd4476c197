"""A job that trains nothing."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from uq_lightning.data.catalogue import Catalogue
from uq_lightning.data.image_set import Batch
from uq_lightning.errors import InputError, listing
from uq_lightning.models.classifier import Classifier
from uq_lightning.models.importing import load_weights, set_normalisation
from uq_lightning.nn.architectures import Architecture, Network
from uq_lightning.settings import Positive, checked
from uq_lightning.training.classifier import ClassifierTraining
from uq_lightning.training.schedules import Cosine

if TYPE_CHECKING:
    from uq_lightning.training.job import Job

_FIXED = "model=refit leaves the weights as they are, so trainer.max_steps must be 0."


class RefitModule(ClassifierTraining):
    """Keeps a trained classifier's weights, so that the job only fits post-hoc steps, tests and saves.

    Args:
        weights: A plain state dict of the model's network, from training elsewhere.
        mean: With `std`, how that training normalised pixels in [0, 1]. By default, as the network's publisher did.
    """

    needs_training = "model=refit starts from a trained classifier: add checkpoint=RUN/model.pt, or model.weights=FILE."

    @checked
    def __init__(
        self,
        model: Classifier,
        seed: int = 0,
        weights: Path | None = None,
        mean: tuple[float, ...] | None = None,
        std: tuple[Positive, ...] | None = None,
    ) -> None:
        super().__init__(model, torch.optim.SGD, Cosine(), seed)
        self.unused: list[str] = []
        if not len(model.provenance.trained):
            model.provenance = replace(model.provenance, foreign=True)
        if weights and isinstance(model.network, Network):
            self.unused = load_weights(model.network, weights)
            set_normalisation(model.network, mean, std)
        elif mean or std:
            raise InputError("model.mean and model.std describe model.weights, which is not given.")

    @classmethod
    def initial_model(cls, job: "Job", catalogue: Catalogue) -> Classifier:
        if not job.model.keywords.get("weights"):
            return super().initial_model(job, catalogue)
        if not (isinstance(job.network, Architecture) and job.classes):
            raise InputError(
                "model.weights needs network.name, classes.names in the order of the network's outputs, and no "
                "checkpoint. torchvision's ImageFolder sorts them as text, with capitals first."
            )
        return Classifier(job.network, job.classes.found_in(()), job.preprocessing, fetch=False)

    def concerns(self, figures: Mapping[str, float]) -> list[str]:
        text = (
            f"model.weights also holds {listing(self.unused)}, which was left out. If it is part of your prediction, "
            "this is another model. A normalisation can be given as model.mean and model.std."
        )
        return [text] * bool(self.unused)

    def check(self, batch: Batch, steps: int) -> None:
        if steps:
            raise InputError(_FIXED)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        raise InputError(_FIXED)
