"""Train image models that say when a prediction can be trusted."""

from importlib import import_module
from typing import Any

_PACKAGES = (
    *("callbacks", "data", "evaluations", "flows", "metrics", "nn"),
    *("posthoc", "predictors", "smoothing", "tasks", "training"),
)
_HOMES = {
    "Inference": "models",
    "InputError": "core.errors",
    "calibrate": "runs.calibrate",
    "evaluate": "runs.evaluate",
    "load": "storage.loading",
    "storable": "core.settings",
}

__all__ = sorted([*_HOMES, *_PACKAGES])


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `--help` and a mistyped option do not wait for torch.
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
