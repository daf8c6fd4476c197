"""Bringing in weights that were trained elsewhere."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from uq_lightning.errors import InputError, listing
from uq_lightning.models.storage import read_tensors, state_dict_in
from uq_lightning.nn.architectures import Network


def load_weights(network: Network, path: Path) -> list[str]:
    """The network's keys may share a prefix, as a LightningModule's do. Gives the file's keys that are outside it."""
    state, own = state_dict_in(read_tensors(path)), network.body.state_dict()
    if not state:
        raise InputError(f"{path} holds no state dict. A model.pt of uq-lightning is given with checkpoint=.")
    needed = [key for key in own if not key.endswith("num_batches_tracked")]  # old files have none
    prefixes = [key.removesuffix(needed[0]) for key in state if key == needed[0] or key.endswith(f".{needed[0]}")]
    whole = [prefix for prefix in prefixes if all(prefix + key in state for key in needed)]
    if len(whole) > 1:
        raise InputError(f"{path} holds several such networks: {listing(whole)}. Save the one that you mean.")
    prefix = min(whole or prefixes or [""], key=len)
    given: dict[str, Tensor] = {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}
    faults = {
        "lacks": [key for key in needed if key not in given],
        "also has": [key for key in given if key not in own],
        "has another shape for": [key for key in needed if key in given and given[key].shape != own[key].shape],
    }
    if found := [f"{fault} {listing(keys, 3)}" for fault, keys in faults.items() if keys]:
        raise InputError(
            f"{path} is not of this network: it {'; it '.join(found)}. Check network.name and classes.names."
        )
    network.body.load_state_dict(own | given)
    return [key for key in state if not key.startswith(prefix)]


def set_normalisation(network: Network, mean: Sequence[float] | None, std: Sequence[float] | None) -> None:
    """None keeps the network's own."""
    for name, values in {"mean": mean, "std": std}.items():
        buffer = network.get_buffer(name)
        if values is not None:
            if len(values) not in (1, len(buffer)):
                raise InputError(f"model.{name} needs one value, or the {len(buffer)} of this network's channels.")
            buffer.copy_(torch.tensor(values).view(-1, 1, 1))
