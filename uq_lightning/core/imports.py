"""Users' own networks and data sets, which a model file names and only the user can import."""

import inspect
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar, get_type_hints

from uq_lightning.core.errors import InputError
from uq_lightning.core.settings import settings, storable, stored_name

T = TypeVar("T")

_NAMED: set[str] = set()


def import_named(names: Iterable[str]) -> None:
    """Import the modules that a user names, and let model files use the networks and data sets in them.

    A name is a module that is installed or in the working directory, or the path of a `.py` file.
    """
    for name in [names] if isinstance(names, str) else names:
        module, folder = name, Path.cwd()
        if name.endswith(".py"):
            module, folder = Path(name).stem, Path(name).absolute().parent
        look_in(folder, module)
        try:
            found = import_module(module)
        except (ImportError, TypeError, ValueError) as error:
            raise InputError(f"{name} cannot be imported: {error}. Is it installed, or in {folder}?") from error
        if name.endswith(".py") and Path(found.__file__ or "").resolve() != Path(name).resolve():
            raise InputError(f"{name} cannot be imported: {found.__file__} has the same name. Rename yours.")
        _NAMED.add(module)


def look_in(folder: Path, module: str) -> None:
    """Add the folder to `sys.path` if the module is not installed, as `python` does its working directory."""
    package = module.partition(".")[0]
    if package.isidentifier() and package not in sys.modules and not find_spec(package):
        sys.path.append(str(folder))


def makes(maker: object, kind: type) -> bool:
    """Whether this is a class of that kind, or a function that is annotated to return one."""
    if inspect.isfunction(maker):
        with suppress(NameError):
            maker = get_type_hints(maker).get("return")
    return isinstance(maker, type) and issubclass(maker, kind)


@storable
@settings
class Recipe:
    """A call that makes a user's object.

    Attributes:
        name: Of the class or function, after its module's.
        arguments: Plain values and further Recipes, by keyword. Positional ones are listed under `_args_`.
    """

    name: str
    arguments: dict[str, Any]

    def build(self, kind: type[T]) -> T:
        """Make the object. It and all that it is made of must be of this `kind`, so a file can call nothing else."""

        def made(value: Any) -> Any:
            if isinstance(value, list | tuple):
                return [made(item) for item in value]
            if isinstance(value, dict):
                return {key: made(item) for key, item in value.items()}
            return value.build(kind) if isinstance(value, Recipe) else value

        maker, keywords = self._maker(kind), made(self.arguments)
        positional = keywords.pop("_args_", ())
        try:
            inspect.signature(maker).bind(*positional, **keywords)
        except TypeError as error:
            raise InputError(f"{self.name}: {error}.") from error
        return maker(*positional, **keywords)

    def _maker(self, kind: type) -> Callable[..., Any]:
        module, _, name = self.name.rpartition(".")
        # Not `getattr`, with which a lazy package would import.
        maker: Any = vars(sys.modules[module]).get(name) if module in sys.modules else None
        named = any(f"{module}.".startswith(f"{each}.") for each in _NAMED)
        if getattr(maker, "__module__", None) != module or not (named or stored_name(maker)):
            raise InputError(
                f"it needs your {self.name}, and a model file imports nothing. If you trust that module, add "
                f"imports=[{module}]"
            )
        if not makes(maker, kind):
            raise InputError(
                f"{self.name} cannot be saved in a model file: it must be a subclass of {kind.__name__}, or a function "
                "that is annotated to return one."
            )
        return maker
