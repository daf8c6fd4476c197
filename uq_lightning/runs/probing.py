"""`model=probe`: a head on a frozen backbone's features."""

import time
from collections.abc import Callable
from typing import Annotated, Any, cast

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from uq_lightning.core.errors import InputError
from uq_lightning.core.record import Record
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
from uq_lightning.runs.splits import Splits
from uq_lightning.training.train import TrainingSummary, run_metrics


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


def fit_probe(
    model: Model, penalty: float | None, store: FeatureStore, splits: Splits
) -> tuple[TrainingSummary, LeftOut]:
    """Fit the head in place. Also returns its prediction of each training patient, had it been fitted without them."""
    train, head, began = splits.images["train"], _head(model), time.perf_counter()
    assert train.labels is not None
    features, network = _features(store, splits, "train"), cast(Network, model.network)
    left_out = fit_head(head, features, train.labels, train.groups, penalty, network)
    kind = "ridge regression on the grade" if isinstance(head.link, CutPoints) else "ridge regression"
    note = (
        f"The head is {kind}, on {store.size:,} features of the frozen backbone. Its penalty of "
        f"{left_out.penalty:.3g} and its probabilities were fitted on patients left out one at a time."
    )
    metrics = run_metrics(seconds=time.perf_counter() - began)
    validation = model.task.validation_metrics(left_out_record(model, splits, left_out, None))
    metrics |= {f"val/{key}": value for key, value in validation.items()}
    return TrainingSummary(metrics, Findings("Training"), [note]), left_out


def set_reference_from_features(
    model: Model, check: FeatureDistance, store: FeatureStore, splits: Splits, left_out: LeftOut
) -> np.ndarray | None:
    """Show an out-of-distribution check the training images. Returns their leave-one-out distances, if it has those."""
    features = _standardised(model, _features(store, splits, "train")[left_out.rows])
    groups, exposure = splits.images["train"].groups[left_out.rows], splits.exposure["train"][left_out.rows]
    if check.leaves_out:
        return check.refer_to_all_but_each(features, groups, exposure)
    check.refer_to(features, groups).refer_to_exposure(exposure)
    return None


def left_out_record(model: Model, splits: Splits, left_out: LeftOut, distances: np.ndarray | None) -> Record:
    """The training patients, each as if left out. They take the place of a held-out split that is empty."""
    images, blank = splits.images["train"].subset(left_out.rows), splits.blank["train"][left_out.rows]
    return _record(model, images, left_out.logits, distances, blank)


def record_from_features(model: Model, store: FeatureStore, splits: Splits, name: str) -> Record:
    """What `predict_raw` gives for a split, without running the backbone."""
    features, head = _features(store, splits, name), _head(model)
    with torch.no_grad():
        logits = cast(Network, model.network).units(head(features.to(head.centre)))
    check, exposure = model.familiarity, torch.from_numpy(splits.exposure[name])
    distances = check.distance(_standardised(model, features), exposure).numpy() if check else None
    return _record(model, splits.images[name], logits, distances, splits.blank[name])


def _head(model: Model) -> Any:
    return cast(Probe, model.network.body).head


def _features(store: FeatureStore, splits: Splits, name: str) -> Tensor:
    return store.of(splits.images[name], splits.fingerprints[name])


def _standardised(model: Model, features: Tensor) -> Tensor:
    """What `uq.nn.features` gives for these images. It takes the place of `features`, which may be a gigabyte."""
    head = _head(model)
    return features.sub_(head.centre.cpu()).div_(head.scale.cpu())


def _record(model: Model, images: ImageSet, logits: Tensor, distances: np.ndarray | None, blank: np.ndarray) -> Record:
    values = {
        name: value.cpu().numpy() for name, value in model.measure_draws(model.task.link(logits)[:, None]).items()
    }
    if distances is not None:
        values["distance"] = distances
    return model.record(values, images).updated(blank=blank)
