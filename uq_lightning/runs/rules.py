"""Giving a trained model its post-hoc steps."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from uq_lightning.core.record import Record
from uq_lightning.models.model import Model
from uq_lightning.models.seen import are_seen
from uq_lightning.posthoc.step import Step
from uq_lightning.runs.learners import Learner
from uq_lightning.runs.splits import Splits

log = logging.getLogger(__name__)

HELD_OUT = ("val", "calibration")


def fit_rules(model: Model, steps: Sequence[Step], splits: Splits, learner: Learner) -> dict[str, Record]:
    """Fit each step on its split. Gives the held-out splits' records, as the steps leave them."""
    if steps:
        log.info("Fitting calibration and decision rules on held-out images.")
    model.posthoc = model.task.adapted(steps)
    if model.familiarity:
        learner.refer_to_training(model, model.familiarity, splits)
    raw = {name: learner.record(model, splits, name) for name in HELD_OUT}
    model.fit_steps(raw, splits.images)
    return {name: replace(model.apply_steps(record), warnings=()) for name, record in raw.items()}


def leak_warnings(model: Model, splits: Splits) -> list[str]:
    """For `keep_seen=true`."""
    calibration = splits.fingerprints["calibration"]
    shared = are_seen(calibration, model.provenance.trained, splits.blank["calibration"]).sum()
    if not (shared and model.posthoc):
        return []
    return [
        f"{shared:,} of the {len(calibration):,} calibration images are identical to ones that trained or selected "
        "this model, so a referral rate, error bound or set coverage may not hold."
    ]
