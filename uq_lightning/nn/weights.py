"""Loading a state dict into a network."""

from collections.abc import Mapping

from torch import Tensor, nn


def needed_keys(own: Mapping[str, Tensor]) -> list[str]:
    return [key for key in own if not key.endswith("num_batches_tracked")]  # old files have none


def set_weights(network: nn.Module, weights: Mapping[str, Tensor]) -> None:
    """`load_state_dict` for a plain mapping, which lacks the layers' version numbers that MNASNet insists on."""
    state = network.state_dict()  # it carries them as an attribute
    state.clear()
    state.update(weights)
    network.load_state_dict(state)
