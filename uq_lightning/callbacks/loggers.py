"""Sending metrics and charts to loggers. A logger that fails does not end the run."""

import io
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from weakref import WeakSet

import numpy as np
from lightning.pytorch import Callback
from lightning.pytorch.loggers import TensorBoardLogger, WandbLogger
from PIL import Image

from uq_lightning.core.files import replacing
from uq_lightning.evaluations.section import ReportSection

log = logging.getLogger(__name__)

_FAILED: WeakSet[object] = WeakSet()


@contextmanager
def forgiving(logger: object) -> Iterator[None]:
    """Turn a logger's failure inside the block into a warning, which is given once for each logger."""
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
    """Add W&B's aliases: `val/certified_accuracy@0.25` is also given as `val_certified_accuracy_at_0_25`.

    Its tables sort and filter reliably only by keys of letters, digits and underscores. Keys that would share a plain
    name get none.
    """
    if not any(isinstance(logger, WandbLogger) for logger in loggers):
        return dict(metrics)
    plain = {key: re.sub(r"[^A-Za-z0-9]", "_", key.replace("@", "_at_")) for key in metrics if "@" in key}
    uses = Counter(plain.values())
    return {**metrics, **{name: metrics[key] for key, name in plain.items() if uses[name] == 1}}


class ChartFolder(Callback):
    """A callback that saves the latest of each chart and gallery as `<folder>/<key>.png`."""

    images = True

    def __init__(self, folder: Path) -> None:
        self.folder = folder


def log_charts(
    destinations: Iterable[object], found: ReportSection, key: str, step: int, *, images: bool = False
) -> None:
    """Send each chart to those of `destinations` that take images, under `charts/` and `key`, with its name for `{}`.

    Galleries may show patients. They go only where `images` is set, here or on the destination.
    """
    destinations = [
        destination
        for destination in destinations
        if isinstance(destination, ChartFolder | TensorBoardLogger | WandbLogger)
    ]
    if not destinations:
        return
    from uq_lightning.report.charts import contact_sheet, render  # drawing takes time, even to import

    charts = {name: render(chart, "png") for name, chart in found.charts.items()}
    sheets = {each.title.lower().replace(" ", "_"): contact_sheet(each.images) for each in found.galleries}
    for destination in destinations:
        allowed = charts | sheets if images or getattr(destination, "images", False) else charts
        for name, content in allowed.items():
            # Without `charts/`, a chart would replace the metric of the same name in W&B.
            with forgiving(destination):
                _send(destination, f"charts/{key.replace('{}', name)}", content, step)


def _send(destination: object, key: str, content: bytes, step: int) -> None:
    if isinstance(destination, ChartFolder):
        with replacing(destination.folder / f"{key}.png", durable=False) as file:
            file.write(content)
    elif isinstance(destination, WandbLogger):
        destination.log_image(key, [Image.open(io.BytesIO(content))], step)
    elif isinstance(destination, TensorBoardLogger):
        destination.experiment.add_image(
            key, np.array(Image.open(io.BytesIO(content)).convert("RGB")), step, dataformats="HWC"
        )
