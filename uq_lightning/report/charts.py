"""Drawing charts and images."""

import io
import warnings
from functools import singledispatch

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from uq_lightning.evaluations.findings import Chart, Lines, Matrix

_STYLE = {
    "text.parse_math": False,  # a class may be called $x_1$
    "svg.fonttype": "none",  # the browser then finds a font for any script
    "svg.hashsalt": "uq-lightning",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


def render(chart: Chart, format: str) -> bytes:
    """A chart as an `svg`, which leaves the title to its page, or as a `png`."""
    with mpl.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(4.8, 3.7), layout="constrained")
        axes = figure.subplots()
        axes.set(xlabel=chart.x_label, ylabel=chart.y_label, title=chart.title if format == "png" else "")
        _draw(chart, axes)
        file = io.BytesIO()
        figure.savefig(file, format=format, dpi=150, metadata={"Date": None} if format == "svg" else None)
    return file.getvalue()


def thumbnail(image: np.ndarray) -> bytes:
    """`[channels, H, W]` in [0, 1] as a PNG of at most 192 pixels a side."""
    pixels = (255 * image.clip(0, 1)).round().astype(np.uint8).transpose(1, 2, 0)
    picture = Image.fromarray(pixels[..., 0] if len(image) == 1 else pixels)
    picture.thumbnail((192, 192))
    file = io.BytesIO()
    picture.save(file, "png")
    return file.getvalue()


@singledispatch
def _draw(chart: Chart, axes: Axes) -> None:
    raise NotImplementedError(type(chart))


@_draw.register
def _(chart: Lines, axes: Axes) -> None:
    legend, drawn = [], 0
    for series in chart.series:
        colour = "0.55" if series.style == "guide" else f"C{drawn if series.colour is None else series.colour}"
        drawn += series.style != "guide"
        line = {"dashed": "--", "guide": ":", "points": "o"}.get(series.style, "-" if np.size(series.x) > 1 else "o")
        steps = "steps-post" if series.style == "steps" else "default"
        (handle,) = axes.plot(series.x, series.y, line, color=colour, drawstyle=steps, linewidth=1.4, markersize=4)
        if series.band and series.style == "points":
            axes.vlines(series.x, *series.band, color=colour, alpha=0.4)
        elif series.band:
            axes.fill_between(series.x, *series.band, color=colour, alpha=0.15, linewidth=0)
        if series.label:
            legend.append((handle, _short(series.label, 44)))
    axes.grid(alpha=0.2)
    if legend:
        axes.legend(*zip(*legend, strict=True), fontsize=8, ncols=1 + len(legend) // 8)


@_draw.register
def _(chart: Matrix, axes: Axes) -> None:
    shares = chart.counts / chart.counts.sum(1, keepdims=True).clip(min=1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    names, ticks = [_short(name, 18) for name in chart.names], range(len(chart.names))
    axes.set_xticks(ticks, names, **({"rotation": 45, "ha": "right"} if max(map(len, names)) > 3 else {}))  # type: ignore[arg-type]
    axes.set_yticks(ticks, names)
    size = 8 if len(names) <= 12 else 5
    for row, column in np.argwhere(chart.counts):
        colour = "white" if shares[row, column] > 0.55 else "black"
        axes.text(column, row, str(chart.counts[row, column]), ha="center", va="center", color=colour, size=size)


def _short(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"
