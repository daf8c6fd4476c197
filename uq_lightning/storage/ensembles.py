"""Joining the classifiers of several runs into one model."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.files import sweep_jobs
from uq_lightning.models.model import Model
from uq_lightning.storage.loading import load_for_command


def model_files(paths: Sequence[Path]) -> list[Path]:
    """Each path, or for a sweep's folder, the model file of each of its jobs."""
    files = []
    for path in paths:
        jobs = sweep_jobs(path)
        if unfinished := [job.name for job in jobs if not (job / "model.pt").exists()]:
            raise InputError(
                f"Job {listing(unfinished)} of {path} has not finished. Resume it, or list the other runs."
            )
        files += [job / "model.pt" for job in jobs] or [path]
    return files


def ensemble(files: Sequence[Path]) -> Model:
    """The members' networks under the first one's predictor, without post-hoc steps."""
    models = list(map(load_for_command, files))
    first, origins = models[0], [model.provenance for model in models]
    for file, model in zip(files, models, strict=True):
        if not model.has_draws:
            raise InputError(f"{file} holds {model.task.title}, which cannot join an ensemble.")
        for part, name in {"task": "task and classes", "preprocessing": "preprocessing"}.items():
            if getattr(model, part) != getattr(first, part):
                raise InputError(f"An ensemble's members must have the same {name}: {file} differs from {files[0]}.")
    members = [member for model in models for member in model.members]
    weights = {b"".join(weight.detach().numpy().tobytes() for weight in each.parameters()) for each in members}
    if len(weights) < len(members):
        raise InputError("Two of the ensemble's members have the same weights. Train each with its own seed.")
    architectures = [each for model in models for each in model.architectures]
    joined = Model(architectures, first.task, first.preprocessing, fetch=False)
    for own, member in zip(joined.members, members, strict=True):
        own.load_state_dict(member.state_dict())
    joined.wrap = first.wrap
    joined.grouping = next((dict(model.grouping) for model in models if model.grouping), {})
    # One member's test image may have trained another, unless all of them divided the data alike.
    alike = len({repr((origin.source, origin.splitting, origin.test_digest)) for origin in origins}) == 1
    trained = np.unique(np.concatenate([origin.trained for origin in origins]))
    joined.provenance = replace(
        origins[0],
        source=origins[0].source if alike else None,
        trained=trained,
        seen=np.unique(np.concatenate([origin.seen for origin in origins])),
        foreign=any(origin.foreign for origin in origins),
        count=max(len(trained), *(origin.count for origin in origins)),
        is_whole=all(origin.is_whole for origin in origins),
    )
    return joined.eval()
