"""What every model that learns from labels has: a network, a task and a predictor."""

import copy
import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.runtime import device_of
from uq_lightning.core.settings import describe, rebuild
from uq_lightning.data.as_given import AsGiven
from uq_lightning.data.blank import exposure
from uq_lightning.data.gathering import Values, collect
from uq_lightning.data.image_set import Batch, ImageSet
from uq_lightning.data.preprocessing import Preprocessing
from uq_lightning.models.base import Model
from uq_lightning.models.inference import Deployment, Inference
from uq_lightning.nn.architectures import Architecture
from uq_lightning.nn.backbone import Backbone
from uq_lightning.nn.features import as_features, features, head_inputs
from uq_lightning.nn.folding import Compiled
from uq_lightning.nn.lipschitz import LipschitzArchitecture, lipschitz_in, verified_in
from uq_lightning.nn.own import Given
from uq_lightning.nn.stochastic import Randomised, Randomness
from uq_lightning.posthoc.familiarity import FeatureDistance
from uq_lightning.posthoc.step import Record, Step
from uq_lightning.predictors.base import OnePass, Predictor, as_draws
from uq_lightning.predictors.ensemble import Ensemble
from uq_lightning.predictors.reduction import VALUES_AT_ONCE
from uq_lightning.tasks import Task, task_of

Wrapper = Callable[[nn.Module], Predictor]

MOST_VALUES = 2**25  # of one image: a median needs all of its draws at once
MOST_FEATURES = 2**14  # past which the familiarity check takes gigabytes, and is made only if it is asked for


class Supervised(Model[Record]):
    """A subclass for each task says what is kept of the draws, and what its record and table hold.

    Attributes:
        network: Images in [0, 1] to outputs, in one pass; or for several architectures, their `Ensemble`.
        wrap: Makes the predictor from the network.
        deployment: What predictions and certificates run on: `network` itself until the model is `accelerated`.
        has_rankings: Whether a predictor's `uncertainty` chooses between several scores.
    """

    has_rankings: ClassVar[bool] = True

    def __init__(
        self,
        architecture: Architecture | Sequence[Architecture],
        task: Any,
        preprocessing: Preprocessing,
        *,
        fetch: bool = True,
    ) -> None:
        self.task: Task = task
        self.architectures = [architecture] if isinstance(architecture, Architecture) else list(architecture)
        networks = [each.build(self.size, preprocessing.shape, fetch=fetch) for each in self.architectures]
        for recipe, network in zip(self.architectures, networks, strict=True):
            if isinstance(recipe, LipschitzArchitecture) and self.kind != "classifier":
                raise InputError("A Lipschitz network certifies one class for each image, so it takes no other task.")
            if not isinstance(recipe, Given):
                self.equip(network)
        super().__init__(_joined(networks), preprocessing)
        self.wrap: Wrapper = OnePass
        self.deployment = Deployment(self.network)

    @classmethod
    def around(cls, network: nn.Module) -> Self:
        """A user's own network or Predictor, as it is."""
        return cls(Given(network), task_of(network), AsGiven()).with_own_pooling()

    def with_own_pooling(self) -> Self:
        return self.bare(_OwnPooling) if isinstance(self.network, Predictor) else self

    # What each task has of its own.

    @property
    def labelling(self) -> Any:
        return self.task

    @property
    def size(self) -> int:
        """The number of the network's outputs; 0 until a user's own has run."""
        return self.labelling.size

    def equip(self, network: nn.Module) -> None:
        """Make a new network one of this task."""
        network.task = self.task  # type: ignore[assignment]

    def _with_size(self, size: int) -> "Supervised[Record]":
        """A copy whose labels have names for so many outputs."""
        return copy.copy(self)

    @abstractmethod
    def reduced(self, predictor: Predictor, draws: Tensor) -> dict[str, Tensor]:
        """What is kept of a batch's draws `[B, S, …]`."""

    @abstractmethod
    def figures(self, record: Record) -> dict[str, float]:
        """The few that every validation logs, from a labelled record."""

    # What all have in common.

    def suited_to(self, images: ImageSet, values: Values | None, *, shared: bool) -> Self:
        if values is None and not self.preprocessing.shape:
            values = collect(self.bare().measure, images.sample(1), device_of(self), "", shared=shared)
        other: Any = self if values is None else self._with_size(values["one_pass"].shape[1])
        if not self.preprocessing.shape:
            other.preprocessing = AsGiven(images.shape)
        if images.labels is not None:
            self.task.require_labels(images.labels, other.size)
        return other

    @property
    def predictor(self) -> Predictor:
        return self.wrap(self.network)

    @property
    def members(self) -> list[nn.Module]:
        return list(self.network) if isinstance(self.network, Ensemble) else [self.network]

    @property
    def first_network(self) -> nn.Module:
        """The network, or an ensemble's first member: whose features and one pass stand for the model's."""
        return _first_network(self.network)

    @property
    def familiarity(self) -> FeatureDistance | None:
        return next((step for step in self.posthoc if isinstance(step, FeatureDistance)), None)

    @property
    def gives_radius(self) -> bool:
        """Whether its predictions are one pass of a Lipschitz network, and so come with a certified radius."""
        return False

    def rehearse(self, train: ImageSet, inference: Inference, steps: Iterable[Step[Any]]) -> None:
        for layer in self._layers():  # made afresh, so nothing is kept
            if hasattr(layer, "draws"):
                layer.draws = 1  # type: ignore[assignment]
            layer.prepare(train.sample(max(64, 2 * getattr(layer, "batch_size", 0))))
        if inference.compile:
            self.accelerated(replace(inference, adaptive=False))
        if any(isinstance(step, FeatureDistance) for step in steps):
            FeatureDistance().refer_to(features(self.first_network, train[[0, -1]].images.to(device_of(self))).cpu())

    def randomise(self, randomness: Randomness) -> None:
        """Add dropout or variational weights to the network, for training."""
        if lipschitz_in(self.network):
            raise InputError("Dropout or variational weights would void a Lipschitz network's radius.")
        self.architectures = [Randomised(each, randomness) for each in self.architectures]
        for member in self.members:
            randomness.add_to(member)

    @property
    def needs_training_images(self) -> bool:
        """Whether `prepare` has anything left to take from them."""
        layers = (layer for layer in self._layers() if type(layer).prepare is not Predictor.prepare)
        return any(not len(getattr(layer, "statistics", ())) for layer in layers)

    @property
    def has_features(self) -> bool:
        """Whether the network's head takes a vector, and one that is short enough for a familiarity check."""
        if isinstance(self.architectures[0], Backbone):
            return True
        images = torch.full((2, *self.preprocessing.shape), 0.5, device=device_of(self))
        try:
            return features(self.first_network, images).shape[1] <= MOST_FEATURES
        except (InputError, RuntimeError):  # a network that cannot run at all is refused later, in better words
            return False

    def prepare(self, train: ImageSet) -> None:
        layers = self._layers()
        for layer in layers:
            layer.prepare(train)
        self.wrap = partial(_nested, _described(layers))

    def wrap_with(self, changes: dict[str, Any]) -> Wrapper:
        """What makes this model's predictor, with other settings for the outermost."""
        *inner, outer = _described(self._layers())
        if unknown := [name for name in changes if name not in outer]:
            raise InputError(
                f"The checkpoint's predictor, {outer['kind']}, has no {listing(unknown)}. Name another predictor=."
            )
        if "statistics" in outer and set(changes) != {"uncertainty"}:
            outer["statistics"] = []  # recorded for the old draws
        return partial(_nested, [*inner, outer | changes])

    def _layers(self) -> list[Predictor]:
        """The predictors around the network, from the inside out."""
        layers = [self.predictor]
        while layers[0].network is not self.network:
            layers.insert(0, layers[0].network)  # type: ignore[arg-type]
        return layers

    def bare(self, wrap: Wrapper = OnePass) -> Self:
        """The same network with another predictor, and no post-hoc steps."""
        other = super().bare()
        if wrap is not self.wrap:
            other.wrap, other.deployment = wrap, Deployment(self.network)
        if (values := other._values_per_image) > MOST_VALUES:
            raise InputError(f"Draws × classes is {values:,}, and at most {MOST_VALUES:,} are held. Take fewer draws.")
        return other

    @property
    def _values_per_image(self) -> int:
        return math.prod(getattr(layer, "draws", 1) for layer in self._layers()) * len(self.members) * max(self.size, 1)

    @property
    def images_at_once(self) -> int:
        return max(1, VALUES_AT_ONCE // self._values_per_image)

    def require_inference(self, inference: Inference, steps: Iterable[Step[Any]]) -> None:
        layers = self._layers()
        if inference.adaptive:
            raise InputError("inference.adaptive settles one class for each image, so it is for classifiers.")
        if (inference.compile or "16" in inference.precision) and not all(layer.calls_only for layer in layers):
            raise InputError("This predictor samples the network's layers, so it runs in float32 and uncompiled.")

    def accelerated(self, inference: Inference = Inference()) -> Self:  # noqa: B008 - frozen
        other = copy.copy(super().accelerated(inference))
        other.deployment = Deployment(self.network, adaptive=inference.adaptive)
        if all(layer.calls_only for layer in self._layers()):
            network = _joined([inference.prepare(member, self.preprocessing.shape) for member in self.members])
            precision = inference.precision_on(device_of(self))
            other.deployment = Deployment(self.network, network.eval(), precision, inference.adaptive)
        return other

    def forward(self, images: Tensor) -> Tensor:
        predictor = self.wrap(self.deployment.network)
        pooled = predictor.pool(predictor(images))
        for step in self.posthoc:
            pooled = step.calibrated(pooled)
        return pooled

    def measure(self, batch: Batch, outputs: Tensor | None = None) -> dict[str, Tensor]:
        """`outputs` are the network's own for this batch, if it has run already."""
        network = self.deployment.network
        verified = verified_in(network) if self.gives_radius else None
        if verified:  # outputs from elsewhere may have been rounded to half precision
            network, outputs = verified, None
        predictor, first = self.wrap(network), _first_network(network)
        is_plain = type(predictor) is OnePass
        if is_plain and outputs is not None:
            return self.measure_draws(as_draws(network, batch.images, outputs))
        # The features come from the pass that is made in any case, unless that is compiled and takes no hooks.
        listens = self.familiarity is not None and not isinstance(first, Compiled)
        with ExitStack() as hooks:
            inputs = hooks.enter_context(head_inputs(first)) if listens else []
            plain = (predictor if is_plain else OnePass(first))(batch.images)
        if is_plain:
            values = self.measure_draws(plain)
            if verified:
                values["radius"] = verified.radius(batch.images, plain[:, 0])
        else:
            values = self._drawn(predictor, batch.images)
        if self.familiarity:
            found = as_features(inputs, len(plain)) if listens else features(self.first_network, batch.images)
            values["distance"] = self.familiarity.distance(found, exposure(batch.images))
        return values | {"one_pass": plain[:, 0].float()}

    def measure_draws(self, draws: Tensor) -> dict[str, Tensor]:
        """The values of one pass, from its draws `[B, members, C]`."""
        return self.reduced(self.predictor, draws) | {"one_pass": draws[:, 0].float()}

    def _drawn(self, predictor: Predictor, images: Tensor) -> dict[str, Tensor]:
        return self.reduced(predictor, predictor(images))

    def parts(self) -> dict[str, Any]:
        """`classes` holds another task's own description of its labels."""
        return {
            "network": describe(self.architectures),
            "classes": describe(self.labelling),
            "predictor": _described(self._layers()),
        }

    @classmethod
    def from_parts(cls, parts: dict[str, Any], preprocessing: Preprocessing) -> Self:
        model = cls(rebuild(parts["network"]), rebuild(parts["classes"]), preprocessing, fetch=False)
        return model.bare(partial(_nested, parts["predictor"]))


class _OwnPooling(Predictor):
    """A Predictor that the user has made, in the place of one that the model would make."""

    network: Predictor

    def __init__(self, network: Any) -> None:
        super().__init__(network, network.uncertainty)

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images)

    def pool(self, draws: Tensor) -> Tensor:
        return self.network.pool(draws)

    def scores(self, draws: Tensor) -> dict[str, Tensor]:
        return self.network.scores(draws)


def _first_network(network: nn.Module) -> nn.Module:
    """What is inside all predictors, and of an ensemble its first member: the one pass that draws must beat."""
    while isinstance(network, Predictor):
        network = next(iter(network)) if isinstance(network, Ensemble) else network.network
    return network


def _joined(networks: Sequence[nn.Module]) -> nn.Module:
    return networks[0] if len(networks) == 1 else Ensemble(networks)


def _described(layers: list[Predictor]) -> list[dict[str, Any]]:
    return [describe(layer, without="network") for layer in layers]


def _nested(layers: list[dict[str, Any]], network: Any) -> Predictor:
    for layer in layers:
        network = rebuild(layer, network=network)
    return network
