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
from uq_lightning.core.runtime import device_of, evaluating
from uq_lightning.core.settings import Positive, checked
from uq_lightning.data.gathering import collect
from uq_lightning.data.image_set import Batch, ImageSet
from uq_lightning.evaluations.section import ReportSection
from uq_lightning.models.feature_store import FeatureStore
from uq_lightning.models.head_fitting import FitsProbe, LeftOut, fit_head
from uq_lightning.models.model import Model
from uq_lightning.models.results import validation_metrics
from uq_lightning.nn.architectures import Network
from uq_lightning.nn.backbone import Probe
from uq_lightning.nn.heads import CutPoints
from uq_lightning.nn.patch_probe import PatchProbe
from uq_lightning.posthoc.familiarity import FeatureDistance
from uq_lightning.predictors.base import OnePass
from uq_lightning.runs.splits import Surveyed
from uq_lightning.training.train import TrainingSummary, run_metrics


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


def fit_probe(
    model: Model, penalty: float | None, store: FeatureStore, train: Surveyed
) -> tuple[TrainingSummary, LeftOut]:
    """Fit the head in place. Also returns its prediction of each training patient, had it been fitted without them."""
    images, head, began = train.images, head_of_probe(model), time.perf_counter()
    assert images.labels is not None
    features, network = store.of(images, train.fingerprints), cast(Network, model.network)
    left_out = fit_head(
        cast(FitsProbe, model.task), head, features, images.labels, images.groups, penalty, network.units
    )
    kind = "ridge regression on the grade" if isinstance(head.link, CutPoints) else "ridge regression"
    note = (
        f"The head is {kind}, on {store.size:,} features of the frozen backbone. Its penalty of "
        f"{left_out.penalty:.3g} and its probabilities were fitted on patients left out one at a time."
    )
    metrics = run_metrics(seconds=time.perf_counter() - began)
    validation = validation_metrics(record_of(model, train.subset(left_out.rows), left_out.logits, {}))
    metrics |= {f"val/{key}": value for key, value in validation.items()}
    return TrainingSummary(metrics, ReportSection("Training"), [note]), left_out


def prepare_patch_head(model: Model, train: ImageSet, *, is_new: bool) -> None:
    """Fill an attached cache with the training images' patches, and standardise a new head by a sample of them."""
    probe, device = cast(PatchProbe, model.network), device_of(model)

    def moments(batch: Batch) -> dict[str, Tensor]:
        with evaluating(probe):
            patches = probe.patches(batch.images)
        return {"mean": patches.mean((2, 3)), "square": patches.square().mean((2, 3))}

    found = collect(moments, train if probe.cached else train.sample(256), device, "Computing features", shared=True)
    if is_new:
        probe.body.head.standardise_by(*(torch.from_numpy(found[name]).mean(0) for name in ("mean", "square")))


def set_reference_from_features(
    model: Model, check: FeatureDistance, store: FeatureStore, train: Surveyed, rows: np.ndarray
) -> dict[str, np.ndarray]:
    """Show an out-of-distribution check these training images. Returns its columns for them, as if left out."""
    features = standardised(model, store.of(train.images, train.fingerprints)[rows])
    return check.fit_training_images(features, train.images.subset(rows), train.exposure[rows])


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
