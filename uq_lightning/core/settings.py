"""Checked settings, and their plain form in a model file.

A model file names a class only by its key in a fixed registry, so opening one can build nothing else.
"""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar, cast, dataclass_transform

import numpy as np
import pydantic
from torch import Tensor

from uq_lightning.core.errors import InputError, listing

T = TypeVar("T")
Function = TypeVar("Function", bound=Callable[..., Any])

Fraction = Annotated[float, pydantic.Field(ge=0, le=1)]
OpenFraction = Annotated[float, pydantic.Field(gt=0, lt=1)]
Positive = Annotated[float, pydantic.Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, pydantic.Field(ge=0, allow_inf_nan=False)]
Count = Annotated[int, pydantic.Field(gt=0)]
Seed = Annotated[int, pydantic.Field(ge=0)]

_CONFIG = pydantic.ConfigDict(extra="forbid", arbitrary_types_allowed=True, coerce_numbers_to_str=True)
_UNNAMED = ("", "__main__", "__mp_main__")  # the module of a script's classes, and of any in a file of release 0.1
_STORABLE: dict[str, type] = {}  # this package's classes, by name
_USERS: dict[str, type] = {}  # users' classes, as module:name, so that none can displace one of ours


@dataclass_transform(frozen_default=True)
def settings(cls: type[T]) -> type[T]:
    """A frozen dataclass whose fields are checked against their annotations."""
    return cast(type[T], pydantic.dataclasses.dataclass(cls, frozen=True, config=_CONFIG))


def checked(function: Function) -> Function:
    """Check a function's arguments against their annotations."""
    return pydantic.validate_call(config=_CONFIG)(function)


def storable(cls: type[T]) -> type[T]:
    """Allow a class in model files. It must keep each constructor argument in an attribute of the same name."""
    if cls.__module__.startswith("uq_lightning."):
        _STORABLE[cls.__name__] = cls
    else:
        _USERS[f"{cls.__module__}:{cls.__name__}"] = cls
    return cls


def stored_name(kind: type) -> str | None:
    """What a model file calls this class, or None if it is not marked `@storable`."""
    if _STORABLE.get(kind.__name__) is kind:
        return kind.__name__
    name = f"{kind.__module__}:{kind.__name__}"
    return name if _USERS.get(name) is kind else None


def is_storable(value: object) -> bool:
    return stored_name(type(value)) is not None


def describe(value: Any, without: str = "") -> Any:
    """Serialise a value as plain containers and tensors for `rebuild`, leaving out the argument `without`."""
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    if type(value) is dict:
        return {"kind": "dict", "items": describe(list(value.items()))}
    if isinstance(value, Path):
        return str(value.absolute())
    if isinstance(value, np.generic):
        return describe(value.item())
    if value is None or type(value) in (bool, int, float, str) or isinstance(value, Tensor):
        return value
    kind = type(value)
    if not is_storable(value):
        raise InputError(f"{kind.__name__} cannot be saved in a model file: it is not marked @storable.")
    names = [name for name in inspect.signature(kind).parameters if name != without]
    if lost := [name for name in names if not hasattr(value, name)]:
        raise InputError(
            f"{kind.__name__} cannot be saved in a model file: it must keep its argument {listing(lost)} in an "
            "attribute of the same name."
        )
    return {"kind": stored_name(kind)} | {name: describe(getattr(value, name)) for name in names}


def rebuild(plain: Any, **given: Any) -> Any:
    """The inverse of `describe`; `given` supplies the argument that was left out."""
    if isinstance(plain, list):
        return [rebuild(item) for item in plain]
    if not isinstance(plain, dict):
        return plain
    if plain.get("kind") == "dict":
        return dict(rebuild(plain["items"]))
    kind = stored_class(str(plain.get("kind")))
    return kind(**{name: rebuild(value) for name, value in plain.items() if name != "kind"}, **given)


def stored_class(name: str) -> type:
    """Look up the class that a model file names. `storage/loading.py` has imported all of this package's own."""
    if found := _STORABLE.get(name) or _USERS.get(name):
        return found
    module, _, short = name.rpartition(":")
    namesakes = [kind for kind in _USERS.values() if kind.__name__ == short and _may_be(module, kind.__module__)]
    if len(namesakes) == 1:
        return namesakes[0]
    raise InputError(
        f"it names {short!r}, which is not a part of uq-lightning. If that class is yours, import its module first: "
        f"in a command, with imports=[{'MODULE' if module in _UNNAMED else module}]"
    )


def _may_be(stored: str, imported: str) -> bool:
    """Whether two module names may mean the same module: a script has no name, and a file's lacks its package."""
    return (
        stored in _UNNAMED
        or imported in _UNNAMED
        or imported == stored.rpartition(".")[2]
        or (stored == imported.rpartition(".")[2])
    )
