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
from uq_lightning.evaluations.findings import Findings
from uq_lightning.models.feature_store import FeatureStore
from uq_lightning.models.head_fitting import LeftOut, fit_head
from uq_lightning.models.model import Model
from uq_lightning.nn.architectures import Network
from uq_lightning.nn.backbone import Probe
from uq_lightning.nn.heads import CutPoints
from uq_lightning.posthoc.familiarity import FeatureDistance
from uq_lightning.runs.splits import Surveyed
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
    model: Model, penalty: float | None, store: FeatureStore, train: Surveyed
) -> tuple[TrainingSummary, LeftOut]:
    """Fit the head in place. Also returns its prediction of each training patient, had it been fitted without them."""
    images, head, began = train.images, _head(model), time.perf_counter()
    assert images.labels is not None
    features, network = store.of(images, train.fingerprints), cast(Network, model.network)
    left_out = fit_head(head, features, images.labels, images.groups, penalty, network)
    kind = "ridge regression on the grade" if isinstance(head.link, CutPoints) else "ridge regression"
    note = (
        f"The head is {kind}, on {store.size:,} features of the frozen backbone. Its penalty of "
        f"{left_out.penalty:.3g} and its probabilities were fitted on patients left out one at a time."
    )
    metrics = run_metrics(seconds=time.perf_counter() - began)
    validation = model.task.validation_metrics(record_of(model, train.subset(left_out.rows), left_out.logits, None))
    metrics |= {f"val/{key}": value for key, value in validation.items()}
    return TrainingSummary(metrics, Findings("Training"), [note]), left_out


def set_reference_from_features(
    model: Model, check: FeatureDistance, store: FeatureStore, train: Surveyed, rows: np.ndarray
) -> np.ndarray | None:
    """Show an out-of-distribution check these training images. Returns their leave-one-out distances, if it has any."""
    features = _standardised(model, store.of(train.images, train.fingerprints)[rows])
    groups, exposure = train.images.groups[rows], train.exposure[rows]
    if check.leaves_out:
        return check.refer_to_all_but_each(features, groups, exposure)
    check.refer_to(features, groups).refer_to_exposure(exposure)
    return None


def record_from_features(model: Model, store: FeatureStore, split: Surveyed) -> Record:
    """What `predict_raw` gives for a split, without running the backbone."""
    features, head = store.of(split.images, split.fingerprints), _head(model)
    with torch.no_grad():
        logits = cast(Network, model.network).units(head(features.to(head.centre)))
    check, exposure = model.familiarity, torch.from_numpy(split.exposure)
    distances = check.distance(_standardised(model, features), exposure).numpy() if check else None
    return record_of(model, split, logits, distances)


def record_of(model: Model, split: Surveyed, logits: Tensor, distances: np.ndarray | None) -> Record:
    measured = model.measure_draws(model.task.link(logits)[:, None])
    values = {name: value.cpu().numpy() for name, value in measured.items()}
    if distances is not None:
        values["distance"] = distances
    return model.record(values, split.images).updated(blank=split.blank)


def _head(model: Model) -> Any:
    return cast(Probe, model.network.body).head


def _standardised(model: Model, features: Tensor) -> Tensor:
    """What `uq.nn.features` gives for these images. It takes the place of `features`, which may be a gigabyte."""
    return features.sub_(_head(model).centre.cpu()).div_(_head(model).scale.cpu())
