"""The errors that a user can fix."""

from collections.abc import Iterable


class InputError(ValueError):
    """A mistake in a file or a setting. The commands print its message without a traceback."""


class NothingReadError(InputError):
    """Not one of a set's images could be read."""


class UndefinedError(ValueError):
    """A metric that these images do not define, such as the AUC of a class with no images."""


def listing(items: Iterable[object], most: int = 8) -> str:
    """The first few items and a count of the rest, for a message."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
