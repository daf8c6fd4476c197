"""`model.pt`: tensors and plain containers only, so that opening one runs no code.

It is made to be shared. Paths, and a hash of each training image, are in `provenance.pt` beside it.
"""

import hashlib
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.files import replacing
from uq_lightning.core.settings import describe, rebuild
from uq_lightning.models.model import Model
from uq_lightning.models.tensor_files import serialise, write_tensors
from uq_lightning.models.wrapping import described

FORMAT_VERSION = 2
PROVENANCE = "provenance.pt"


def save(model: Model, path: Path) -> None:
    """Write a file that predicts without any other, and holds no path and no hash of an image.

    A model that knows its images gets those in a second file, such as `mine.provenance.pt` beside `mine.pt`.
    """
    _write(model, path, own_provenance(path) if len(model.provenance.seen) else None)


def save_in_run(model: Model, folder: Path) -> None:
    _write(model, folder / "model.pt", folder / PROVENANCE)


def own_provenance(path: Path) -> Path:
    return path.with_name(f"{path.stem}.{PROVENANCE}")


def _write(model: Model, path: Path, private: Path | None) -> None:
    """What is private is valid for those very bytes of the model."""
    serialised = serialise(_content(model, model.members))
    tie = {"format_version": FORMAT_VERSION, "model_sha256": hashlib.sha256(serialised).hexdigest()}
    if private:
        write_tensors(tie | _private(model), private)
    with replacing(path) as file:
        file.write(serialised)


def require_storable(model: Model, *parts: object) -> None:
    """Refuse, before any training is spent on it, a model that could not be saved with these parts and opened again."""
    content = _content(model, model.members) | {"private": _private(model)}
    try:
        rebuild([content["task"], content["preprocessing"], content["network"], describe(parts)])
    except TypeError as error:
        raise InputError(f"This model could not be opened again once it is saved: {error}") from error


def outline(model: Model) -> dict[str, Any]:
    """All that `blank_model` needs, as plain containers."""
    return {
        "task": describe(model.task),
        "preprocessing": describe(model.preprocessing),
        "network": describe(model.architectures),
        "predictor": described(model.layers),
    }


def _content(model: Model, members: list[nn.Module]) -> dict[str, Any]:
    origin = model.provenance
    weights = [each.state_dict() for each in members]
    if others := [name for state in weights for name, value in state.items() if not isinstance(value, Tensor)]:
        raise InputError(f"A model file holds only tensors, and the network's {listing(others)} is none.")
    content = {
        "format_version": FORMAT_VERSION,
        "weights": [{name: value.cpu() for name, value in state.items()} for state in weights],
        "posthoc": describe(model.posthoc),
        "grouping": dict(model.grouping),
        "provenance": {
            name: getattr(origin, name) for name in ("evaluations", "foreign", "count", "site", "batch_size")
        },
    }
    parts = outline(model)
    return content | parts | {"network": _without_paths(parts["network"])}


def _without_paths(plain: Any) -> Any:
    """A network's description. The file that a backbone started from is not needed to build it again."""
    if isinstance(plain, list):
        return list(map(_without_paths, plain))
    if not isinstance(plain, dict):
        return plain
    if plain["kind"] == "Backbone" and plain["weights"]:
        return plain | {"weights": None, "pretrained": False}
    return {key: _without_paths(value) for key, value in plain.items()}


def _private(model: Model) -> dict[str, Any]:
    origin = model.provenance
    return {
        "network": describe(model.architectures),
        "source": describe(origin.source),
        "splitting": describe(origin.splitting),
        "test_digest": origin.test_digest,
        "trained": torch.from_numpy(origin.trained),
        "seen": torch.from_numpy(origin.seen),
        "is_whole": origin.is_whole,
    }


def without_weights(model: Model) -> dict[str, Any]:
    """What a checkpoint needs besides its weights to stand for a model file."""
    return _content(model, []) | {"private": _private(model)}


def is_ours(content: Any, path: Path) -> bool:
    """Whether this is a model file or a checkpoint of uq-lightning. One from a later release is refused."""
    if not isinstance(content, dict) or not isinstance(content.get("format_version"), int):
        return False
    if content["format_version"] > FORMAT_VERSION:
        raise InputError(f"{path} has format {content['format_version']}, which is newer. Upgrade uq-lightning.")
    return True
