"""Monte Carlo dropout and variational weights: added to any network before training, and sampled in prediction."""

import math
from abc import ABC, abstractmethod
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.utils import parametrize

from uq_lightning.core.errors import InputError
from uq_lightning.core.settings import NonNegative, Positive, settings, storable
from uq_lightning.nn.architectures import Architecture, Network, Shape
from uq_lightning.nn.features import weighted_layers


class Randomness(ABC):
    @abstractmethod
    def add_to(self, network: nn.Module) -> None:
        """Change the network in place. Its outputs in evaluation mode stay as they were."""


@storable
@settings
class Dropout(Randomness):
    """Dropout before every convolution and linear layer but the first, or the last (Gal and Ghahramani 2016).

    Example:
        ```python
        network = uq.nn.SmallConvNet(widths=(4,), hidden=8).build(classes=3, shape=(3, 8, 8))
        uq.nn.Dropout(rate=0.1).add_to(network)
        ```
    """

    rate: Annotated[float, Field(gt=0, lt=1)] = 0.1
    last_layer: bool = False

    def add_to(self, network: nn.Module) -> None:
        for layer in weighted_layers(network)[-1 if self.last_layer else 1 :]:
            layer.input_dropout = nn.Dropout(self.rate).train(layer.training)
            layer.register_forward_pre_hook(_drop)


def _drop(layer: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return layer.get_submodule("input_dropout")(*inputs)


@storable
@settings
class GaussianWeights(Randomness):
    """Mean-field variational inference (Blundell et al. 2015) on every convolution and linear layer, or the last.

    Attributes:
        kl_weight: 1 trains on the evidence lower bound, and less tempers it.
        initial_scale: Each weight's first standard deviation, as a share of the prior's √(2 / fan-in).

    Example:
        ```python
        network = uq.nn.SmallConvNet(widths=(4,), hidden=8).build(classes=3, shape=(3, 8, 8))
        uq.nn.GaussianWeights(last_layer=True).add_to(network)
        ```
    """

    last_layer: bool = False
    kl_weight: NonNegative = 1.0
    initial_scale: Positive = 0.1

    def add_to(self, network: nn.Module) -> None:
        for layer in weighted_layers(network)[-1 if self.last_layer else 0 :]:
            posterior = Posterior(layer.get_parameter("weight"), self.initial_scale, self.kl_weight)
            parametrize.register_parametrization(layer, "weight", posterior.eval())
            posterior.train(layer.training)


class Posterior(nn.Module):
    """A Gaussian parametrisation of a layer's weights: one sample for each training batch, and else the mean."""

    def __init__(self, mean: Tensor, initial_scale: float, kl_weight: float) -> None:
        super().__init__()
        self.prior, self.initial_scale, self.kl_weight = math.sqrt(2 / mean[0].numel()), initial_scale, kl_weight
        # From zero, so that weight decay pulls the spread towards its first value and not towards 1.
        self.log_growth = nn.Parameter(torch.zeros_like(mean))

    @property
    def std(self) -> Tensor:
        return self.prior * self.initial_scale * self.log_growth.exp()

    def forward(self, mean: Tensor) -> Tensor:
        return mean + self.std * torch.randn_like(mean) if self.training else mean

    def penalty(self, mean: Tensor) -> Tensor:
        """`kl_weight` × KL(posterior ‖ prior)."""
        ratio = self.std / self.prior
        return self.kl_weight * ((ratio**2 + (mean / self.prior) ** 2 - 1) / 2 - ratio.log()).sum()


def prior_penalty(network: nn.Module) -> Tensor | int:
    """The KL term of the network's variational weights, in nats for the whole training split.

    Example:
        ```python
        network = uq.nn.SmallConvNet(widths=(4,), hidden=8).build(classes=3, shape=(3, 8, 8))
        uq.nn.GaussianWeights().add_to(network)
        penalty = uq.nn.prior_penalty(network) / 50_000  # to add to a batch's mean loss, for 50,000 training images
        ```
    """
    chains = (chain for chain in network.modules() if isinstance(chain, parametrize.ParametrizationList))
    return sum(chain[0].penalty(chain.original) for chain in chains if isinstance(chain[0], Posterior))


@storable
@settings
class Randomised(Architecture):
    """Another architecture, with randomness added."""

    base: Architecture
    randomness: Randomness

    def __post_init__(self) -> None:
        if isinstance(self.base, Randomised):
            raise InputError(f"This network has {self.base.randomness} already. Leave out randomness=.")

    def build(self, classes: int, shape: Shape, *, fetch: bool = True) -> Network:
        return self._create(classes, shape, fetch)  # the base has converted its layers and its memory format

    def _create(self, classes: int, shape: Shape, fetch: bool) -> Network:
        network = self.base.build(classes, shape, fetch=fetch)
        self.randomness.add_to(network)
        return network
