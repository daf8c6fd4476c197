"""Every check before training, so that nothing fails once training has been paid for."""

from collections.abc import Mapping
from typing import Protocol, runtime_checkable

from torch import nn

from uq_lightning.callbacks.evaluate import Evaluate
from uq_lightning.core.errors import InputError, listing
from uq_lightning.data.image_set import ImageSet
from uq_lightning.evaluations.subgroups import groups_of
from uq_lightning.models.suitability import require_suitable
from uq_lightning.nn.snapshots import snapshots_in
from uq_lightning.posthoc.step import steps_for
from uq_lightning.runs.prepared import PreparedRun
from uq_lightning.runs.probing import ProbeSettings
from uq_lightning.storage.saving import require_storable
from uq_lightning.training.module import TrainingModule


@runtime_checkable
class PreparesTraining(Protocol):
    """A task that refuses labels which cannot be learnt from, or gives the network what it needs of them."""

    def prepare(self, network: nn.Module, splits: Mapping[str, ImageSet]) -> None: ...


def dry_run(run: PreparedRun) -> None:
    """Raise an InputError for whatever would stop this run later."""
    config, model = run.config, run.with_predictor()
    evaluations = config.chosen_evaluations.values()

    # The settings come first, because they are checked before any image is read.
    model.require_inference(config.inference)
    require_suitable(model, (*steps_for(model.task, run.chosen_steps), *evaluations))
    require_storable(model, run.chosen_steps, config.storable_source)
    _check_training_settings(run)
    trainer = run.trainer if run.module else None  # making it checks its arguments

    # The data.
    splits, everything = run.splits, run.inputs.surveyed.images
    if splits.images["train"].labels is None:
        _check_without_labels(run)
    if isinstance(model.task, PreparesTraining):
        model.task.prepare(model.network, splits.images)
    for name in [config.by] if isinstance(config.by, str) else config.by:
        if not (name == "fold" and config.split.folds):
            groups_of(everything.columns, name)

    # Training, and then what follows it, on a few images.
    if run.module and trainer:
        _try_training(run, run.module, trainer.max_steps)
    model = run.with_predictor()
    require_suitable(model, (*steps_for(model.task, run.steps), *(evaluations if config.trains else ())), everything)
    if config.trains:
        model.to(config.device).dry_run(splits.images["train"], config.inference, run.steps)


def _check_training_settings(run: PreparedRun) -> None:
    config, method = run.config, run.method
    if run.is_refit and config.trains:
        raise InputError("model=refit leaves the weights as they are, so trainer.max_steps must be 0.")
    if isinstance(method, ProbeSettings) and not method.has_closed_form:
        if not config.trains:
            raise InputError("A head for masks is trained by gradient. Set trainer.max_steps, or use model=refit.")
    elif isinstance(method, ProbeSettings) and not (bool(method.blocks) == config.trains == bool(run.module)):
        raise InputError("To train a probe's last blocks, set both model.blocks and trainer.max_steps; else neither.")
    if run.module and config.monitor.metric and snapshots_in(run.module.network):
        raise InputError(
            "SWAG's snapshots span the end of training, so no earlier step may be selected: monitor.metric=null."
        )


def _check_without_labels(run: PreparedRun) -> None:
    if lost := [group for group, steps in run.config.inherited_steps.items() if any(s.needs_labels for s in steps)]:
        raise InputError(
            f"The images have no labels, so the checkpoint's {listing(lost)} cannot be fitted again. Name "
            f"labelled ones, or go without: {' '.join(f'{group}=none' for group in lost)}."
        )
    if isinstance(run.method, ProbeSettings):
        raise InputError("These images have no labels. Use data=table or data=folder.")


def _try_training(run: PreparedRun, module: TrainingModule, steps: int) -> None:
    """Validate on two images, and show the module its first batch."""
    device, callbacks, data = run.config.device, run.config.chosen_callbacks, run.data_module()
    images = data.val.sample(2)
    try:
        keys = module.to(device).dry_run(images)
    except (AssertionError, RuntimeError) as error:
        shape = " × ".join(map(str, images.shape))
        raise InputError(f"The network fails on {shape} input; check preprocessing.size. ({error})") from error
    module.check(data.first_batch(device), steps)
    for callback in callbacks:
        if isinstance(callback, Evaluate):
            keys |= callback.dry_run(module.model, images)
    if all(isinstance(callback, Evaluate) for callback in callbacks):  # any other may log the monitored metric
        run.config.monitor.require_among(keys)
