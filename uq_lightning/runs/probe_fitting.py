"""Fitting a probe's head in a run. It lies apart from `probing`, so that `uq-eval` does not import Lightning."""

import time
from typing import cast

import torch
from torch import Tensor

from uq_lightning.core.runtime import device_of, evaluating
from uq_lightning.data.gathering import collect
from uq_lightning.data.image_set import Batch, ImageSet
from uq_lightning.evaluations.section import ReportSection
from uq_lightning.models.feature_store import FeatureStore
from uq_lightning.models.head_fitting import FitsProbe, LeftOut, fit_head
from uq_lightning.models.model import Model
from uq_lightning.models.results import validation_metrics
from uq_lightning.nn.architectures import Network
from uq_lightning.nn.heads import CutPoints
from uq_lightning.nn.patch_probe import PatchProbe
from uq_lightning.runs.probing import head_of_probe, record_of
from uq_lightning.runs.splits import Surveyed
from uq_lightning.training.train import TrainingSummary, run_metrics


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
