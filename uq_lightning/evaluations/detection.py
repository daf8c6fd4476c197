"""Every out-of-distribution score of a model, from one pass over a set of images."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from uq_lightning.core.errors import InputError
from uq_lightning.core.record import Record
from uq_lightning.core.runtime import evaluating
from uq_lightning.data.image_set import Batch, ImageSet
from uq_lightning.data.task_labels import HasClasses
from uq_lightning.evaluations.context import EvaluationContext
from uq_lightning.metrics.detectors import FeatureScores, logit_scores
from uq_lightning.models.given_data import normalisation_of
from uq_lightning.models.wrapping import innermost
from uq_lightning.nn.features import as_features, head_inputs
from uq_lightning.nn.folding import Compiled
from uq_lightning.nn.outputs import main_output
from uq_lightning.predictors.base import OnePass

Columns = dict[str, Tensor]
_SCORE_PREFIX = "detector "  # before these scores' names, while they are gathered with a record's columns


@dataclass(frozen=True)
class Detection:
    """Computes the out-of-distribution scores of the context's model.

    Attributes:
        own: A user's functions from a batch of images to a score for each.
        distances: The Mahalanobis and nearest-neighbour scores, once there is a reference.
    """

    context: EvaluationContext
    own: Mapping[str, Callable[[Tensor], Any]]
    distances: FeatureScores | None = None

    def with_reference(self, images: ImageSet, neighbours: int | None) -> Self:
        """Fit the feature distances on these training images. Without labels, their predicted classes are used."""
        model = self.context.model

        def measure(batch: Batch) -> dict[str, Tensor]:
            _, outputs, features = self._with_outputs(dict, batch.images, wants_features=True)
            classes = torch.zeros_like(batch.positions)
            if isinstance(model.task, HasClasses):
                classes = outputs.argmax(1) if images.labels is None else batch.labels
            return {"features": features.float(), "classes": classes}

        values = replace(self.context, images=images).collect(measure, "Taking features")
        features, classes = (torch.from_numpy(values[name]) for name in ("features", "classes"))
        return replace(self, distances=FeatureScores(features, classes, neighbours))

    def score(self, images: ImageSet) -> tuple[Record, dict[str, np.ndarray]]:
        """The model's record on these images before any post-hoc step, and the baselines' and the user's scores."""
        model, images = self.context.model, replace(images, labels=None, targets=None, columns=None)
        has_logits, normalised = isinstance(model.task, HasClasses), normalisation_of(model)

        def measure(batch: Batch) -> dict[str, Tensor]:
            scores: dict[str, Tensor] = {}
            if has_logits or self.distances:
                wanted = self.distances is not None
                values, outputs, features = self._with_outputs(
                    lambda: model.measure(batch), batch.images, wants_features=wanted
                )
                scores |= logit_scores(outputs) if has_logits else {}
                scores |= self.distances(features) if self.distances else {}
            else:
                values = model.measure(batch)
            for name, function in self.own.items():
                with evaluating(model.network):
                    given = function(normalised.as_given(batch.images) if normalised else batch.images.clone())
                scores[name] = _one_score_per_image(given, len(batch.images), name)
            return values | {_SCORE_PREFIX + name: each for name, each in scores.items()}

        values = replace(self.context, images=images).collect(measure, "Scoring", model.images_at_once)
        scores = {
            name.removeprefix(_SCORE_PREFIX): values.pop(name)
            for name in list(values)
            if name.startswith(_SCORE_PREFIX)
        }
        return model.record(values, images.subset(values["index"])), scores

    def _with_outputs(
        self, work: Callable[[], Columns], images: Tensor, *, wants_features: bool
    ) -> tuple[Columns, Tensor, Tensor]:
        """Call `work`, and capture the logits and features of the network's first pass. If it makes none, run one."""
        model = self.context.model
        network = innermost(model.deployment.network)
        network = model.first_network if isinstance(network, Compiled) else network  # which takes no hooks
        outputs: list[Any] = []
        with ExitStack() as hooks:
            hooks.enter_context(
                network.register_forward_hook(lambda *call: None if outputs else outputs.append(call[2]))
            )
            inputs = hooks.enter_context(head_inputs(network)) if wants_features else []
            result = work()
            if not outputs:
                OnePass(network)(images)
        logits = model.task.outputs(main_output(outputs[0]), len(images))
        return result, logits, as_features(inputs, len(images)) if wants_features else torch.empty(0)


def _one_score_per_image(given: Any, count: int, name: str) -> Tensor:
    with suppress(TypeError, ValueError, RuntimeError):
        if (scores := torch.as_tensor(given).detach().cpu().double()).shape in ((count,), (count, 1)):
            return scores.reshape(count)
    actual = list(given.shape) if hasattr(given, "shape") else f"a {type(given).__name__}"
    raise InputError(f"The score {name} must give one number for each of {count} images, and gives {actual}.")
