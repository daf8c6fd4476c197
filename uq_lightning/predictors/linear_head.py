"""A network's head as one linear layer, though it be a convolution or a pair of layers."""

from contextlib import ExitStack

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from uq_lightning.core.errors import InputError
from uq_lightning.nn.features import weighted_layers
from uq_lightning.predictors.base import Predictor, running
from uq_lightning.predictors.sampled import from_head


def as_linear(predictor: Predictor, images: Tensor) -> tuple[Tensor, Tensor]:
    """Inputs `[B, D]` from one pass, and weights `[outputs, D]` whose product with them gives the network's outputs.

    A bias is one more input. A convolution of 1 × 1 may come before the average over the image. Two heads whose outputs
    are averaged or summed, as a distilled network's are, have their inputs side by side.
    """
    layers = weighted_layers(predictor.network)[-2:]
    heard: dict[nn.Module, Tensor] = {}

    def note(layer: nn.Module, given: tuple[Tensor, ...]) -> None:
        heard.setdefault(layer, given[0])

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(note, prepend=True))
        whole = predictor._inner(images)[:, 0]
    with running(predictor.network, images):
        *others, last = (_of_layer(layer, heard.get(layer), len(images)) for layer in layers)
        forms = [last] if last else []
        if last and others and others[0] and len(others[0][1]) == len(last[1]):
            inputs, weights = (torch.cat(pair, 1) for pair in zip(others[0], last, strict=True))
            forms += [(inputs / 2, weights), (inputs, weights)]
        for inputs, weights in forms:
            given = inputs @ weights.T
            alone = from_head(predictor, given) if whole.ndim == 2 else None
            if alone is not None and alone.shape == whole.shape and alone.allclose(whole, atol=1e-3, equal_nan=True):
                return inputs, weights
    raise InputError(
        "Laplace needs outputs that are linear in the last layer's weights, one vector for each image: those of a last "
        "linear layer, of a 1 × 1 convolution and its average, or the mean of two such heads. This network does more "
        "after that layer, as SqueezeNet's ReLU does, or gives a map. predictor=swag takes any network."
    )


def _of_layer(layer: nn.Module, given: Tensor | None, count: int) -> tuple[Tensor, Tensor] | None:
    if given is None or given.shape[:1] != (count,):
        return None
    weight = layer.weight.detach().flatten(1)  # type: ignore[operator]
    if isinstance(layer, nn.Conv2d):
        inputs = given.mean((2, 3)) if layer.kernel_size == (1, 1) else given.flatten(1)
    else:
        inputs = given.reshape(count, -1, given.shape[-1]).mean(1)
    if inputs.shape[1] != weight.shape[1]:
        return None
    if layer.bias is None:
        return inputs, weight
    return F.pad(inputs, (0, 1), value=1), torch.cat([weight, layer.bias.detach()[:, None]], 1)  # type: ignore[operator]
