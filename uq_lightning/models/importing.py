"""Bringing in weights that were trained elsewhere."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from uq_lightning.core.errors import InputError, listing
from uq_lightning.models.foreign import read_foreign
from uq_lightning.models.tensor_files import state_dict_in
from uq_lightning.nn.architectures import Network
from uq_lightning.nn.weights import needed_keys, set_weights


def load_weights(network: Network, path: Path, part: str | None = None) -> list[str]:
    """The network's keys may share a prefix, as a LightningModule's do.

    Args:
        part: Which of several networks in the file to take: an entry such as `state_dict_ema`, or a prefix.

    Returns:
        What was left out: keys outside the network, and entries that hold other weights, such as their EMA.
    """
    content, own = read_foreign(path), network.body.state_dict()
    entries = content if isinstance(content, dict) else {}
    state = state_dict_in(entries.get(part, content) if part else content)
    if not state:
        raise InputError(
            f"{path} holds no state dict{f' under a usual name, only: {listing(entries)}' if entries else ''}. "
            "Save network.state_dict(), and not the network. A model.pt of uq-lightning is given with checkpoint=."
        )
    needed = needed_keys(own)
    prefixes = prefixes_of(needed[0], state)
    whole = [prefix for prefix in prefixes if all(prefix + key in state for key in needed)]
    if part and part not in entries:
        if f"{part.rstrip('.')}." not in whole:
            raise InputError(f"{path} has no such network under {part!r}. It has: {listing([*whole, *entries])}.")
        whole = [f"{part.rstrip('.')}."]
    if len(whole) > 1:
        raise InputError(f"{path} holds several such networks: {listing(whole)}. Save the one that you mean.")
    prefix = min(whole or prefixes or [""], key=len)
    given: dict[str, Tensor] = {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}
    if found := faults(given, own):
        raise InputError(f"{path} is not of this network: {found}. Check network.name and classes.names.")
    set_weights(network.body, own | given)
    others = [str(name) for name, entry in entries.items() if _holds_other_weights(str(name), entry, state, needed[0])]
    return others + [key for key in state if not key.startswith(prefix)]


def prefixes_of(name: str, state: Mapping[str, Tensor]) -> list[str]:
    """Those under which a state dict has this key."""
    return [key.removesuffix(name) for key in state if key == name or key.endswith(f".{name}")]


def faults(given: Mapping[str, Tensor], own: Mapping[str, Tensor]) -> str:
    """Why a state dict does not fit a network's own, in words; empty if it does."""
    needed = needed_keys(own)
    found = {
        "lacks": [key for key in needed if key not in given],
        "also has": [key for key in given if key not in own],
        "has another shape for": [key for key in needed if key in given and given[key].shape != own[key].shape],
    }
    return "; ".join(f"it {fault} {listing(keys, 3)}" for fault, keys in found.items() if keys)


def _holds_other_weights(name: str, entry: Any, taken: dict[str, Tensor], first_key: str) -> bool:
    """Averaged weights may be a list of tensors or a whole pickled network, so they are also known by their name."""
    if entry is None or isinstance(entry, Tensor | str | int | float):
        return False
    state = state_dict_in(entry) or {}
    averaged = re.search(r"(?<![a-z])(?:ema|swa)(?![a-z])", name.casefold())
    return state is not taken and (bool(averaged) or any(key.endswith(first_key) for key in state))


def set_normalisation(network: Network, mean: Sequence[float] | None, std: Sequence[float] | None) -> None:
    """None keeps the network's own."""
    for name, values in {"mean": mean, "std": std}.items():
        buffer = network.get_buffer(name)
        if values is not None:
            if len(values) not in (1, len(buffer)):
                raise InputError(f"model.{name} needs one value, or the {len(buffer)} of this network's channels.")
            buffer.copy_(torch.tensor(values).view(-1, 1, 1))
