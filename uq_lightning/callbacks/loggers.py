"""Sending metrics and charts to loggers. A logger that fails does not end the run."""

import io
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast
from weakref import WeakSet

import numpy as np
from lightning.pytorch import Callback
from lightning.pytorch.loggers import TensorBoardLogger, WandbLogger
from PIL import Image

from uq_lightning.core.files import replacing
from uq_lightning.evaluations.section import Chart, Gallery, Lines, ReportSection, Series

log = logging.getLogger(__name__)

_FAILED: WeakSet[object] = WeakSet()
_MOST_POINTS = 200  # of a series: W&B's panels read 10,000 rows of a table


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
    """Send each chart to those of `destinations` that take charts, under `charts/` and `key`, with its name for `{}`.

    Galleries may show patients. They go only where `images` is set, here or on the destination. So do charts of
    single images, if they would leave the machine.
    """
    galleries = {each.title.lower().replace(" ", "_"): each for each in found.galleries}
    for destination in destinations:
        if not isinstance(destination, ChartFolder | TensorBoardLogger | WandbLogger):
            continue
        takes_images = images or getattr(destination, "images", False)
        for name, chart in (found.charts | galleries if takes_images else found.charts).items():
            full_key = f"charts/{key.replace('{}', name)}"  # or it would replace W&B's metric of the same name
            if isinstance(destination, WandbLogger) and isinstance(chart, Lines):
                if not _shows_single_images(chart):
                    _send_curves(destination, full_key, chart, step)
                elif takes_images:
                    _send_picture(destination, full_key, chart, step)
            else:
                _send_picture(destination, full_key, chart, step)


def _shows_single_images(chart: Lines) -> bool:
    """As dots, or as a bundle of lines of one style of which none has a label, as a flow's paths are."""
    styles = [series.style for series in chart.series if series.style != "guide"]
    return "dots" in styles or (len(set(styles)) < len(styles) and not any(series.label for series in chart.series))


def _send_picture(destination: object, key: str, chart: Chart | Gallery, step: int) -> None:
    from uq_lightning.report.charts import contact_sheet, render  # drawing takes time, even to import

    content = contact_sheet(chart.images) if isinstance(chart, Gallery) else render(chart, "png")
    with forgiving(destination):
        if isinstance(destination, ChartFolder):
            with replacing(destination.folder / f"{key}.png", durable=False) as file:
                file.write(content)
        elif isinstance(destination, WandbLogger):
            destination.log_image(key, [Image.open(io.BytesIO(content))], step)
        elif isinstance(destination, TensorBoardLogger):
            pixels = np.array(Image.open(io.BytesIO(content)).convert("RGB"))
            destination.experiment.add_image(key, pixels, step, dataformats="HWC")


def _send_curves(logger: WandbLogger, key: str, chart: Lines, step: int) -> None:
    """Log a table, which W&B draws in one panel for all runs: a colour for each run, and a dash for each series."""
    import wandb

    first = next((series for series in chart.series if series.style != "guide"), None)
    curves = [series for series in chart.series if series.label or series is first]  # the rest are marks on these
    if not curves:
        return
    xs, ys = zip(*map(_points, curves), strict=True)
    names = [series.label or chart.y_label for series in curves]
    title = f"{key.removeprefix('charts/')}: {chart.y_label}"  # the panel has no label for its y axis
    with forgiving(logger):
        panel: Any = wandb.plot.line_series(xs, ys, names, title, chart.x_label, split_table=True)
        logger.log_metrics({key: panel}, step)


def _points(series: Series) -> tuple[list[float], list[float]]:
    """Those which, joined by straight lines, draw the series. Boxes give their medians."""
    x, y = np.asarray(series.x), cast(Any, series.y)
    if series.style == "boxes":
        places, x = x.round(), np.unique(x.round())
        y = [np.median(np.hstack([y[row] for row in np.flatnonzero(places == place)])) for place in x]
    points = np.column_stack([x, y]).astype(float)
    points = points[np.isfinite(points).all(1)]
    points = points[np.linspace(0, len(points) - 1, min(len(points), _MOST_POINTS)).round().astype(int)]
    if series.style == "steps":
        return points[:, 0].repeat(2)[1:].tolist(), points[:, 1].repeat(2)[:-1].tolist()
    return points[:, 0].tolist(), points[:, 1].tolist()
