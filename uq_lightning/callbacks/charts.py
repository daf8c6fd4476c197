"""Sending charts to the loggers that take images, for which Lightning has no common interface."""

import io
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from lightning.pytorch import Callback
from lightning.pytorch.loggers import TensorBoardLogger, WandbLogger
from PIL import Image

from uq_lightning.callbacks.loggers import forgiving
from uq_lightning.core.files import replacing
from uq_lightning.evaluations.section import ReportSection


class ChartFolder(Callback):
    """Among a Trainer's callbacks, it keeps the latest of each chart and gallery as `<folder>/<key>.png`."""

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
