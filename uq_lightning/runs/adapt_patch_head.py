"""Training a probe's head for masks further, on another site's patients."""

import copy
from typing import cast

import numpy as np
import torch

from uq_lightning.core.record import Record
from uq_lightning.core.runtime import device_of, progress, seeded
from uq_lightning.data.image_set import ImageSet
from uq_lightning.data.splits import cross_fitting_folds
from uq_lightning.models.inference import Deployment
from uq_lightning.models.model import Model
from uq_lightning.nn.backbone import Probe
from uq_lightning.nn.patch_probe import PatchProbe
from uq_lightning.posthoc.applying import fit_step

_FOLDS, _STEPS, _BATCH, _RATE = 5, 100, 8, 2e-3


def with_adapted_head(model: Model, images: ImageSet, raw: Record, blank: np.ndarray) -> tuple[Model, Record] | None:
    """A copy of the model with its head finetuned on these images, and their cross-fitted raw record.

    Its temperature is fitted on those predictions too. None if their Dice is no better than in the model's own `raw`.
    """
    tenths = cross_fitting_folds(images.groups, images.labels)
    folds = [np.any(tenths[first::_FOLDS], 0) for first in range(_FOLDS)]
    steps, others = copy.deepcopy(model.posthoc), [_trained(model, images.subset(~fold & ~blank)) for fold in folds]
    for other in others:
        other.posthoc = steps

    def left_out() -> Record:
        parts = [other.predict_raw(images.subset(fold)) for other, fold in zip(others, folds, strict=True)]
        return Record.of_folds(parts, folds)

    for step in steps:
        if step.changes_summary:
            step.forget()
            fit_step(step, left_out().select(~blank))
    if (record := left_out()).dice.mean() <= raw.dice.mean():
        return None
    adapted = _trained(model, images.subset(~blank))
    adapted.posthoc = steps
    return adapted, record


def copy_sharing_trunk(model: Model) -> Model:
    """A copy of a probe's model whose head can be changed. The frozen backbone is not copied."""
    trunk = cast(Probe, model.network.body).trunk
    other = copy.deepcopy(model, {id(trunk): trunk, id(model.deployment): model.deployment})
    other.deployment = Deployment(other.network)
    return other


def _trained(model: Model, images: ImageSet) -> Model:
    """A copy of the model with its head finetuned. It shares the trunk, and standardises patches as before."""
    model, device = copy_sharing_trunk(model), device_of(model)
    probe = cast(PatchProbe, model.network)
    head = probe.body.head.requires_grad_().train()
    optimizer = torch.optim.AdamW(head.parameters(), _RATE)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _RATE, _STEPS, pct_start=0.1)
    with seeded(device, 0), progress("Adapting the head", _STEPS, unit="step") as bar:
        for positions in np.random.default_rng(0).integers(len(images), size=(_STEPS, _BATCH)):
            batch = images[positions].to(device)
            with torch.no_grad():
                patches = probe.patches(batch.images)
            model.task.loss(head(patches), batch.labels).backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            bar.update()
    head.eval()
    return model
