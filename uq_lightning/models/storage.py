"""`model.pt`: tensors and plain containers only, so that opening one runs no code.

It is made to be shared. Paths, and a hash of each training image, are in `provenance.pt` beside it.
"""

import copy
import hashlib
import io
import logging
import os
import pickle
import zipfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.files import digest_of, replacing
from uq_lightning.core.imports import import_named
from uq_lightning.core.runtime import seeded
from uq_lightning.core.settings import describe, rebuild
from uq_lightning.models.migration import migrated, migrated_outline
from uq_lightning.models.model import Model
from uq_lightning.models.provenance import Provenance
from uq_lightning.models.wrapping import described, nested
from uq_lightning.nn.own import Supplied
from uq_lightning.nn.weights import set_weights

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
PROVENANCE = "provenance.pt"
_NETWORK = "model.network."  # in a module's state dict


def save(model: Model, path: Path) -> None:
    """Write a file that predicts without any other, and holds no path and no hash of an image.

    A model that knows its images gets those in a second file, such as `mine.provenance.pt` beside `mine.pt`.
    """
    _write(model, path, _own_provenance(path) if len(model.provenance.seen) else None)


def save_in_run(model: Model, folder: Path) -> None:
    _write(model, folder / "model.pt", folder / PROVENANCE)


def _own_provenance(path: Path) -> Path:
    return path.with_name(f"{path.stem}.{PROVENANCE}")


def _write(model: Model, path: Path, private: Path | None) -> None:
    """What is private is valid for those very bytes of the model."""
    serialised = _serialised(_content(model, model.members))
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


def blank_model(outlined: dict[str, Any], network: nn.Module | None = None) -> Model:
    """A model without its weights and post-hoc steps. One of `uq.calibrate` needs the user's `network`."""
    outlined = migrated_outline(outlined)
    recipes, task, preprocessing = rebuild([outlined[part] for part in ("network", "task", "preprocessing")])
    if network is None:
        with seeded(torch.device("cpu"), 0):  # building a network draws initial weights
            model = Model(recipes, task, preprocessing, fetch=False)
    elif isinstance(recipes[0], Supplied):
        inner = getattr(network, "evaluated_model", None)
        model = Model.supplied(recipes[0], copy.deepcopy(inner.network if inner else network), task, preprocessing)
    else:
        raise InputError("It describes its own network, so leave out network=.")
    return model.bare(partial(nested, outlined["predictor"]))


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


def _private_beside(path: Path) -> dict[str, Any] | None:
    """The provenance of this very model file. Without it, training images would be tested and calibrated on."""
    for beside in filter(Path.exists, (_own_provenance(path.resolve()), path.resolve().with_name(PROVENANCE))):
        try:
            private = read_tensors(beside)
        except (InputError, OSError) as error:
            raise InputError(
                f"{error} It tells which images the model has learnt from. Restore it, or copy {path.name} to another "
                "folder to use it without."
            ) from error
        if isinstance(private, dict) and private.get("model_sha256") == digest_of(path):
            return private
    return None


@torch.inference_mode(False)  # or its weights could give no gradients
def load(
    path: str | os.PathLike[str],
    device: str | torch.device = "cpu",
    *,
    imports: Sequence[str] = (),
    network: nn.Module | None = None,
) -> Any:
    """The model in a `model.pt`, or in a run's folder, ready to predict. Nothing is downloaded.

    A file never causes an import. If it was trained with classes of your own, name their modules in `imports`. A model
    of `uq.calibrate` needs a `network` of the same class, of which a copy gets the stored weights.

    Example:
        ```python
        model = uq.load("RUN/model.pt")
        record = model.predict(torch.rand(2, *model.preprocessing.shape))
        ```
    """
    import_named(imports)
    path = model_file(Path(path))
    content = read_tensors(path)
    if not is_ours(content, path) and state_dict_in(content):
        raise InputError(f"{path} is a plain state dict. Bring it in with `uq-train model=refit model.weights=FILE`.")
    if not is_ours(content, path) or "weights" not in content:
        raise InputError(f"{path} is not a model file of uq-lightning. Use the model.pt in a run's folder.")
    return _opened({"private": _private_beside(path)} | content, path, network).to(device)


def load_for_command(path: Path) -> Model:
    """As `load`; but a run's `last.ckpt` will also do, and gives its best weights so far without post-hoc steps."""
    if path.suffix != ".ckpt" or not is_ours(content := read_tensors(path), path):
        return load(path)
    if "model" not in content:
        raise InputError(
            f"{path} does not describe its network. Its own command resumes it, and then writes a model.pt."
        )
    state = {key: value for key, value in content["state_dict"].items() if key.startswith(_NETWORK)}
    best = content["callbacks"].get("KeepBest", {}).get("weights")
    weights = best or {key.removeprefix(_NETWORK): value for key, value in state.items()}
    log.warning("Warning: %s has no calibration or decision rule. `uq-train model=refit` gives it them.", path)
    return _opened(content["model"] | {"weights": [weights]}, path)


def model_file(path: Path) -> Path:
    return path / "model.pt" if path.is_dir() else path


def without_weights(model: Model) -> dict[str, Any]:
    """What a checkpoint needs besides its weights to stand for a model file."""
    return _content(model, []) | {"private": _private(model)}


def _opened(content: dict[str, Any], path: Path, network: nn.Module | None = None) -> Model:
    try:
        content = migrated(content)
        private = content["private"]
        model = blank_model(content | {"network": (private or content)["network"]}, network)
        for member, weights in zip(model.members, content["weights"], strict=True):
            set_weights(member, weights)
        model.posthoc = tuple(rebuild(content["posthoc"]))
        model.grouping = dict(content["grouping"])
        model.provenance = _provenance(content["provenance"], private)
    except (AttributeError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{path} cannot be opened: {error}") from error
    return model.eval()


def _provenance(shared: dict[str, Any], private: dict[str, Any] | None) -> Provenance:
    known = {"evaluations": dict(shared["evaluations"]), "foreign": shared["foreign"], "count": shared["count"]}
    known |= {"site": str(shared.get("site", "")), "batch_size": int(shared.get("batch_size", 0))}
    if private is None:
        return Provenance(**known, is_whole=False)
    return Provenance(
        rebuild(private["source"]),
        rebuild(private["splitting"]),
        private["test_digest"],
        trained=private["trained"].numpy(),
        seen=private["seen"].numpy(),
        is_whole=private["is_whole"],
        **known,
    )


def is_ours(content: Any, path: Path) -> bool:
    """Whether this is a model file or a checkpoint of uq-lightning. One from a later release is refused."""
    if not isinstance(content, dict) or not isinstance(content.get("format_version"), int):
        return False
    if content["format_version"] > FORMAT_VERSION:
        raise InputError(f"{path} has format {content['format_version']}, which is newer. Upgrade uq-lightning.")
    return True


def state_dict_in(content: Any) -> dict[str, Tensor] | None:
    """The content itself, or the state dict under one of the keys that training scripts usually give it."""
    nested = map(content.get, ("state_dict", "model_state_dict", "model", "net")) if isinstance(content, dict) else ()
    for state in (content, *nested):
        if isinstance(state, dict) and all(type(key) is str and isinstance(state[key], Tensor) for key in state):
            return state
    return None


def write_tensors(content: dict[str, Any], path: Path) -> None:
    serialised = _serialised(content)
    with replacing(path) as file:
        file.write(serialised)


def _serialised(content: dict[str, Any]) -> memoryview:
    buffer = io.BytesIO()
    torch.save(content, buffer)  # on a file, it would report a full disk as a failed assertion
    return buffer.getbuffer()


def read_tensors(path: Path) -> Any:
    """A file of `torch.save`, provided that it holds only tensors and plain containers."""
    if not path.is_file():
        raise InputError(f"The file {path} does not exist.")
    try:
        _check_crcs(path)
        return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise InputError(f"{path} was not opened: it is not a file of plain tensors, and could run code.") from error
    except PermissionError:
        raise
    except Exception as error:  # a damaged file can fail in any part of the unpickler
        raise InputError(f"{path} is damaged, cut short, or not a PyTorch file.") from error


def _check_crcs(path: Path) -> None:
    """`torch.load` does not, and takes damaged bytes for weights. A file that was saved without them has zeros."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            for member in (member for member in archive.infolist() if member.CRC):
                with archive.open(member) as file:
                    while file.read(2**22):  # it raises BadZipFile at the end
                        pass
