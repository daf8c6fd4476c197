"""Checked settings, and their plain form in a model file.

A model file names a class only by its key in a fixed registry, so opening one can build nothing else.
"""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar, cast, dataclass_transform

import pydantic
from torch import Tensor

from uq_lightning.errors import InputError

T = TypeVar("T")
Function = TypeVar("Function", bound=Callable[..., Any])

Fraction = Annotated[float, pydantic.Field(ge=0, le=1)]
OpenFraction = Annotated[float, pydantic.Field(gt=0, lt=1)]
Positive = Annotated[float, pydantic.Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, pydantic.Field(ge=0, allow_inf_nan=False)]
Count = Annotated[int, pydantic.Field(gt=0)]
Seed = Annotated[int, pydantic.Field(ge=0)]

_CONFIG = pydantic.ConfigDict(extra="forbid", arbitrary_types_allowed=True, coerce_numbers_to_str=True)
_STORABLE: dict[str, type] = {}


@dataclass_transform(frozen_default=True)
def settings(cls: type[T]) -> type[T]:
    """A frozen dataclass whose fields are checked against their annotations."""
    return cast(type[T], pydantic.dataclasses.dataclass(cls, frozen=True, config=_CONFIG))


def checked(function: Function) -> Function:
    """Check a function's arguments against their annotations."""
    return pydantic.validate_call(config=_CONFIG)(function)


def storable(cls: type[T]) -> type[T]:
    """Allow a class in model files. It must keep each constructor argument in an attribute of the same name."""
    _STORABLE[cls.__name__] = cls
    return cls


def is_storable(value: object) -> bool:
    return _STORABLE.get(type(value).__name__) is type(value)


def describe(value: Any, without: str = "") -> Any:
    """The plain containers and tensors from which `rebuild` makes `value` again, less the argument named `without`."""
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    if isinstance(value, Path):
        return str(value.absolute())
    if value is None or isinstance(value, bool | int | float | str | Tensor):
        return value
    kind = type(value)
    if not is_storable(value):
        raise InputError(f"{kind.__name__} cannot be saved in a model file: it is not marked @storable.")
    names = [name for name in inspect.signature(kind).parameters if name != without]
    return {"kind": kind.__name__} | {name: describe(getattr(value, name)) for name in names}


def rebuild(plain: Any, **given: Any) -> Any:
    """The inverse of `describe`; `given` supplies the argument that was left out."""
    if isinstance(plain, list):
        return [rebuild(item) for item in plain]
    if not isinstance(plain, dict):
        return plain
    if plain.get("kind") not in _STORABLE:
        raise InputError(f"it names {plain.get('kind')!r}, which is not a part of uq-lightning")
    arguments = {name: rebuild(value) for name, value in plain.items() if name != "kind"}
    return _STORABLE[plain["kind"]](**arguments, **given)
