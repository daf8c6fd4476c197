"""What a run fits once the weights are fixed: the predictor's statistics and the post-hoc steps."""

import logging
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from uq_lightning.core.record import Record
from uq_lightning.core.runtime import device_of
from uq_lightning.data.blank import exposure
from uq_lightning.data.gathering import collect
from uq_lightning.data.image_set import ImageSet
from uq_lightning.models.head_fitting import LeftOut
from uq_lightning.models.model import Model
from uq_lightning.models.provenance import are_seen
from uq_lightning.nn.features import features
from uq_lightning.posthoc.familiarity import MOST_REFERENCE_IMAGES, FeatureDistance
from uq_lightning.posthoc.step import steps_for
from uq_lightning.runs.prepared import PreparedRun
from uq_lightning.runs.probing import raw_record, record_of, set_reference_from_features
from uq_lightning.runs.splits import Splits

log = logging.getLogger(__name__)


def prepare_predictor(run: PreparedRun, model: Model) -> list[str]:
    """Give the predictor its statistics of the training images. Returns a note if those are not the training split."""
    train, val = run.splits.images["train"], run.splits.images["val"]
    is_own = (
        run.inputs.has_checkpoint_splits and np.isin(run.splits["train"].fingerprints, model.provenance.trained).all()
    )
    # A refit's training split may be a sliver of other data.
    if not (run.is_refit and model.needs_training_images) or (is_own and 20 * len(train) > len(val)):
        model.prepare(train)
        return []
    images, which = run.inputs.checkpoint_training_images(), "that the weights learnt from"
    if images is None:
        everything = run.inputs.surveyed.images
        images = everything.subset(np.isin(everything.groups, np.r_[train.groups, val.groups]))
        which = "of the training and validation splits, which stand in for those that the weights learnt from"
    model.prepare(images)
    return [f"The predictor's statistics are of the {len(images):,} images {which}."]


def fit_posthoc(run: PreparedRun, model: Model, left_out: LeftOut | None) -> dict[str, Record]:
    """Fit each post-hoc step on its split. Returns the held-out splits' records, as the steps leave them."""
    if run.steps:
        log.info("Fitting calibration and decision rules on held-out images.")
    splits, store, familiar = run.splits, run.cached_features, {}
    model.posthoc = steps_for(model.task, run.steps)
    if check := model.familiarity:
        if store and left_out:
            familiar = set_reference_from_features(model, check, store, splits["train"], left_out.rows)
        else:
            train = splits.images["train"]
            # In a refit on another site's images, nearly all are in the validation split.
            fit_familiarity_reference(
                model, check, train.beside(splits.images["val"]) if run.is_refit else train, shared=True
            )
    held_out = {name: split.images for name, split in run.held_out.items()}
    model.fit_summary_steps(held_out, shared=True)
    raw = {}
    for name, split in run.held_out.items():
        if store and left_out and not len(split.images):
            # The training patients take its place, each as if left out.
            raw[name] = record_of(model, splits["train"].subset(left_out.rows), left_out.logits, familiar)
        else:
            raw[name] = raw_record(model, split, store)
    model.fit_steps(raw, held_out, shared=True)
    return {name: replace(model.apply_steps(record), warnings=()) for name, record in raw.items()}


def fit_familiarity_reference(model: Model, check: FeatureDistance, images: ImageSet, *, shared: bool = False) -> None:
    """Fit an out-of-distribution check's reference on the images that are to count as in distribution."""
    images = images.sample(MOST_REFERENCE_IMAGES)
    found, exposures = features_and_exposure(model, images, shared=shared)
    check.fit_training_images(found, images, exposures)


def features_and_exposure(model: Model, images: ImageSet, *, shared: bool = False) -> tuple[Tensor, np.ndarray]:
    """Each image's features, and its measures of light and colour, for an out-of-distribution check."""
    network = model.first_network
    values = collect(
        lambda batch: {"features": features(network, batch.images), "exposure": exposure(batch.images)},
        images,
        device_of(model),
        "Taking features",
        shared=shared,
    )
    return torch.from_numpy(values["features"]), values["exposure"]


def leak_warnings(model: Model, splits: Splits) -> list[str]:
    """A warning if calibration images trained the model, which only `keep_seen=true` allows."""
    calibration = splits["calibration"].fingerprints
    shared = are_seen(calibration, model.provenance.trained, splits["calibration"].blank).sum()
    if not (shared and model.posthoc):
        return []
    return [
        f"{shared:,} of the {len(calibration):,} calibration images are identical to ones that trained or selected "
        "this model, so a referral rate, error bound or set coverage may not hold."
    ]
