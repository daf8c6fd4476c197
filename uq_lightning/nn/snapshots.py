"""Copies of a network's weights from the end of its training, from which SWAG draws."""

import math
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from uq_lightning.core.errors import InputError
from uq_lightning.core.settings import OpenFraction, settings, storable
from uq_lightning.nn.stochastic import Randomness

_NAME = "snapshots"


@storable
@settings
class WeightSnapshots(Randomness):
    """Keeps the weights of `count` evenly spaced steps in the `last` share of training (Maddox et al. 2019).

    The learning rate should stay level there, or they will hardly differ. The model file grows by `count` networks.

    Example:
        ```python
        network = uq.nn.SmallConvNet(widths=(4,), hidden=8).build(classes=3, shape=(3, 8, 8))
        module = uq.training.ClassifierModule(network, randomness=uq.nn.WeightSnapshots(count=5))
        ```
    """

    count: Annotated[int, Field(ge=2, le=100)] = 10
    last: OpenFraction = 0.4

    def add_to(self, network: nn.Module) -> None:
        size = sum(weight.numel() for weight in sampled_weights(network).values())
        # Not as a child of the network itself, which would run it if it were a Sequential.
        holder = next(layer for layer in network.modules() if not isinstance(layer, nn.Sequential | nn.ModuleList))
        holder.add_module(_NAME, Snapshots(self.count, self.last, size).to(next(network.parameters())))


class Snapshots(nn.Module):
    """Holds the weight snapshots in the network's state dict, and so in every checkpoint."""

    taken: Tensor

    def __init__(self, count: int, last: float, size: int) -> None:
        super().__init__()
        self.last = last
        # Not a buffer, which DDP would send to every process at every step.
        self.rows = nn.Parameter(torch.zeros(count, size), requires_grad=False)
        self.register_buffer("taken", torch.tensor(0))

    def require_steps(self, steps: int) -> None:
        if self.last * steps < len(self.rows):
            raise InputError(f"{len(self.rows)} snapshots need {math.ceil(len(self.rows) / self.last)} steps or more.")

    @torch.no_grad()
    def take_if_due(self, network: nn.Module, step: int, steps: int) -> None:
        """Take a snapshot if one is due after `step` of `steps`. The last is of the last step."""
        left, rest = divmod(steps - step, max(int(self.last * steps / len(self.rows)), 1))
        if rest == 0 and 0 <= left < len(self.rows):
            self.rows[-1 - left] = torch.cat([weight.flatten() for weight in sampled_weights(network).values()])
            self.taken.fill_(len(self.rows) - left)


def snapshots_in(network: nn.Module) -> Snapshots | None:
    return next((layer for layer in network.modules() if isinstance(layer, Snapshots)), None)


def sampled_weights(network: nn.Module) -> dict[str, Tensor]:
    return {name: weight for name, weight in network.named_parameters() if not name.endswith(f"{_NAME}.rows")}
