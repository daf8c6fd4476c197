"""`model=probe`: a head on a frozen backbone's features."""

import time
from collections.abc import Callable
from typing import Annotated, Any, cast

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from uq_lightning.core.errors import InputError
from uq_lightning.core.settings import Positive, checked
from uq_lightning.data.image_set import ImageSet
from uq_lightning.evaluations.findings import Findings
from uq_lightning.models.feature_store import FeatureStore
from uq_lightning.models.head_fitting import LeftOut, fit_head
from uq_lightning.models.model import Model
from uq_lightning.nn.architectures import Network
from uq_lightning.nn.backbone import Probe
from uq_lightning.nn.heads import CutPoints
from uq_lightning.posthoc.familiarity import FeatureDistance
from uq_lightning.runs.learners import Learner
from uq_lightning.runs.splits import Splits
from uq_lightning.training.fitting import Learning


class ProbeSettings:
    """`model=probe`.

    Args:
        seed: Nothing in the head's fit is random.
        penalty: Of the ridge regression, for each feature. By default the best for patients who are left out.
        blocks: After the head is fitted, train it and this many of the backbone's last blocks.
        finetuning: Makes the Lightning module that does that.
    """

    @checked
    def __init__(
        self,
        model: Model,
        seed: int = 0,
        penalty: Positive | None = None,
        blocks: Annotated[int, Field(ge=0)] = 0,
        finetuning: Callable[..., Any] | None = None,
    ) -> None:
        body = getattr(model.network, "body", None)
        if not isinstance(body, Probe):
            raise InputError("model=probe needs network=backbone, or the checkpoint of a probe.")
        self.model, self.body, self.penalty, self.blocks, self.finetuning = model, body, penalty, blocks, finetuning


class Probing(Learner):
    """Fits the head. With `then`, that learner goes on from there."""

    model: Model

    def __init__(self, probe: ProbeSettings, store: FeatureStore, then: Learner | None, *, from_features: bool) -> None:
        self.model, self.head, self.penalty, self.store, self.then = (
            probe.model,
            probe.body.head,
            probe.penalty,
            store,
            then,
        )
        if then:
            self.model = then.model
        self.from_features = from_features and then is None
        self._left_out: LeftOut | None = None
        self._distances: np.ndarray | None = None

    def rehearse(self, splits: Splits) -> None:
        if splits.images["train"].labels is None:
            raise InputError("These images have no labels. Use data=table or data=folder.")
        if self.then:
            self.then.rehearse(splits)

    def learn(self, splits: Splits) -> Learning:
        train, began = splits.images["train"], time.perf_counter()
        assert train.labels is not None
        features, network = self._features(splits, "train"), cast(Network, self.model.network)
        self._left_out = fit_head(self.head, features, train.labels, train.groups, self.penalty, network)
        kind = "ridge regression on the grade" if isinstance(self.head.link, CutPoints) else "ridge regression"
        note = (
            f"The head is {kind}, on {self.store.size:,} features of the frozen backbone. Its penalty of "
            f"{self._left_out.penalty:.3g} and its probabilities were fitted on patients left out one at a time."
        )
        run = {"run/steps": 0, "run/best_step": None, "run/training_seconds": time.perf_counter() - began}
        rows = self._left_out.rows
        record = _record(self.model, train.subset(rows), self._left_out.logits, None, splits.blank["train"][rows])
        run |= {f"val/{key}": value for key, value in self.model.task.validation_metrics(record).items()}
        learning = self.then.learn(splits) if self.then else Learning(run, Findings("Training"))
        learning.metrics["run/penalty"] = self._left_out.penalty
        learning.notes.insert(0, note)
        return learning

    def refer_to_training(self, model: Model, check: FeatureDistance, splits: Splits) -> None:
        if not self.from_features or self._left_out is None:
            super().refer_to_training(model, check, splits)
            return
        rows = self._left_out.rows
        features = self._standardised(self._features(splits, "train")[rows])
        groups, exposure = splits.images["train"].groups[rows], splits.exposure["train"][rows]
        if check.leaves_out:
            self._distances = check.refer_to_all_but_each(features, groups, exposure)
        else:
            check.refer_to(features, groups).refer_to_exposure(exposure)

    def record(self, model: Any, splits: Splits, name: str) -> Any:
        """A split that is empty has the training patients in its place, each as if left out."""
        if not self.from_features or self._left_out is None:
            return super().record(model, splits, name)
        if not len(splits.images[name]):
            rows = self._left_out.rows
            images, blank = splits.images["train"].subset(rows), splits.blank["train"][rows]
            return _record(model, images, self._left_out.logits, self._distances, blank)
        features = self._features(splits, name)
        with torch.no_grad():
            logits = model.network.units(self.head(features.to(self.head.centre)))
        check, exposure = model.familiarity, torch.from_numpy(splits.exposure[name])
        distances = check and check.distance(self._standardised(features), exposure).numpy()
        return _record(model, splits.images[name], logits, distances, splits.blank[name])

    def _features(self, splits: Splits, name: str) -> Tensor:
        return self.store.of(splits.images[name], splits.fingerprints[name])

    def _standardised(self, features: Tensor) -> Tensor:
        """What `uq.nn.features` gives for these images. It takes the place of `features`, which may be a gigabyte."""
        return features.sub_(self.head.centre.cpu()).div_(self.head.scale.cpu())


def _record(model: Model, images: ImageSet, logits: Tensor, distances: np.ndarray | None, blank: np.ndarray) -> Any:
    values = {
        name: value.cpu().numpy() for name, value in model.measure_draws(model.task.link(logits)[:, None]).items()
    }
    if distances is not None:
        values["distance"] = distances
    return model.record(values, images).updated(blank=blank)
