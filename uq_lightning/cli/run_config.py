"""From a job's plain config to its `RunConfig`. Past this point, it does not matter who wrote a setting."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from uq_lightning.cli.command import build
from uq_lightning.cli.from_checkpoint import from_checkpoint
from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.record import HasScores
from uq_lightning.data.augmentation import MovesWithImage
from uq_lightning.data.task_labels import HasClasses
from uq_lightning.models.inference import Inference
from uq_lightning.nn.architectures import SmallConvNet, Timm
from uq_lightning.predictors import MonteCarloBatchNorm, OnePass
from uq_lightning.report.earlier import flat
from uq_lightning.runs.config import RunConfig
from uq_lightning.runs.probing import ProbeSettings
from uq_lightning.smoothing.heat import HeatLoss

_OF_TRAINING = (
    *("optimizer", "schedule", "sampler", "callbacks.", "model.finetuning", "monitor.metric"),
    *("trainer.gradient_clip", "trainer.accumulate_grad_batches", "trainer.max_time", "trainer.limit_val_batches"),
)
_UNSET: Any = {"checkpoint_model": None, "keeps_splits": False, "inherited_steps": {}, "optional_step": None}


def run_config(config: dict[str, Any], given: Sequence[str], shared: tuple[str, ...]) -> RunConfig:
    """`given` are the keys and groups that the user has written, and `shared` is as for `build`."""
    run = build(RunConfig, config | _UNSET, shared)
    if not any(key.startswith("familiarity") for key in given):
        run = replace(run, optional_step=run.familiarity)
    if run.checkpoint:
        run = from_checkpoint(run, given)
    predictor: Any = run.predictor
    is_batch_norm = getattr(predictor, "func", None) is MonteCarloBatchNorm
    if is_batch_norm and not (run.trains or {"batch_size", "predictor.batch_size"} & set(given)):
        if not (size := run.checkpoint_model and run.checkpoint_model.provenance.batch_size):
            raise InputError("This model does not know the batch size of its training. Set predictor.batch_size to it.")
        run = replace(run, predictor=partial(predictor, batch_size=size))
    values = flat(config)  # to turn a thing off is never refused
    written = [key for key in given if values.get(key, True) is not None and values.get(key) is not False]
    for prefixes, reason in _unread(run):
        if idle := [key for key in written if key.startswith(prefixes)]:
            raise InputError(f"{listing(idle)} would do nothing. {reason}")
    return run


def _unread(run: RunConfig) -> Iterator[tuple[str | tuple[str, ...], str]]:
    """The beginnings of the keys that this kind of run does not read, and why."""
    task, is_probe = run.resolved_task, run.model.func is ProbeSettings
    has_masks = isinstance(task, MovesWithImage)
    if run.split.folds:
        yield "split.test", "With split.folds, each fold is the test split in turn."
        is_plain = getattr(run.predictor, "func", None) is OnePass and run.inference == Inference() and not run.trains
        if is_probe and is_plain and all(getattr(s, "leaves_out", not s.fitted_corruptions) for s in run.steps):
            yield ("split.val", "split.calibration"), "A probe's folds hold no patients out for its rules."
    if run.checkpoint and not run.data:
        yield "split", "The checkpoint's images keep the splits that they had. To divide afresh, name them with data=."
    if not (run.trains or run.is_module):
        yield _OF_TRAINING, "Nothing is trained by gradient here."
        if str(run.trainer.precision) not in ("32", "32-true"):
            yield "trainer.precision", "Nothing is trained by gradient here. Predictions take inference.precision."
    has_cached_patches = is_probe and has_masks and not run.model.keywords.get("blocks")
    if (has_cached_patches or not run.trains) and "augment" not in getattr(run.predictor, "keywords", ()):
        yield "augmentation", "No layer learns from images here. Add predictor=augmentation, or a probe's model.blocks."
    if is_probe and isinstance(run.network, Timm):
        yield "network.batch_renorm", "A probe's backbone is frozen."
    if has_masks and isinstance(run.network, SmallConvNet) and not run.checkpoint:
        yield "network.hidden", "A network for masks has no hidden layer."
    if run.checkpoint and "weights" in run.model.keywords:
        yield "model.weights", "It takes the place of checkpoint=. Give one of them."
    if isinstance(loss := run.model.keywords.get("loss"), HeatLoss) and not loss.factor:
        yield ("model.loss.projections", "model.loss.delta"), "They measure the penalty, and model.loss.factor is 0."
    if has_masks:
        yield "predictor.pooling", "A mask's draws always pool by their mean."
    if not isinstance(task, HasScores):
        yield "predictor.uncertainty", "There is one uncertainty for this task."
    if not isinstance(task, HasClasses):
        yield ("classes", "model.weights", "network.ordinal"), "That is for a classifier, so see task.names."
