"""The model that a run starts from, new or from a checkpoint, and the method that gives it its weights."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np

from uq_lightning.core.errors import InputError
from uq_lightning.core.task import Task
from uq_lightning.data.catalogue import Catalogue
from uq_lightning.data.points import Vectors
from uq_lightning.data.preprocessing import Preprocessing
from uq_lightning.data.task_labels import HasClasses
from uq_lightning.flows.architectures import FlowArchitecture, OwnField
from uq_lightning.flows.pixels import Dequantisation
from uq_lightning.models.importing import load_backbone
from uq_lightning.models.model import Model
from uq_lightning.models.refit import Refit
from uq_lightning.nn.architectures import Architecture, Timm
from uq_lightning.nn.backbone import Backbone
from uq_lightning.nn.own import OwnNetwork
from uq_lightning.runs.config import OwnPredictor, RunConfig
from uq_lightning.runs.probing import ProbeSettings
from uq_lightning.tasks import DensityEstimation
from uq_lightning.training.flow_base import FlowTraining, Likelihood
from uq_lightning.training.heat import HeatModule
from uq_lightning.training.module import TrainingModule

Method = TrainingModule | ProbeSettings | Refit

_NEEDS_TRAINING = {
    HeatModule: "Heat smoothing starts from a trained classifier. Train one first, as with "
    "`uq-train experiment=digits output_dir=RUN`, then add checkpoint=RUN/model.pt.",
    Refit: "model=refit starts from a trained classifier: add checkpoint=RUN/model.pt, or model.weights=FILE.",
}


@runtime_checkable
class LearnsNames(Protocol):
    """A task that takes something from the training data, such as the names of its classes."""

    def bind(self, catalogue: Catalogue) -> Self: ...


def trains_a_flow(config: RunConfig) -> bool:
    return isinstance(maker := config.model.func, type) and issubclass(maker, FlowTraining)


def pretrained_classes(config: RunConfig) -> Sequence[str] | None:
    """Of a head that stands in for a checkpoint. None for a method that needs no trained model."""
    for kind, advice in _NEEDS_TRAINING.items():
        if kind in getattr(config.model.func, "__mro__", ()):
            is_a_classifier = isinstance(config.resolved_task, HasClasses) and isinstance(config.network, Architecture)
            if not (order := config.network.pretrained_classes() if is_a_classifier else ()):  # type: ignore[union-attr]
                raise InputError(f"{advice} A pretrained timm or torchvision network will also do.")
            return order
    return None


def initial_model(config: RunConfig, catalogue: Catalogue) -> Model:
    """One of the kind that `model=` trains."""
    method, maker = config.model, config.model.func
    task: Any = config.resolved_task
    if trains_a_flow(config):
        return _flow(config, method.keywords.get("likelihood", Likelihood()), catalogue)
    if config.checkpoint_model:
        model = config.checkpoint_model.bare()
        if config.trains and len(model.members) > 1:
            raise InputError("An ensemble cannot be trained further. Use model=refit, or name one of its runs.")
        model.task = task.with_classes(config.classes.found_in(())) if model.classes else task
        for member in model.members:  # training takes its loss from the network's task
            member.task = model.task
        return model
    if not isinstance(config.network, Architecture) or config.preprocessing is None:
        raise InputError("A flow's network needs model=flow.")
    if maker is ProbeSettings:
        return _probe(config, config.network, config.preprocessing, catalogue)
    if isinstance(config.network, Backbone):
        raise InputError("network=backbone is for model=probe, where model.blocks trains its last blocks.")
    if method.keywords.get("weights") and maker is Refit:
        if not config.classes:
            raise InputError(
                "model.weights needs network.name, and classes.names in the order of the network's outputs. "
                "torchvision's ImageFolder sorts them as text, with capitals first."
            )
        return Model(config.network, task.with_classes(config.classes.found_in(())), config.preprocessing, fetch=False)
    if order := pretrained_classes(config):
        if len(config.classes) not in (0, len(order)):
            raise InputError(
                f"classes.names has {len(config.classes)} names, and the pretrained head {len(order)} classes."
            )
    elif "label" not in catalogue.rows and not config.classes:
        raise InputError("These images have no labels. Use data=table or data=folder, or for a density model=flow.")
    return Model(config.network, _task_of_data(config, catalogue, order or catalogue.classes), config.preprocessing)


def make_method(config: RunConfig, model: Model) -> tuple[Method, TrainingModule | None]:
    """What `model=` names, around this model; and the Lightning module that takes gradient steps, if there is one."""
    method = config.model(model.train(), **{"seed": config.seed} if config.is_module else {})
    if isinstance(method, ProbeSettings) and (method.blocks or not method.has_closed_form) and method.finetuning:
        method.body.train_only_last(method.blocks)
        frozen = {} if method.blocks else {"augmentation": None}  # an augmented image's patches are in no cache
        return method, method.finetuning(model, seed=config.seed, **frozen)
    return method, None if isinstance(method, ProbeSettings | Refit) else method


def _task_of_data(config: RunConfig, catalogue: Catalogue, order: Sequence[str] | None) -> Task:
    task = config.resolved_task
    if isinstance(task, HasClasses):
        task = task.with_classes(config.classes)
    if isinstance(task, LearnsNames):
        task = task.bind(replace(catalogue, classes=tuple(order) if order else None))
    return task


def _flow(config: RunConfig, likelihood: Likelihood, catalogue: Catalogue) -> Model:
    if config.checkpoint_model:
        return config.checkpoint_model.bare()
    if config.task:
        raise InputError("A flow learns from no labels, so it has no meaning for this task. Leave out task=.")
    network = OwnField(config.network.recipe) if isinstance(config.network, OwnNetwork) else config.network
    if not isinstance(network, FlowArchitecture) or (preprocessing := config.preprocessing) is None:
        raise InputError(
            "A flow needs network=flow_mlp, network=flow_multiscale, or a field of yours as network=module."
        )
    if isinstance(preprocessing, Vectors):
        return Model(network, DensityEstimation(), preprocessing.for_data(catalogue))
    pixels = Dequantisation(likelihood.levels or catalogue.levels, likelihood.alpha)
    return Model(network, DensityEstimation(pixels), preprocessing)


def _probe(config: RunConfig, network: Architecture, preprocessing: Preprocessing, catalogue: Catalogue) -> Model:
    if isinstance(network, Timm):
        network = Backbone(network.name, network.pretrained)
    if not isinstance(network, Backbone):
        raise InputError("model=probe takes any network of timm's: network=backbone network.name=NAME.")
    is_ordinal = isinstance(config.resolved_task, HasClasses) and (network.ordinal or config.classes.ordered)
    task = _task_of_data(config, catalogue, catalogue.classes)
    model = Model(replace(network, ordinal=is_ordinal), task, preprocessing)
    if model.classes.ordered and (np.diff(model.classes.grades) < 0).any():
        raise InputError("An ordinal head needs classes.names in order, from the lowest grade to the highest.")
    if network.weights:
        load_backbone(model.network, network.weights)
    return model


def with_predictor(config: RunConfig, model: Model) -> Model:
    """The model with the predictor that it is to have once it is trained."""
    predictor, trains = config.predictor, config.trains
    if not model.has_draws:
        return model
    earlier = config.checkpoint_model or model
    if predictor is None or isinstance(predictor, OwnPredictor):
        if config.checkpoint_files and trains:  # it may hold statistics of the old weights
            raise InputError("With predictor=own, as in model=refit, trainer.max_steps must be 0.")
        changes = {name: value for name, value in asdict(predictor or OwnPredictor()).items() if value is not None}
        return model.bare(earlier.wrap_with(changes) if changes else earlier.wrap)
    return model.bare(predictor)
