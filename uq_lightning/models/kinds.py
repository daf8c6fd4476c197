"""Which kind of model a task has."""

from collections.abc import Sequence
from typing import Any

from torch import nn

from uq_lightning.data.classes import Classes
from uq_lightning.models.classifier import Classifier
from uq_lightning.models.multilabel import MultilabelClassifier
from uq_lightning.models.regressor import Regressor
from uq_lightning.models.supervised import Supervised
from uq_lightning.nn.architectures import Architecture
from uq_lightning.tasks import task_of

SUPERVISED: dict[str, type[Supervised[Any]]] = {
    kind.kind: kind for kind in (Classifier, MultilabelClassifier, Regressor)
}


def around(network: nn.Module, classes: Classes | None = None) -> Supervised[Any]:
    """A user's own network or Predictor, as a model of the task that it carries."""
    kind = SUPERVISED[task_of(network).kind]
    return Classifier.around(network, classes) if kind is Classifier else kind.around(network)


def like(
    model: Supervised[Any], architecture: Architecture | Sequence[Architecture], *, fetch: bool = True
) -> Supervised[Any]:
    """A new model of another architecture, for the same labels and images."""
    return type(model)(architecture, model.labelling, model.preprocessing, fetch=fetch)
