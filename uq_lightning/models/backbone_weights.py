"""A probe's backbone from a local file."""

import re
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from uq_lightning.core.errors import InputError, listing
from uq_lightning.models.foreign import read_foreign
from uq_lightning.models.importing import faults, prefixes_of
from uq_lightning.models.tensor_files import state_dict_in
from uq_lightning.nn.weights import needed_keys, set_weights

# Of a classifier, or of what only pretraining needs, such as a masked autoencoder's decoder.
_NOT_THE_BACKBONE = r"(head|fc|classifier|decoder|mask_token|dino_head|ibot_head)"


def load_backbone(network: nn.Module, path: Path) -> None:
    """The file's keys may share a prefix. timm's own filter renames them, and resizes a transformer's positions."""
    backbone: Any = network.get_submodule("body.trunk.timm")
    state, own = _state(path), backbone.state_dict()
    needed = needed_keys(own)
    prefixes = prefixes_of(next(key for key in needed if key.endswith(".weight")), state)
    if len(prefixes) > 1:
        raise InputError(f"{path} holds several networks: {listing(prefixes)}. Save the one that you mean.")
    prefix = prefixes[0] if prefixes else ""
    state = _as_timm_has_it({key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}, backbone)
    state = {key: each for key, each in state.items() if key in own or not re.match(_NOT_THE_BACKBONE, key)}
    if found := faults(state, own):
        raise InputError(f"{path} is not of this backbone: {found}. Check network.name.")
    set_weights(backbone, own | {key: state[key] for key in needed})


def _state(path: Path) -> dict[str, Tensor]:
    if path.suffix == ".safetensors" and path.is_file():
        from safetensors import SafetensorError
        from safetensors.torch import load_file

        try:
            return load_file(path)
        except SafetensorError as error:
            raise InputError(f"{path} is damaged: {error}") from error
    content = read_foreign(path)
    teacher = content.get("teacher") if isinstance(content, dict) else None  # as DINO's training saves it
    if not (state := state_dict_in(content) or state_dict_in(teacher)):
        raise InputError(f"{path} holds no state dict.")
    return state


def _as_timm_has_it(state: dict[str, Tensor], backbone: nn.Module) -> dict[str, Tensor]:
    from timm.models.vision_transformer import VisionTransformer, checkpoint_filter_fn

    try:
        return checkpoint_filter_fn(state, backbone) if isinstance(backbone, VisionTransformer) else state
    except (AssertionError, KeyError, RuntimeError, ValueError) as error:
        raise InputError(f"network.weights is not of this backbone. Check network.name. ({error})") from error
