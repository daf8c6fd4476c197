"""The predictors around a model's network, and their plain form in a model file."""

from collections.abc import Callable, Sequence
from typing import Any, cast

from torch import Tensor, nn

from uq_lightning.core.settings import describe, rebuild
from uq_lightning.predictors.base import Predictor
from uq_lightning.predictors.ensemble import Ensemble

Wrapper = Callable[[nn.Module], Predictor]


class OwnPooling(Predictor):
    """Passes on the draws, pooling and scores of a Predictor that the user has built."""

    network: Predictor

    def __init__(self, network: nn.Module) -> None:
        super().__init__(network, cast(Predictor, network).uncertainty)

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images)

    def pool(self, draws: Tensor) -> Tensor:
        return self.network.pool(draws)

    def scores(self, draws: Tensor) -> dict[str, Tensor]:
        return self.network.scores(draws)


def innermost(network: nn.Module) -> nn.Module:
    """The plain network inside all predictors, and of an ensemble its first member: the one-pass baseline."""
    while isinstance(network, Predictor):
        network = next(iter(network)) if isinstance(network, Ensemble) else network.network
    return network


def joined(networks: Sequence[nn.Module]) -> nn.Module:
    return networks[0] if len(networks) == 1 else Ensemble(networks)


def described(layers: list[Predictor]) -> list[dict[str, Any]]:
    return [describe(layer, without="network") for layer in layers]


def nested(layers: list[dict[str, Any]], network: Any) -> Predictor:
    for layer in layers:
        network = rebuild(layer, network=network)
    return network
