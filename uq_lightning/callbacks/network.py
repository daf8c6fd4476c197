"""Finding in a LightningModule the network that a callback measures."""

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import nn

from uq_lightning.core.errors import InputError
from uq_lightning.models.model import Model
from uq_lightning.nn.own import FunctionModule, Normalised
from uq_lightning.predictors.base import Predictor, as_logits
from uq_lightning.tasks.known import task_of

# With a type for its result, LightningCLI would take an argument for a class that makes that type.
Function = Callable[..., Any]

ADVICE = (
    "Say what maps the batch's images to the logits that the step scores: a part, as in network=lambda module: "
    "module.average, or a function, as in network=lambda module: lambda images: module(normalise(images)) / 2."
)


def model_on_pixels(own: Model | None, normalised: Normalised) -> Model:
    """A Model that takes float32 pixels in [0, 1]: the module's own if that does, or one around its network."""
    as_it_is = normalised.mean is None and next(normalised.parameters(), torch.empty(0)).dtype == torch.float32
    if own is None or (own.has_draws and not as_it_is):
        return Model.around(normalised, own.task if own else task_of(normalised))
    if normalised.mean is not None:
        raise InputError(f"The data goes to {own.task.title} as it is, so leave out mean= and std=.")
    return own


def network_of(module: LightningModule, find: Function | str | None) -> nn.Module:
    """The module itself, or what a callback's `network=` names in it."""
    if find is None and type(module).forward is LightningModule.forward:
        raise InputError(f"{type(module).__name__} has no forward. {ADVICE}")
    try:
        network = module if find is None else (attrgetter(find) if isinstance(find, str) else find)(module)
    except AttributeError as error:
        raise InputError(f"network= names what {type(module).__name__} does not have: {error}") from error
    if not callable(network):
        raise InputError(f"network= must give a network or a function of images, not a {type(network).__name__}.")
    if isinstance(network, Predictor):  # its draws must pool in its own way
        return FunctionModule(partial(as_logits, network), network)
    return network if isinstance(network, nn.Module) else FunctionModule(network, module)
