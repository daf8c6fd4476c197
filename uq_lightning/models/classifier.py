"""A classifier: network, classes and predictor."""

import copy
import math
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from uq_lightning.data.as_given import AsGiven
from uq_lightning.data.blank import exposure
from uq_lightning.data.classes import Classes
from uq_lightning.data.gathering import Values, collect
from uq_lightning.data.image_set import Batch, ImageSet
from uq_lightning.data.preprocessing import Preprocessing
from uq_lightning.errors import InputError, listing
from uq_lightning.models.base import Model
from uq_lightning.models.inference import Deployment, Inference
from uq_lightning.nn.architectures import Architecture
from uq_lightning.nn.features import as_features, features, head_inputs
from uq_lightning.nn.folding import Compiled
from uq_lightning.nn.lipschitz import lipschitz_in, verified_in
from uq_lightning.nn.own import Given
from uq_lightning.nn.stochastic import Randomised, Randomness
from uq_lightning.posthoc.familiarity import FeatureDistance
from uq_lightning.posthoc.screening import ScreeningRule
from uq_lightning.posthoc.step import Step
from uq_lightning.predictions import Predictions, probabilities
from uq_lightning.predictors.adaptive import draw_until_settled
from uq_lightning.predictors.augmentation import TestTimeAugmentation
from uq_lightning.predictors.base import OnePass, Predictor, as_draws
from uq_lightning.predictors.ensemble import Ensemble
from uq_lightning.predictors.reduction import VALUES_AT_ONCE, reduce_draws
from uq_lightning.runtime import device_of
from uq_lightning.settings import describe, rebuild
from uq_lightning.tasks import Task, task_of

Wrapper = Callable[[nn.Module], Predictor]

_OF_SEVERAL_DRAWS = r"draws|iqr|mutual_information|onset-?\d+_(iqr|one_pass)"  # scores that say nothing of one pass

MOST_VALUES = 2**25  # of one image: a median needs all of its draws at once


class Classifier(Model[Predictions]):
    """`predict` gives the whole record. Calling the model gives calibrated log-probabilities `[B, C]`.

    Attributes:
        network: Images in [0, 1] to logits, in one pass; or for several architectures, their `Ensemble`.
        wrap: Makes the predictor from the network.
        deployment: What predictions and certificates run on: `network` itself until the model is `accelerated`.
    """

    kind = "classifier"
    classes: Classes

    def __init__(
        self,
        architecture: Architecture | Sequence[Architecture],
        classes: Classes,
        preprocessing: Preprocessing,
        *,
        fetch: bool = True,
    ) -> None:
        architectures = [architecture] if isinstance(architecture, Architecture) else list(architecture)
        networks = [each.build(len(classes), preprocessing.shape, fetch=fetch) for each in architectures]
        super().__init__(_joined(networks), preprocessing)
        self.architectures, self.classes = architectures, classes
        self.wrap: Wrapper = OnePass
        self.deployment = Deployment(self.network)

    @classmethod
    def around(cls, network: nn.Module, classes: Classes | None = None) -> Self:
        """A user's own network or Predictor, as it is. Without `classes`, they are numbered once it has run."""
        model = cls(Given(network), classes or Classes(), AsGiven())
        return model.bare(_OwnPooling) if isinstance(network, Predictor) else model

    def suited_to(self, images: ImageSet, values: Values | None, *, shared: bool) -> Self:
        if self.preprocessing.shape:
            other = self
        else:
            other = copy.copy(self)
            other.preprocessing = AsGiven(images.shape)
            if values is None:
                values = collect(self.bare().measure, images.sample(1), device_of(self), "", shared=shared)
            count = values["log_probs"].shape[1]
            other.classes = self.classes.found_in((), order=list(map(str, range(count))))
        if values is not None and values["log_probs"].shape[1] != len(other.classes):
            raise InputError(
                f"The network gives {values['log_probs'].shape[1]} classes, and {len(other.classes)} are named."
            )
        if images.labels is not None and not 0 <= images.labels.min() <= images.labels.max() < len(other.classes):
            raise InputError(
                f"The labels run from {images.labels.min()} to {images.labels.max()}, and the network's classes from 0 "
                f"to {len(other.classes) - 1}."
            )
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
    def task(self) -> Task:
        return task_of(self.first_network)

    @property
    def familiarity(self) -> FeatureDistance | None:
        return next((step for step in self.posthoc if isinstance(step, FeatureDistance)), None)

    @property
    def gives_radius(self) -> bool:
        """Whether its predictions are one pass of a Lipschitz network, and so come with a certified radius."""
        return lipschitz_in(self.network) is not None and type(self.predictor) is OnePass

    def rehearse(self, train: ImageSet, inference: Inference, steps: Iterable[Step[Predictions]]) -> None:
        for layer in self._layers():  # made afresh, so nothing is kept
            if hasattr(layer, "draws"):
                layer.draws = 1  # type: ignore[assignment]
            layer.prepare(train)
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
        return (
            math.prod(getattr(layer, "draws", 1) for layer in self._layers())
            * len(self.members)
            * max(len(self.classes), 1)
        )

    @property
    def images_at_once(self) -> int:
        return max(1, VALUES_AT_ONCE // self._values_per_image)

    def require_inference(self, inference: Inference, steps: Iterable[Step[Predictions]]) -> None:
        layers = self._layers()
        if any(map(lipschitz_in, self.members)):
            self._require_radius(inference)
        if inference.adaptive and not (isinstance(layers[-1], TestTimeAugmentation) and _decide(steps)):
            raise InputError("inference.adaptive needs test-time augmentation, and a referral rule or prediction sets.")
        if inference.adaptive and any(isinstance(step, ScreeningRule) for step in steps):
            raise InputError("inference.adaptive settles one image at a time, and cannot settle a patient's decision.")
        if (inference.compile or "16" in inference.precision) and not all(layer.calls_only for layer in layers):
            raise InputError("This predictor samples the network's layers, so it runs in float32 and uncompiled.")

    def _require_radius(self, inference: Inference) -> None:
        if not self.gives_radius:
            cause = "an ensemble" if len(self.members) > 1 else type(self.predictor).__name__
            raise InputError(
                f"A Lipschitz network's radius is about its one pass, and {cause} would void it. Use one network, with "
                "predictor=one_pass, as model=lipschitz does."
            )
        if inference != Inference():
            raise InputError(
                "A Lipschitz network's radius is verified in float32, so leave out the inference settings."
            )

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
        log_probs = predictor.pool(predictor(images))
        for step in self.posthoc:
            log_probs = step.calibrated(log_probs)
        return log_probs

    def measure(self, batch: Batch, outputs: Tensor | None = None) -> dict[str, Tensor]:
        """`outputs` are the network's own for this batch, if it has run already."""
        network = self.deployment.network
        if verified := verified_in(network):  # outputs from elsewhere may have been rounded to half precision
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
        elif self.deployment.adaptive and _decide(self.posthoc) and isinstance(predictor, TestTimeAugmentation):
            values = draw_until_settled(predictor, batch.images, partial(self._decisions, predictor), self._onsets)
        else:
            values = reduce_draws(predictor, predictor(batch.images), self._onsets)
        if self.familiarity:
            found = as_features(inputs, len(plain)) if listens else features(self.first_network, batch.images)
            values["distance"] = self.familiarity.distance(found, exposure(batch.images))
        return values | {"one_pass": plain[:, 0].float()}

    def measure_draws(self, draws: Tensor) -> dict[str, Tensor]:
        """The values of one pass, from its draws `[B, members, C]`."""
        return reduce_draws(self.predictor, draws, self._onsets) | {"one_pass": draws[:, 0].float()}

    @property
    def _onsets(self) -> dict[int, Tensor]:
        return {onset: torch.from_numpy(self.classes.grades >= onset) for onset in self.classes.onsets}

    def _decisions(self, predictor: Predictor, values: dict[str, Tensor]) -> np.ndarray:
        """Each row's class, referral and set, as the post-hoc steps would leave them."""
        scores = {name: value.numpy() for name, value in values.items()}
        log_probs, rows = scores.pop("log_probs"), np.arange(len(values["draws"]))
        steps = [step for step in self.posthoc if step is not self.familiarity]  # which no draw changes
        record = self.revised(Predictions(log_probs, rows, None, rows, log_probs, scores, predictor.uncertainty), steps)
        return np.column_stack([each for each in (record.predicted, record.refer, record.sets) if each is not None])

    def record(self, values: Values, images: ImageSet) -> Predictions:
        scores = {name: value for name, value in values.items() if name not in ("index", "log_probs", "one_pass")}
        for onset in self.classes.onsets:
            scores[f"onset{onset}_one_pass"] = probabilities(values["one_pass"])[:, self.classes.grades >= onset].sum(1)
        return Predictions(
            values["log_probs"],
            images.ids,
            images.labels,
            images.groups,
            values["one_pass"],
            scores,
            self.predictor.uncertainty,
            columns=images.columns,
        )

    def table(self, record: Predictions) -> pd.DataFrame:
        names = pd.Index(self.classes.names)
        columns: dict[str, Any] = {"id": record.ids}
        if record.labels is not None:
            columns["label"] = names[record.labels]
        columns |= {
            "prediction": names[record.predicted],
            "confidence": record.confidence,
            "uncertainty": record.uncertainty,
            "refer": 0 if record.refer is None else record.refer.astype(int),
        }
        if record.radius is not None:
            columns["radius"] = np.floor(record.radius * 1e5) / 1e5  # so that writing it cannot round it up
        if record.unfamiliar is not None or record.screening is not None or "unreadable" in record.reasons:
            columns["reason"] = record.reasons
        if record.columns is not None and "patient" in record.columns:
            columns["patient"] = record.columns["patient"].to_numpy()
        if record.sets is not None:
            columns |= {"set": [" | ".join(names[row]) for row in record.sets], "set_size": record.sets.sum(1)}
        probs = pd.DataFrame(record.probs, columns="p_" + names)
        if record.screening is not None:
            columns["positive"] = record.screening["positive"].to_numpy(int)
            if "p_positive" not in probs:  # as it is where the disease's class has that name
                columns["p_positive"] = record.screening["p_positive"].to_numpy()
        return pd.concat([pd.DataFrame(columns), probs], axis=1)

    def scores(self, record: Predictions) -> dict[str, np.ndarray]:
        drawn = [name for name in record.scores if record.sampled or not re.fullmatch(_OF_SEVERAL_DRAWS, name)]
        scores = {name: record.score(name) for name in ("margin", "entropy", *drawn) if name != "radius"}
        if self.classes.ordered:
            scores["median_grade"] = np.array(self.classes.names)[self.classes.median(record.probs)]
        if record.screening is not None and "has_disease" in record.screening:
            scores["has_disease"] = record.screening["has_disease"].to_numpy(int)
        return scores | {"precision": np.full(len(record), self.deployment.precision)}

    def uncertainties(self, record: Predictions) -> dict[str, np.ndarray]:
        names = ["doubt", "margin", "entropy"]
        if record.sampled:
            names += ["iqr", "mutual_information"]
        if self.familiarity:
            names.insert(0, "distance")
        return {name: record.score(name) for name in names}

    def parts(self) -> dict[str, Any]:
        return {
            "network": describe(self.architectures),
            "classes": describe(self.classes),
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


def _decide(steps: Iterable[Step[Predictions]]) -> bool:
    return any(step.split == "calibration" for step in steps)


def _joined(networks: Sequence[nn.Module]) -> nn.Module:
    return networks[0] if len(networks) == 1 else Ensemble(networks)


def _described(layers: list[Predictor]) -> list[dict[str, Any]]:
    return [describe(layer, without="network") for layer in layers]


def _nested(layers: list[dict[str, Any]], network: Any) -> Predictor:
    for layer in layers:
        network = rebuild(layer, network=network)
    return network
