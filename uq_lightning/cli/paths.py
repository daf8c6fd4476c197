"""Quoting the paths on a command line, which Hydra's grammar would take for sweeps, lists, calls or numbers."""

import os
import re

from hydra.core.override_parser.types import Quote, QuotedString

_KEYS = r"output_dir|checkpoint|input|table|predictions|reference|results|labels|validations|cache|"
_KEYS += r"(?:model|network)\.weights|"
_KEYS += r"(?:data|evaluations\.\w+)\.(?:images|labels|masks|class_table|root|table|reference)"
_PATH = re.compile(rf"(\+*(?:{_KEYS}))=(.+)")


def with_paths_quoted(words: list[str]) -> list[str]:
    sweep = not {"-m", "--multirun", "hydra.mode=MULTIRUN"}.isdisjoint(words)
    return [_quoted(*found.groups(), sweep=sweep) if (found := _PATH.fullmatch(word)) else word for word in words]


def _quoted(key: str, value: str, *, sweep: bool) -> str:
    """A path that exists is never taken for a list or a sweep."""
    path = os.path.expanduser(value)  # noqa: PTH111 - Path would rewrite the rest; a shell leaves data.images=~ alone
    several = re.fullmatch(r"\[.*\]|\{.*\}", value) or (sweep and re.search(r",|^\w+\(.*\)$", value))
    single = key == "output_dir" or os.path.exists(path)  # noqa: PTH110 - Path raises on a list that is too long
    if value == "null" or "${" in value or re.fullmatch(r"(['\"]).*\1", value) or (several and not single):
        return f"{key}={value}"
    return f"{key}={QuotedString(path, Quote.single).with_quotes()}"
