"""Users' own networks and data sets in a config."""

import inspect
from pathlib import Path
from typing import Any

from hydra.utils import get_object, instantiate
from torch import nn
from torch.utils.data import Dataset

from uq_lightning.core.errors import InputError
from uq_lightning.core.imports import Recipe, import_named, look_in, makes
from uq_lightning.data.catalogue import Source
from uq_lightning.data.datasets import GivenDataset, OwnDataset
from uq_lightning.flows.architectures import FlowArchitecture
from uq_lightning.nn.architectures import Architecture
from uq_lightning.nn.own import OwnNetwork

_HYDRAS = ("_target_", "_convert_", "_recursive_", "_partial_")
_RECIPES = (Architecture, FlowArchitecture, Source)


def import_own_code(config: dict[str, Any]) -> None:
    """Import the modules that the user names, in `imports` or as a `_target_`."""
    import_named(config["imports"])
    for target in _targets(config):
        look_in(Path.cwd(), target)


def own_parts(config: dict[str, Any]) -> dict[str, Any]:
    """For a plain network or Dataset, the Architecture or Source that stands for it, and that a model file can hold."""
    parts: dict[str, Any] = {}
    if _is_plain(config.get("network"), nn.Module):
        parts["network"] = OwnNetwork(_recipe(config["network"], nn.Module))
    if _is_plain(config.get("data"), Dataset):
        try:
            parts["data"] = OwnDataset(_recipe(config["data"], Dataset))
        except InputError:  # as with a transform among its arguments; `uq-eval` then needs the data named again
            parts["data"] = GivenDataset(instantiate(config["data"], _convert_="all"))
    loss = config.get("model", {}).get("loss")
    if isinstance(loss, dict) and inspect.isfunction(_maker(loss)):  # it is called at each step, and not now
        parts["model"] = instantiate(config["model"] | {"loss": {"_partial_": True} | loss}, _convert_="all")
    return parts


def _targets(node: Any) -> list[str]:
    if isinstance(node, list):
        return [target for item in node for target in _targets(item)]
    if not isinstance(node, dict):
        return []
    own = [node["_target_"]] if isinstance(node.get("_target_"), str) else []
    return own + _targets(list(node.values()))


def _maker(node: dict[str, Any]) -> Any:
    try:
        return get_object(node["_target_"])
    except (ImportError, ValueError) as error:
        raise InputError(f"{node['_target_']} cannot be found: {error.__cause__ or error}") from error


def _is_plain(node: Any, kind: type) -> bool:
    """Whether the node makes something other than an Architecture or a Source, which are recipes already."""
    if not isinstance(node, dict) or "_target_" not in node:
        return False
    maker = _maker(node)
    if inspect.isclass(maker):
        return not issubclass(maker, _RECIPES)
    return makes(maker, kind) or not isinstance(instantiate(node, _convert_="all"), _RECIPES)


def _recipe(node: dict[str, Any], kind: type) -> Recipe:
    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return _recipe(value, kind) if "_target_" in value else {key: plain(each) for key, each in value.items()}
        return [plain(item) for item in value] if isinstance(value, list) else value

    maker = _maker(node)
    if node.get("_partial_") or not makes(maker, kind):
        raise InputError(
            f"{node['_target_']} cannot be saved in a model file. It must be a subclass of {kind.__name__} or a "
            "function that is annotated to return one, and its arguments plain values or more of the same."
        )
    import_named([maker.__module__])
    arguments = {key: plain(value) for key, value in node.items() if key not in _HYDRAS}
    return Recipe(f"{maker.__module__}.{maker.__qualname__}", arguments)
