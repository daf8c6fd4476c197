"""Hiding paths when settings leave a run's folder: a path can name a ward, a study or a patient."""

import os
import re
from typing import Any

_NAMES_A_PATH = (
    r"data\.(?!name$).*|(.*[._])?(images|labels|root|dir|folder|path|file|weights|checkpoint|cache|imports|pattern)s?"
)
_HARMLESS = r"(.*\.)?(_target_|metric|monitor|encoding|\w+_column)"


def is_private(key: str, value: object) -> bool:
    """Whether the value under this dotted key may be a path, which a class of the user's may call anything."""
    if isinstance(value, dict):
        return any(is_private(f"{key}.{name}", each) for name, each in value.items())
    if isinstance(value, list):
        return any(is_private(key, each) for each in value)
    if value is None or isinstance(value, bool):
        return False
    if re.fullmatch(r"data\.(images|labels|masks|root)|output_dir|checkpoint", key):
        return True  # a folder called 2024 arrives as a number
    if not isinstance(value, str) or re.fullmatch(_HARMLESS, key):
        return False
    looks_so = re.search(r"[/\\]", value) and not value.startswith("hf-hub:")
    return bool(looks_so or os.path.lexists(value) or re.fullmatch(_NAMES_A_PATH, key))


def without_paths(value: Any, key: str = "") -> Any:
    """A config in which each path is replaced by a word."""
    if isinstance(value, dict):
        return {name: without_paths(each, f"{key}.{name}" if key else name) for name, each in value.items()}
    if isinstance(value, list):
        return [without_paths(each, key) for each in value]
    return "(private)" if is_private(key, value) else value
