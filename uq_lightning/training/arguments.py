"""A module's arguments in its checkpoints, as plain containers, so that `load_from_checkpoint` runs no code."""

import inspect
import warnings
from functools import partial, wraps
from typing import Any, cast

import torch

from uq_lightning.core.errors import InputError
from uq_lightning.core.settings import Function, checked, describe, rebuild
from uq_lightning.models.model import Model
from uq_lightning.storage.loading import blank_model
from uq_lightning.storage.saving import outline

_OPTIMIZERS = {name: kind for name, kind in vars(torch.optim).items() if isinstance(kind, type)}
_FIRST = "model"  # under which a checkpoint holds any module's first argument
_NOT_STORED = {"kind": "not stored"}


def save_init_args(init: Function) -> Function:
    """Makes a module's `__init__` check its arguments, keep them in `hparams`, and take them back from there."""
    signature, validated = inspect.signature(init), checked(init)
    first = list(signature.parameters)[1]  # the network, the teacher or the flow

    @wraps(init)
    def initialise(self: Any, *positional: Any, **keywords: Any) -> None:
        if isinstance(keywords.get(_FIRST), dict):  # from a checkpoint, unless the user gives their own again
            keywords.setdefault(first, keywords.pop(_FIRST))
        given = dict(**signature.bind_partial(self, *positional).arguments, **keywords)  # checked by `validated`
        del given["self"]
        for name in [name for name, value in given.items() if isinstance(value, dict)]:
            if given[name] != _NOT_STORED:
                given[name] = _restored(given[name])
            elif name == first:
                raise InputError(f"The checkpoint holds the weights, and not the code, of your network. Add {first}=.")
            else:
                warnings.warn(f"The checkpoint does not hold its {name}. To train on, add {name}=.", stacklevel=2)
                del given[name]
        # Before `init` changes the model.
        plain = {_FIRST if name == first else name: _plain(value) for name, value in given.items()}
        validated(self, **given)
        self.hparams.update(plain)

    return cast(Function, initialise)


def _plain(value: Any) -> Any:
    maker, keywords = (value.func, value.keywords) if isinstance(value, partial) and not value.args else (value, {})
    try:
        if isinstance(value, Model):
            return {"kind": "model", "outline": outline(value)}
        if isinstance(maker, type) and _OPTIMIZERS.get(maker.__name__) is maker:
            return {"kind": "optimizer", "name": maker.__name__, "keywords": describe(dict(keywords))}
        return describe(value)
    except InputError:
        return _NOT_STORED


def _restored(plain: dict[str, Any]) -> Any:
    if plain.get("kind") == "model":
        return blank_model(plain["outline"])
    if plain.get("kind") == "optimizer":
        return partial(_OPTIMIZERS[plain["name"]], **rebuild(plain["keywords"]))
    if plain.get("kind") == "HeatLoss" and plain["fit"] != "divergence":
        plain = plain | {"temperature": None}  # 0.2 stored one with every fit
    return rebuild(plain)
