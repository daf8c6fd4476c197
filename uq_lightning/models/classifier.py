"""A classifier: network, classes and predictor."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from uq_lightning.data.classes import Classes
from uq_lightning.data.gathering import Values
from uq_lightning.data.image_set import Batch, ImageSet
from uq_lightning.data.preprocessing import Preprocessing
from uq_lightning.models.base import Model
from uq_lightning.nn.architectures import Architecture
from uq_lightning.nn.stochastic import Randomised, Randomness
from uq_lightning.predictions import Predictions, probabilities
from uq_lightning.predictors.base import OnePass, Predictor
from uq_lightning.predictors.ensemble import Ensemble
from uq_lightning.predictors.reduction import reduce_draws
from uq_lightning.settings import describe, rebuild

Wrapper = Callable[[nn.Module], Predictor]


class Classifier(Model[Predictions]):
    """`predict` gives the whole record. Calling the model gives calibrated log-probabilities `[B, C]`.

    Attributes:
        network: Images in [0, 1] to logits, in one pass; or for several architectures, their `Ensemble`.
        wrap: Makes the predictor from the network.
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
        super().__init__(networks[0] if len(networks) == 1 else Ensemble(networks), preprocessing)
        self.architectures, self.classes = architectures, classes
        self.wrap: Wrapper = OnePass

    @property
    def predictor(self) -> Predictor:
        return self.wrap(self.network)

    @property
    def members(self) -> list[nn.Module]:
        return list(self.network) if isinstance(self.network, Ensemble) else [self.network]

    def randomise(self, randomness: Randomness) -> None:
        """Add dropout or variational weights to the network, for training."""
        self.architectures = [Randomised(each, randomness) for each in self.architectures]
        for member in self.members:
            randomness.add_to(member)

    def prepare(self, train: ImageSet) -> None:
        layers = self._layers()
        for layer in layers:
            layer.prepare(train)
        self.wrap = partial(_nested, _described(layers))

    def _layers(self) -> list[Predictor]:
        """The predictors around the network, from the inside out."""
        layers = [self.predictor]
        while layers[0].network is not self.network:
            layers.insert(0, layers[0].network)  # type: ignore[arg-type]
        return layers

    def bare(self, wrap: Wrapper = OnePass) -> Self:
        """The same network with another predictor, and no post-hoc steps."""
        other = super().bare()
        other.wrap = wrap
        wrap(self.network)  # so that a predictor that does not suit the network fails now
        return other

    def forward(self, images: Tensor) -> Tensor:
        predictor = self.predictor
        log_probs = predictor.pool(predictor(images))
        for step in self.posthoc:
            log_probs = step.calibrated(log_probs)
        return log_probs

    def measure(self, batch: Batch) -> dict[str, Tensor]:
        predictor, grades = self.predictor, torch.from_numpy(self.classes.grades)
        draws = predictor(batch.images)
        plain = draws if isinstance(predictor, OnePass) else OnePass(self.network)(batch.images)
        onsets = {onset: grades >= onset for onset in self.classes.onsets}
        return reduce_draws(predictor, draws, onsets) | {"one_pass": plain[:, 0].float()}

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
        if record.sets is not None:
            columns |= {"set": [" | ".join(names[row]) for row in record.sets], "set_size": record.sets.sum(1)}
        return pd.concat([pd.DataFrame(columns), pd.DataFrame(record.probs, columns="p_" + names)], axis=1)

    def scores(self, record: Predictions) -> dict[str, np.ndarray]:
        drawn = [name for name in record.scores if record.sampled or name.endswith("_median")]
        return {name: record.score(name) for name in ("margin", "entropy", *drawn)}

    def uncertainties(self, record: Predictions) -> dict[str, np.ndarray]:
        names = ("doubt", "margin", "entropy", *("iqr", "mutual_information") * record.sampled)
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


def _described(layers: list[Predictor]) -> list[dict[str, Any]]:
    return [describe(layer, without="network") for layer in layers]


def _nested(layers: list[dict[str, Any]], network: Any) -> Predictor:
    for layer in layers:
        network = rebuild(layer, network=network)
    return network
