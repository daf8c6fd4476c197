"""With `checkpoint=`, what the user has not written is the checkpoint's."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.settings import describe, rebuild
from uq_lightning.io.tables.names import class_key
from uq_lightning.models.model import Model
from uq_lightning.models.refit import Refit
from uq_lightning.nn.lipschitz import LipschitzArchitecture
from uq_lightning.nn.stochastic import Randomised
from uq_lightning.posthoc.step import Step
from uq_lightning.runs.config import RunConfig
from uq_lightning.runs.inherited_steps import GROUPS, group_of, inherited_steps
from uq_lightning.runs.initial_model import trains_a_flow
from uq_lightning.storage.ensembles import ensemble
from uq_lightning.storage.loading import load_for_command


def from_checkpoint(run: RunConfig, given: Sequence[str]) -> RunConfig:
    """The run with its checkpoint open. `given` are the keys and groups that the user has written."""
    files = run.checkpoint_files
    model = load_for_command(files[0]) if len(files) == 1 else ensemble(files)
    if model.has_draws == trains_a_flow(run):
        raise InputError(
            f"{files[0]} holds {model.task.title}, and a {'flow' if model.has_draws else 'classifier'} is needed here."
            " In a sweep of several kinds, leave out checkpoint=: a smoothing job trains its own teacher."
        )
    if run.task and type(run.task) is not type(model.task):
        raise InputError(f"The checkpoint holds {model.task.title}, so it cannot become {run.task.title}.")
    _require_same("task", run.task, model.task, [key for key in given if key == "task.names"])
    _require_same("preprocessing", run.preprocessing, model.preprocessing, given)
    if not run.model.keywords.get("student"):
        own = model.architectures[0]
        _require_same("network", run.network, own.base if isinstance(own, Randomised) else own, given)
    method, pixels = run.model, getattr(model.task, "pixels", None)
    if pixels and "likelihood" in method.keywords and "model.likelihood.alpha" not in given:
        method = partial(method, likelihood=replace(method.keywords["likelihood"], alpha=pixels.alpha))
    predictor: Any = run.predictor
    is_chosen = run.trains or any(key.startswith(("augmentation", "predictor.augment")) for key in given)
    if not is_chosen and "augment" in getattr(predictor, "keywords", ()):
        predictor = partial(predictor, augment=getattr(model.predictor, "augment", predictor.keywords["augment"]))
    return replace(
        _with_steps(run, model, given),
        checkpoint_model=model,
        model=method,
        task=_changed(model.task, run.task, _names("task", given)),
        classes=_classes(run, model, given),
        predictor=predictor,
        keeps_splits=not (_names("split", given) or run.split.folds or run.trains),
    )


def _names(group: str, given: Sequence[str]) -> list[str]:
    """Those of the group's keys that are written. The group itself is the empty name."""
    return [f"{key}.".split(".")[1] for key in given if key.partition(".")[0] == group]


def _changed(own: Any, asked: Any, names: Sequence[str]) -> Any:
    changes = {name: describe(getattr(asked, name)) for name in names if name}
    return rebuild(describe(own) | changes) if changes else own


def _require_same(group: str, asked: object, own: object, given: Sequence[str]) -> None:
    """A checkpoint's weights belong with these settings, so the user may only repeat them."""
    for name in _names(group, given):
        if getattr(asked, name, asked) != (theirs := getattr(own, name, own)):
            key = f"{group}.{name}" if name else group
            teach = ", or teach it with model=heat_lipschitz" if isinstance(asked, LipschitzArchitecture) else ""
            raise InputError(
                f"The checkpoint brings its own {group}, in which {key} is {theirs}. Leave that setting out{teach}."
            )


def _classes(run: RunConfig, model: Model, given: Sequence[str]) -> Any:
    """Their names belong to the weights. What their order means may be said afresh."""
    asked, own = run.classes, model.classes
    if own and "classes.names" in given and list(map(class_key, asked.names)) != list(map(class_key, own.names)):
        raise InputError(f"The checkpoint brings its own classes.names, which are {listing(own.names)}.")
    return _changed(own, asked, [name for name in _names("classes", given) if name != "names"]) if own else own


def _with_steps(run: RunConfig, model: Model, given: Sequence[str]) -> RunConfig:
    """A refit keeps each step whose group is not written. Any other run keeps only a screening rule."""
    files = run.checkpoint_files  # a `last.ckpt` was written before any step was chosen
    members = [(load_for_command(file) if files[1:] else model).posthoc for file in files if file.suffix != ".ckpt"]
    if run.model.func is not Refit or not members:
        kept = {} if run.screening else inherited_steps(members, (*given, "posthoc", "familiarity"))
        steps = (*run.steps, *kept.get("screening", ()))
        return replace(run, posthoc=steps, familiarity=None, inherited_steps=kept) if kept else run
    kept, listed = inherited_steps(members, given), (*run.posthoc, run.familiarity, run.screening)
    is_listed = "posthoc" in given or len(listed) != len(GROUPS)
    asked: dict[str, list[Step]] = {}
    for place, step in enumerate(listed):
        if step:
            group = group_of(step) if is_listed else GROUPS[place]
            # An experiment's steps fill the groups that the checkpoint lacks. The plain defaults do not.
            if "experiment" in given or _names(group, given) or (is_listed and step in run.posthoc):
                asked.setdefault(group, []).append(step)
    groups = asked | kept
    for group, own in kept.items():
        if names := _names(group, given):
            if len(own) > 1 or not isinstance(own[0], type(asked[group][0])):
                raise InputError(
                    f"The checkpoint's {group} step is {type(own[0]).__name__}, and {group}.{names[0]} is a setting of "
                    f"another. Name the one that you want too, with {group}=."
                )
            groups[group] = [_changed(own[0], asked[group][0], names)]
    # A user's own score may be read by a decision, and may read calibrated probabilities.
    order = sorted(groups, key=lambda group: GROUPS.index(group) if group in GROUPS else 0.5)
    steps = tuple(step for group in order for step in groups[group])
    return replace(run, posthoc=steps, familiarity=None, screening=None, inherited_steps=kept)
