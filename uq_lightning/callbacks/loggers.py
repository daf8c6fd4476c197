"""Living with loggers: one that fails must not end a run, and W&B sorts by plain keys only."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from weakref import WeakSet

from lightning.pytorch.loggers import WandbLogger

log = logging.getLogger(__name__)

_FAILED: WeakSet[object] = WeakSet()


@contextmanager
def forgiving(logger: object) -> Iterator[None]:
    """Any failure inside the block is a warning, which is given once for each logger."""
    try:
        yield
    except Exception as error:
        if logger not in _FAILED:
            _FAILED.add(logger)
            cause = f"{type(error).__name__}: {error}"
            log.warning("%s failed, so its record is incomplete. The run goes on. (%s)", type(logger).__name__, cause)


def has_failed(logger: object) -> bool:
    return logger in _FAILED


def with_plain_keys(metrics: Mapping[str, float], loggers: Iterable[object]) -> dict[str, float]:
    """For W&B, `val/certified_accuracy@0.25` is also given as `val_certified_accuracy_at_0_25`.

    Its tables sort and filter reliably only by keys of letters, digits and underscores. Keys that would share a plain
    name get none.
    """
    if not any(isinstance(logger, WandbLogger) for logger in loggers):
        return dict(metrics)
    plain = {key: re.sub(r"[^A-Za-z0-9]", "_", key.replace("@", "_at_")) for key in metrics if "@" in key}
    uses = Counter(plain.values())
    return {**metrics, **{name: metrics[key] for key, name in plain.items() if uses[name] == 1}}
