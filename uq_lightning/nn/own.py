"""Users' own networks, in the form that the rest of the package takes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from uq_lightning.core.errors import InputError
from uq_lightning.core.imports import Recipe
from uq_lightning.core.link import Link, link_of
from uq_lightning.core.settings import settings, storable
from uq_lightning.nn.architectures import Architecture, Network, Shape
from uq_lightning.nn.outputs import main_output

Statistic = float | Sequence[float] | Tensor


class Normalised(nn.Module):
    """A network that was trained on (pixels − mean) / std, as one that takes pixels in [0, 1].

    Noise, radii and augmentation are then in pixel units.

    Example:
        ```python
        own = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 8 * 8, 2))
        network = uq.nn.Normalised(own, mean=[0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225])
        classes, radii = uq.smoothing.certify(network, torch.rand(2, 3, 8, 8), sigma=0.25, draws=100)
        ```
    """

    def __init__(
        self, network: nn.Module, mean: Statistic | None = None, std: Statistic | None = None, task: Link | None = None
    ) -> None:
        super().__init__()
        if (mean is None) != (std is None):
            raise InputError("Give both mean and std, or neither.")
        self.network, self.task = network, task or link_of(network)
        self.mean, self.std = (
            None if each is None else torch.as_tensor(each, dtype=torch.float64).view(-1, 1, 1) for each in (mean, std)
        )
        if self.std is not None and not (self.std > 0).all():
            raise InputError(f"std must be above 0, not {std}.")
        self.training = network.training

    def forward(self, images: Tensor) -> Tensor:
        return main_output(self.network(self.as_given(images)))

    def as_given(self, images: Tensor) -> Tensor:
        """Normalise pixels, and cast them to the type of the network's weights."""
        if self.mean is not None:
            mean, std = self._statistics(images)
            images = (images - mean) / std
        else:
            images = images.clone()  # a network may normalise its input in place
        # It may also hold its weights in half or double precision.
        weights = (weight for weight in self.network.parameters() if weight.is_floating_point())
        return images.to(next(weights, images).dtype) if images.is_floating_point() else images

    def pixels(self, normalised: Tensor) -> Tensor:
        """Undo the normalisation."""
        if self.mean is None:
            return normalised
        normalised = normalised.float()
        mean, std = self._statistics(normalised)
        return normalised * std + mean

    def _statistics(self, images: Tensor) -> tuple[Tensor, Tensor]:
        assert self.mean is not None
        assert self.std is not None
        if not images.is_floating_point():
            raise InputError(f"Pixels must be floats in [0, 1], not {images.dtype}.")
        if images.ndim != 4 or not {len(self.mean), len(self.std)} <= {1, images.shape[1]}:
            raise InputError(f"mean and std need one value, or one for each channel of {list(images.shape)}.")
        return self.mean.to(images), self.std.to(images)


class FunctionModule(nn.Module):
    """A function of images as a network, whose weights and mode are those of the module that it uses."""

    def __init__(self, function: Callable[[Tensor], Tensor], owner: nn.Module) -> None:
        super().__init__()
        self.function, self.owner, self.training = function, owner, owner.training
        self.task = link_of(owner)

    def forward(self, images: Tensor) -> Tensor:
        return self.function(images)


@dataclass(frozen=True)
class Given:
    """A network that is built already. It has no recipe, so no model file can hold it."""

    network: nn.Module


@storable
@settings
class Supplied(Architecture):
    """A user's network of which a model file holds the weights and the normalisation, and never the code."""

    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None

    @classmethod
    def of(cls, network: Normalised) -> Self:
        mean, std = (None if each is None else tuple(each.flatten().tolist()) for each in (network.mean, network.std))
        return cls(mean, std)

    def _create(self, classes: int, shape: Shape, fetch: bool) -> Network:
        raise InputError(
            "It holds the weights of your own network, and not its code. Open it with uq.load(FILE, network=NETWORK), "
            "or give others the folder of its `export`."
        )


@storable
@settings
class OwnNetwork(Architecture):
    """A user's `nn.Module`, made as its config says. It is given pixels in [0, 1], and normalises them itself."""

    recipe: Recipe

    def build(self, classes: int, shape: Shape, *, fetch: bool = True) -> Network:
        return self._create(classes, shape, fetch)  # in its own memory format, on which its `view`s may rely

    def _create(self, classes: int, shape: Shape, fetch: bool) -> Network:
        return _ContiguousNetwork(self.recipe.build(nn.Module), mean=(0.0,), std=(1.0,))


class _ContiguousNetwork(Network):
    def normalised(self, images: Tensor) -> Tensor:
        return ((images - self.mean) / self.std).contiguous()
