"""Opening a model file, of any format."""

import copy
import logging
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from uq_lightning import data, evaluations, flows, posthoc, predictors, smoothing, tasks  # noqa: F401
from uq_lightning.core.errors import InputError
from uq_lightning.core.files import digest_of
from uq_lightning.core.imports import import_named
from uq_lightning.core.runtime import seeded
from uq_lightning.core.settings import rebuild
from uq_lightning.flows.architectures import OwnField
from uq_lightning.models.provenance import Provenance
from uq_lightning.models.tensor_files import read_tensors, state_dict_in
from uq_lightning.models.wrapping import nested
from uq_lightning.nn.own import Supplied
from uq_lightning.nn.weights import set_weights
from uq_lightning.storage.migration import migrated, migrated_outline
from uq_lightning.storage.model import SavableModel
from uq_lightning.storage.saving import PROVENANCE, is_ours, own_provenance

log = logging.getLogger(__name__)

_NETWORK = "model.network."  # in a module's state dict


def blank_model(outlined: dict[str, Any], network: nn.Module | None = None) -> SavableModel:
    """A model without weights or post-hoc steps. One of `uq.calibrate`, or of a field, needs the user's `network`."""
    outlined = migrated_outline(outlined)
    recipes, task, preprocessing = rebuild([outlined[part] for part in ("network", "task", "preprocessing")])
    if network is None:
        with seeded(torch.device("cpu"), 0):  # building a network draws initial weights
            model = SavableModel(recipes, task, preprocessing, fetch=False)
    elif recipes == [OwnField()]:
        stack = recipes[0].around(copy.deepcopy(network), preprocessing.shape)
        model = SavableModel.of_flow(stack, task, preprocessing)
    elif isinstance(recipes[0], Supplied):
        network = inner.network if (inner := getattr(network, "evaluated_model", None)) else network
        model = SavableModel.supplied(recipes[0], copy.deepcopy(network), task, preprocessing)
    else:
        raise InputError("It describes its own network, so leave out network=.")
    return model.bare(partial(nested, outlined["predictor"]))


def _private_beside(path: Path) -> dict[str, Any] | None:
    """The provenance of this very model file. Without it, training images would be tested and calibrated on."""
    for beside in filter(Path.exists, (own_provenance(path.resolve()), path.resolve().with_name(PROVENANCE))):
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
) -> SavableModel:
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


def load_for_command(path: Path) -> SavableModel:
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


def _opened(content: dict[str, Any], path: Path, network: nn.Module | None = None) -> SavableModel:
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
