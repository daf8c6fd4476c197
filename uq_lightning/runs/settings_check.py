"""The part of the dry run that needs no data, no new network and no device."""

import torch

from uq_lightning.models.suitability import require_columns
from uq_lightning.posthoc.step import steps_for
from uq_lightning.runs.config import RunConfig
from uq_lightning.runs.initial_model import pretrained_classes, trains_a_flow
from uq_lightning.tasks.known import known_tasks
from uq_lightning.training.module import require_valid_optimizer


def check_settings(config: RunConfig, *, has_teacher: bool) -> None:
    """`has_teacher` says that the job will train the classifier that it starts from."""
    if not (has_teacher or config.checkpoint or config.model.keywords.get("weights")):
        pretrained_classes(config)  # refuses a method that needs a trained model, and has none
    if optimizer := config.model.keywords.get("optimizer"):
        require_valid_optimizer(optimizer, [torch.nn.Parameter(torch.zeros(2, 2))])
    if not trains_a_flow(config):
        # Any other column may come of the data's classes, or of a user's predictor.
        known = {name for each in known_tasks() for name in (*getattr(each, "columns", ()), *each.derived)}
        task = config.resolved_task
        parts = (*steps_for(task, config.steps), *config.chosen_evaluations.values())
        require_columns(task, parts, {name for part in parts for name in getattr(part, "reads", ())} - known)
