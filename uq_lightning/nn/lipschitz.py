"""Lipschitz networks, whose one pass gives certified robustness (Tsuzuku et al. 2018; Leino et al. 2021)."""

import copy
import math
from itertools import pairwise
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from uq_lightning.core.errors import InputError
from uq_lightning.core.runtime import full_precision
from uq_lightning.core.settings import Count, settings, storable
from uq_lightning.nn.architectures import Architecture, Network, Shape
from uq_lightning.nn.orthogonal import ChannelsLast, Fold, Orthogonal, Patches, Shift
from uq_lightning.nn.own import Normalised

_SOFTMAX = 2.0**-17  # far more than taking log-probabilities in float32 can move a small gap between two logits
_MOST_IN_ONE_SUM = 128  # of a hidden layer's inputs
_MOST_INPUTS = 2**16  # of one dense layer
_WITHOUT_WEIGHTS = (ChannelsLast, Fold, Patches, Shift, nn.Flatten)


class LipschitzNetwork(Network):
    """Orthogonal layers, and then a free linear head. Make one with `LipschitzDense` or `LipschitzConvNet`."""

    body: nn.Sequential

    def __init__(self, layers: list[nn.Module], shape: Shape) -> None:
        super().__init__(nn.Sequential(*layers), std=(1.0,))
        self.shape = shape
        self._verified: tuple[list[Tensor], Verified] | None = None

    @property
    def head(self) -> nn.Linear:
        return self.body[-1]  # type: ignore[return-value]

    def verified(self) -> "Verified":
        """A frozen copy with its Lipschitz bound, which is computed again only once a weight has changed."""
        now = list(self.state_dict().values())
        if self._verified is None or not all(map(_is_same, now, self._verified[0])):
            with torch.inference_mode(False), torch.no_grad():
                self._verified = [each.clone() for each in now], Verified(self)
        return self._verified[1]


def _is_same(first: Tensor, second: Tensor) -> bool:
    return (first.device, first.dtype) == (second.device, second.dtype) and first.equal(second)


class Verified(Network):
    """A frozen Lipschitz network, whose bound is from each plain linear layer's spectral norm in float64.

    Attributes:
        bound: No change of the pixels moves the features by more than this many times its own ℓ₂ length.
    """

    body: nn.Sequential
    distances: Tensor
    head_error: Tensor

    def __init__(self, source: LipschitzNetwork) -> None:
        if source.head.weight.dtype not in (torch.float32, torch.float64):
            raise InputError(
                "Half precision would round a Lipschitz network's radius away. Keep its weights in float32."
            )
        super().__init__(nn.Sequential(*map(_frozen, source.body)))
        self.mean, self.std = source.mean.clone(), source.std.clone()
        values, unit = source.head.weight.new_zeros(1, *source.shape), torch.finfo(source.head.weight.dtype).eps / 2
        # Each is a bound (a, b), which stands for a × the normalised image's length + b: on the length of a layer's
        # computed output, and on its distance from the exact one. Only normalising and the linear layers round.
        error = np.array([_gamma(2, unit), 0.0])
        length, product = error + np.array([1.0, 0.0]), 1.0
        with full_precision(values.device):
            for layer in self.body[:-1]:
                values = layer(values)
                if isinstance(layer, nn.Linear):
                    weight = layer.weight.double()
                    norm, unsigned = (torch.linalg.matrix_norm(each, 2).item() for each in (weight, weight.abs()))
                    bias = np.array([0.0, layer.bias.expand_as(values).double().norm().item()])
                    rounding = _gamma(_roundings(layer), unit) * (unsigned * length + bias)
                    product, length, error = product * norm, norm * length + bias + rounding, norm * error + rounding
        self.least_std = self.std.abs().min().item()
        self.bound = product / self.least_std
        head = self.body[-1]
        rows, biases = head.get_parameter("weight").double(), head.get_parameter("bias").double()
        self.register_buffer("distances", torch.cdist(rows, rows, compute_mode="donot_use_mm_for_euclid_dist"))
        self.feature_error = error.tolist()
        sizes = rows.norm(dim=1) * rows.new_tensor(length)[:, None]
        sizes[1] += biases.abs()
        self.register_buffer("head_error", _gamma(_roundings(head), unit) * sizes)
        self.requires_grad_(False).eval()

    def radius(self, images: Tensor, logits: Tensor) -> Tensor:
        """The certified radius `[B]`: min over j of (z_y − z_j − room) / (`bound` ‖w_y − w_j‖), for top class y.

        `logits` are this network's for `images`, or their log-probabilities. The room is the most that rounding can
        move z_y − z_j, in any order of summation, for this image and again for one within the radius.
        """
        best, chosen = logits.double().max(1, keepdim=True)
        gaps, distances = best - logits, self.distances[chosen[:, 0]]
        per_length, fixed = (
            features * distances + head + head[chosen]
            for features, head in zip(self.feature_error, self.head_error, strict=True)
        )
        length = ((images.double() - self.mean) / self.std).flatten(1).square().sum(1, keepdim=True).sqrt()
        room = 2 * (per_length * length + fixed) + _SOFTMAX * (1 + gaps / 8)
        # The second slope covers the changed image's greater length.
        slopes = self.bound * distances + per_length / self.least_std
        radii = (gaps - room).clamp(min=0) / slopes.clamp(min=1e-30)
        return radii.scatter(1, chosen, math.inf).amin(1)


class _InBlocks(nn.Linear):
    """A linear layer that sums in blocks. The rounding bound of one long sum could take the whole radius."""

    @property
    def block(self) -> int:
        """The block length: the inputs' square root gives the fewest roundings, but below 64 it is slow."""
        return max(64, math.isqrt(self.in_features))

    def forward(self, values: Tensor) -> Tensor:
        blocks = zip(values.split(self.block, -1), self.weight.split(self.block, 1), strict=True)
        # Stacked, and not added in turn, which a runtime could fuse back into one long sum.
        return torch.stack([F.linear(block, weight) for block, weight in blocks]).sum(0) + self.bias


def _roundings(layer: nn.Module) -> int:
    """The most roundings that one term of a linear layer's output goes through: its product, and its sums."""
    inputs = layer.get_parameter("weight").shape[1]
    return layer.block + math.ceil(inputs / layer.block) if isinstance(layer, _InBlocks) else inputs + 1


def _gamma(roundings: int, unit: float) -> float:
    """Higham's γₙ (2002, section 3.1): a dot product's rounding error, over the sum of its absolute terms."""
    return roundings * unit / (1 - roundings * unit)


def _frozen(layer: nn.Module) -> nn.Module:
    if (
        layer._forward_hooks
        or layer._forward_pre_hooks
        or type(layer) not in (Orthogonal, nn.Linear, *_WITHOUT_WEIGHTS)
    ):
        raise InputError(
            f"A Lipschitz network's {type(layer).__name__} has been replaced or given a hook, as dropout and "
            "variational weights do. That would void its radius."
        )
    if not isinstance(layer, Orthogonal):
        return copy.deepcopy(layer)
    outputs, inputs = layer.free.shape
    plain = (_InBlocks if inputs > _MOST_IN_ONE_SUM else nn.Linear)(inputs, outputs, device="meta")
    plain.weight, plain.bias = nn.Parameter(layer.matrix()), nn.Parameter(layer.bias.clone())
    return plain


def lipschitz_in(network: nn.Module) -> LipschitzNetwork | None:
    """The network, if it is a Lipschitz network that is given the pixels as they are."""
    if isinstance(network, Normalised) and network.mean is None:
        network = network.network
    return network if isinstance(network, LipschitzNetwork) else None


def verified_in(network: nn.Module) -> Verified | None:
    """The verified copy that certifies this network's one pass, or None if it is no Lipschitz network."""
    if isinstance(network, Verified):
        return network
    return lipschitz.verified() if (lipschitz := lipschitz_in(network)) else None


class LipschitzArchitecture(Architecture):
    hidden: tuple[int, ...]

    def build(self, classes: int, shape: Shape, *, fetch: bool = True) -> LipschitzNetwork:
        return self._create(classes, shape, fetch)

    def _create(self, classes: int, shape: Shape, fetch: bool) -> LipschitzNetwork:
        layers, size = self._convolutions(shape)
        if size > _MOST_INPUTS:
            raise InputError(
                f"The first dense layer would have {size:,} inputs, and at most {_MOST_INPUTS:,} are taken. Lower "
                "preprocessing.size, or use network=lipschitz_conv with more network.widths."
            )
        layers.append(nn.Flatten())
        for inputs, outputs in pairwise((size, *self.hidden)):
            layers += [Orthogonal(inputs, outputs), Fold()]
        return LipschitzNetwork([*layers, nn.Linear((size, *self.hidden)[-1], classes)], shape)

    def _convolutions(self, shape: Shape) -> tuple[list[nn.Module], int]:
        """The layers before the dense ones, and the number of values that they give for an image."""
        return [], math.prod(shape)


@storable
@settings
class LipschitzDense(LipschitzArchitecture):
    """Orthogonal dense layers, for very small images. With none, the radius is the exact distance to another class.

    Example:
        ```python
        network = uq.nn.LipschitzDense(hidden=(16, 16)).build(classes=3, shape=(1, 8, 8))
        images, frozen = torch.rand(4, 1, 8, 8), network.verified()
        radii = frozen.radius(images, frozen(images))
        ```
    """

    hidden: tuple[Count, ...] = (128, 128, 128, 128)


@storable
@settings
class LipschitzConvNet(LipschitzArchitecture):
    """A Lipschitz CNN: for each width, `depth` orthogonal convolutions that halve the side; then dense layers.

    A stage's first convolution is 2 × 2 with stride 2, and the others reach one position in each direction.

    Example:
        ```python
        network = uq.nn.LipschitzConvNet(widths=(8, 16), hidden=(16,)).build(classes=3, shape=(3, 8, 8))
        assert network.verified().bound < 1.001
        ```
    """

    widths: Annotated[tuple[Count, ...], Field(min_length=1)] = (6,)
    depth: Count = 2
    hidden: tuple[Count, ...] = (256, 256, 256)

    def _convolutions(self, shape: Shape) -> tuple[list[nn.Module], int]:
        if len(shape) != 3:
            raise InputError("A convolutional network needs images. For vectors, use network=lipschitz_dense.")
        channels, *sides = shape
        layers: list[nn.Module] = [ChannelsLast()]
        for width in self.widths:
            layers += [Patches(), Orthogonal(4 * channels, width), Fold()]
            for _ in range(self.depth - 1):
                layers += [Shift(), Orthogonal(width, width), Fold()]
            channels, sides = width, [-(-side // 2) for side in sides]
        return layers, channels * math.prod(sides)
