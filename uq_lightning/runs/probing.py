"""`model=probe`: a head on a frozen backbone's features."""

from collections.abc import Callable
from typing import Annotated, Any, cast

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from uq_lightning.core.errors import InputError
from uq_lightning.core.record import Record
from uq_lightning.core.settings import Positive, checked
from uq_lightning.core.staging import Staging
from uq_lightning.models.feature_store import FeatureStore
from uq_lightning.models.head_fitting import FitsProbe
from uq_lightning.models.model import Model
from uq_lightning.nn.architectures import Network
from uq_lightning.nn.backbone import Probe
from uq_lightning.nn.patch_probe import PatchProbe
from uq_lightning.posthoc.familiarity import FeatureDistance
from uq_lightning.predictors.base import OnePass
from uq_lightning.runs.splits import Surveyed


class ProbeSettings:
    """`model=probe`.

    Args:
        penalty: Of the ridge regression, for each feature. By default the best for patients who are left out.
        blocks: After the head is fitted, train it and this many of the backbone's last blocks.
        finetuning: Makes the Lightning module that does that, and that trains a head for masks.
    """

    @checked
    def __init__(
        self,
        model: Model,
        penalty: Positive | None = None,
        blocks: Annotated[int, Field(ge=0)] = 0,
        finetuning: Callable[..., Any] | None = None,
    ) -> None:
        body = getattr(model.network, "body", None)
        if not isinstance(body, Probe):
            raise InputError("model=probe needs network=backbone, or the checkpoint of a probe.")
        self.has_closed_form = not isinstance(model.network, PatchProbe)
        if self.has_closed_form and not isinstance(model.task, FitsProbe):
            raise InputError(
                f"model=probe has no closed form for {model.task.title}. Leave it out, to train a whole network."
            )
        if penalty and not self.has_closed_form:
            raise InputError("A head for masks is trained by gradient, so model.penalty would do nothing.")
        self.model, self.body, self.penalty, self.blocks, self.finetuning = model, body, penalty, blocks, finetuning


def set_reference_from_features(
    model: Model, check: FeatureDistance, store: FeatureStore, train: Surveyed, rows: np.ndarray
) -> dict[str, np.ndarray]:
    """Show an out-of-distribution check these training images. Returns its columns for them, as if left out."""
    own = train.subset(rows)
    features = standardised(model, store.of(own.images, own.fingerprints))
    return check.fit_training_images(features, own.images, own.exposure)


def raw_record(model: Model, surveyed: Surveyed, store: FeatureStore | None, files: Staging | None = None) -> Record:
    """A split's record before any post-hoc step: from a probe's stored features, or else from the network."""
    if store is None:
        return model.predict_raw(surveyed.images, shared=True, files=files)
    return record_from_features(model, store.of(surveyed.images, surveyed.fingerprints), surveyed)


def record_from_features(model: Model, features: Tensor, split: Surveyed) -> Record:
    """What `predict_raw` gives for a split, from its trunk's features, which are overwritten."""
    head = head_of_probe(model)
    with torch.no_grad():
        logits = cast(Network, model.network).units(head(features.to(head.centre)))
    check, exposure = model.familiarity, torch.from_numpy(split.exposure)
    measured = check.measure(standardised(model, features), exposure) if check else {}
    return record_of(model, split, logits, {name: each.numpy() for name, each in measured.items()})


def record_of(model: Model, split: Surveyed, logits: Tensor, familiar: dict[str, np.ndarray]) -> Record:
    measured = model.measure_draws(model.task.link(logits)[:, None])
    values = {name: value.cpu().numpy() for name, value in measured.items()}
    return model.record(values | familiar, split.images).updated(blank=split.blank)


def is_plain_probe(model: Model) -> bool:
    """Whether a trunk's features give its predictions, without the network being run again."""
    is_pooled = isinstance(getattr(model.network, "body", None), Probe) and not isinstance(model.network, PatchProbe)
    return is_pooled and type(model.predictor) is OnePass


def head_of_probe(model: Model) -> Any:
    return cast(Probe, model.network.body).head


def standardised(model: Model, features: Tensor) -> Tensor:
    """What `uq.nn.features` gives for these images. It takes the place of `features`, which may be a gigabyte."""
    return features.sub_(head_of_probe(model).centre.cpu()).div_(head_of_probe(model).scale.cpu())
