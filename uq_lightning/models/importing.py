"""Loading weights that were trained elsewhere: a whole network's, or a probe's backbone."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from uq_lightning.core.errors import InputError, listing
from uq_lightning.models.tensor_files import read_any_checkpoint, state_dict_in
from uq_lightning.nn.architectures import Network
from uq_lightning.nn.weights import needed_keys, set_weights

# Of a classifier, or of what only pretraining needs, such as a masked autoencoder's decoder.
_NOT_THE_BACKBONE = r"(head|fc|classifier|decoder|mask_token|dino_head|ibot_head)"


def load_weights(network: Network, path: Path, part: str | None = None) -> list[str]:
    """Load a state dict from a file. Its keys may share a prefix, as a LightningModule's do.

    Args:
        part: Which of several networks in the file to take: an entry such as `state_dict_ema`, or a prefix.

    Returns:
        What was left out: keys outside the network, and entries that hold other weights, such as their EMA.
    """
    content, own = read_any_checkpoint(path), network.body.state_dict()
    entries = content if isinstance(content, dict) else {}
    state = state_dict_in(entries.get(part, content) if part else content)
    if not state:
        raise InputError(
            f"{path} holds no state dict{f' under a usual name, only: {listing(entries)}' if entries else ''}. "
            "Save network.state_dict(), and not the network. A model.pt of uq-lightning is given with checkpoint=."
        )
    needed = needed_keys(own)
    prefixes = _prefixes_of(needed[0], state)
    whole = [prefix for prefix in prefixes if all(prefix + key in state for key in needed)]
    if part and part not in entries:
        if f"{part.rstrip('.')}." not in whole:
            raise InputError(f"{path} has no such network under {part!r}. It has: {listing([*whole, *entries])}.")
        whole = [f"{part.rstrip('.')}."]
    if len(whole) > 1:
        raise InputError(f"{path} holds several such networks: {listing(whole)}. Save the one that you mean.")
    prefix = min(whole or prefixes or [""], key=len)
    given: dict[str, Tensor] = {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}
    if found := _mismatches(given, own):
        raise InputError(f"{path} is not of this network: {found}. Check network.name and classes.names.")
    set_weights(network.body, own | given)
    others = [str(name) for name, entry in entries.items() if _holds_other_weights(str(name), entry, state, needed[0])]
    return others + [key for key in state if not key.startswith(prefix)]


def _prefixes_of(name: str, state: Mapping[str, Tensor]) -> list[str]:
    """The prefixes under which a state dict has this key."""
    return [key.removesuffix(name) for key in state if key == name or key.endswith(f".{name}")]


def _mismatches(given: Mapping[str, Tensor], own: Mapping[str, Tensor]) -> str:
    """Why a state dict does not fit a network's own, in words; empty if it does."""
    needed = needed_keys(own)
    found = {
        "lacks": [key for key in needed if key not in given],
        "also has": [key for key in given if key not in own],
        "has another shape for": [key for key in needed if key in given and given[key].shape != own[key].shape],
    }
    return "; ".join(f"it {fault} {listing(keys, 3)}" for fault, keys in found.items() if keys)


def _holds_other_weights(name: str, entry: Any, taken: dict[str, Tensor], first_key: str) -> bool:
    """Whether a checkpoint's entry holds further weights, by its keys or by a name such as `ema` or `swa`."""
    if entry is None or isinstance(entry, Tensor | str | int | float):
        return False
    state = state_dict_in(entry) or {}
    averaged = re.search(r"(?<![a-z])(?:ema|swa)(?![a-z])", name.casefold())
    return state is not taken and (bool(averaged) or any(key.endswith(first_key) for key in state))


def set_normalisation(network: Network, mean: Sequence[float] | None, std: Sequence[float] | None) -> None:
    """Set the network's normalisation layer. None leaves a statistic as it is."""
    for name, values in {"mean": mean, "std": std}.items():
        buffer = network.get_buffer(name)
        if values is not None:
            if len(values) not in (1, len(buffer)):
                raise InputError(f"model.{name} needs one value, or the {len(buffer)} of this network's channels.")
            buffer.copy_(torch.tensor(values).view(-1, 1, 1))


def load_backbone(network: nn.Module, path: Path) -> None:
    """Load a probe's backbone from a file. Keys may share a prefix; timm renames them and resizes positions."""
    backbone: Any = network.get_submodule("body.trunk.timm")
    state, own = _backbone_state(path), backbone.state_dict()
    needed = needed_keys(own)
    prefixes = _prefixes_of(next(key for key in needed if key.endswith(".weight")), state)
    if len(prefixes) > 1:
        raise InputError(f"{path} holds several networks: {listing(prefixes)}. Save the one that you mean.")
    prefix = prefixes[0] if prefixes else ""
    state = _converted_for_timm(
        {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}, backbone
    )
    state = {key: each for key, each in state.items() if key in own or not re.match(_NOT_THE_BACKBONE, key)}
    if found := _mismatches(state, own):
        raise InputError(f"{path} is not of this backbone: {found}. Check network.name.")
    set_weights(backbone, own | {key: state[key] for key in needed})


def _backbone_state(path: Path) -> dict[str, Tensor]:
    if path.suffix == ".safetensors" and path.is_file():
        from safetensors import SafetensorError
        from safetensors.torch import load_file

        try:
            return load_file(path)
        except SafetensorError as error:
            raise InputError(f"{path} is damaged: {error}") from error
    content = read_any_checkpoint(path)
    teacher = content.get("teacher") if isinstance(content, dict) else None  # as DINO's training saves it
    if not (state := state_dict_in(content) or state_dict_in(teacher)):
        raise InputError(f"{path} holds no state dict.")
    return state


def _converted_for_timm(state: dict[str, Tensor], backbone: nn.Module) -> dict[str, Tensor]:
    from timm.models.vision_transformer import VisionTransformer, checkpoint_filter_fn

    try:
        return checkpoint_filter_fn(state, backbone) if isinstance(backbone, VisionTransformer) else state
    except (AssertionError, KeyError, RuntimeError, ValueError) as error:
        raise InputError(f"network.weights is not of this backbone. Check network.name. ({error})") from error
