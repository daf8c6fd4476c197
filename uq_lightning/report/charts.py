"""Drawing charts and images."""

import io
import math
import warnings
from typing import Any

import matplotlib as mpl
import numpy as np
import torch
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from uq_lightning.evaluations.section import Chart, Field, Lines, Matrix, Series

_STYLE = {
    "text.parse_math": False,  # a class may be called $x_1$
    "svg.fonttype": "none",  # the browser then finds a font for any script
    "svg.hashsalt": "uq-lightning",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
_PAIRS = mpl.color_sequences["tab20"]
_COLOURS = _PAIRS[::2] + _PAIRS[1::2]  # the usual ten, and then their pale forms


def render(chart: Chart, format: str) -> bytes:
    """A chart as an `svg`, which leaves the title to its page, or as a `png`."""
    with mpl.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(4.8, 3.5), layout="constrained")
        axes = figure.subplots()
        axes.set(xlabel=chart.x_label, ylabel=chart.y_label, title=chart.title if format == "png" else "")
        draw: Any = {Lines: _draw_lines, Matrix: _draw_matrix, Field: _draw_field}[type(chart)]
        draw(chart, axes)
        file = io.BytesIO()
        figure.savefig(file, format=format, dpi=150, metadata={"Date": None} if format == "svg" else None)
    return file.getvalue()


def as_pil(image: np.ndarray) -> Image.Image:
    """A PIL image, from `[channels, H, W]` in [0, 1]."""
    pixels = (255 * image.clip(0, 1)).round().astype(np.uint8).transpose(1, 2, 0)
    return Image.fromarray(pixels[..., 0] if len(image) == 1 else pixels)


def thumbnail(image: np.ndarray, side: int, format: str = "png") -> bytes:
    """The bytes of an image file whose longer side is at most `side`."""
    small, file = as_pil(image), io.BytesIO()
    small.thumbnail((side, side))
    small.save(file, format, quality=90)
    return file.getvalue()


def marked(image: np.ndarray, regions: np.ndarray) -> np.ndarray:
    """An image `[channels, H, W]` with a map `[H, W]` in [0, 1] laid over it in cyan, which tissue never is."""
    opacity = 0.85 * regions**1.5
    return (1 - opacity) * image + opacity * np.array([0.0, 1.0, 1.0])[:, None, None]


def contact_sheet(images: np.ndarray) -> bytes:
    """A PNG of images `[N, channels, H, W]` in rows of eight, enlarged if they are tiny."""
    from torchvision.utils import make_grid

    zoom = max(1, 64 // images.shape[-1])
    return thumbnail(make_grid(torch.from_numpy(images.repeat(zoom, 2).repeat(zoom, 3)), pad_value=1).numpy(), 2048)


def _draw_lines(chart: Lines, axes: Axes) -> None:
    legend, drawn = [], 0
    boxed = [id(series) for series in chart.series if series.style == "boxes"]
    for series in chart.series:
        number = drawn if series.colour is None else series.colour
        colour = "0.55" if series.style == "guide" else _COLOURS[number % len(_COLOURS)]
        drawn += series.style != "guide"
        if series.style == "boxes":
            handle = _boxes(series, axes, colour, boxed.index(id(series)), len(boxed))
        else:
            handle = _line(series, axes, colour)
        if series.label:
            legend.append((handle, _short(series.label, 60)))
    axes.grid(alpha=0.2)
    axes.set_ylim(chart.y_limits)
    if legend:  # below the axes, where it hides no line
        columns = max(1, min(4, 78 // (9 + max(len(label) for _, label in legend))))
        figure: Any = axes.figure
        figure.set_figheight(figure.get_figheight() + 0.17 * math.ceil(len(legend) / columns))
        figure.legend(*zip(*legend, strict=True), fontsize=8, ncols=columns, loc="outside lower center")


def _line(series: Series, axes: Axes, colour: Any) -> Artist:
    line = {"dashed": "--", "guide": ":", "marked": "o-", "points": "o", "dots": "."}.get(
        series.style, "-" if np.size(series.x) > 1 else "o"
    )
    steps: Any = "post" if series.style == "steps" else None
    drawstyle = "steps-post" if steps else "default"
    (handle,) = axes.plot(series.x, series.y, line, color=colour, drawstyle=drawstyle, linewidth=1.4, markersize=3.5)
    if series.band and series.style == "points":
        axes.vlines(series.x, *series.band, color=colour, alpha=0.4)
    elif series.band:
        axes.fill_between(series.x, *series.band, color=colour, alpha=0.15, linewidth=0, step=steps)
    return handle


def _boxes(series: Series, axes: Axes, colour: Any, place: int, count: int) -> Artist:
    """At each x, this is one of `count` boxes side by side."""
    x, y, width = np.asarray(series.x), np.asarray(series.y), 0.8 / count
    pen = {"color": colour, "linewidth": 1.0}
    pens: dict[str, Any] = {f"{part}props": pen for part in ("box", "whisker", "cap", "median")}
    positions = np.unique(x) + (place - (count - 1) / 2) * width
    values = [y[x == each] for each in np.unique(x)]
    drawn = axes.boxplot(values, positions=positions, widths=0.75 * width, whis=(0, 100), manage_ticks=False, **pens)
    axes.locator_params("x", integer=True)
    return drawn["boxes"][0]


def _draw_matrix(chart: Matrix, axes: Axes) -> None:
    shares = chart.counts / chart.counts.sum(1, keepdims=True).clip(min=1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    names, ticks = [_short(name, 18) for name in chart.names], range(len(chart.names))
    axes.set_xticks(ticks, names, **({"rotation": 45, "ha": "right"} if max(map(len, names)) > 3 else {}))  # type: ignore[arg-type]
    axes.set_yticks(ticks, names)
    size = 8 if len(names) <= 12 else 5
    for row, column in np.argwhere(chart.counts):
        colour = "white" if shares[row, column] > 0.55 else "black"
        axes.text(column, row, str(chart.counts[row, column]), ha="center", va="center", color=colour, size=size)


def _draw_field(chart: Field, axes: Axes) -> None:
    extent = (-chart.reach, chart.reach, -chart.reach, chart.reach)
    axes.figure.colorbar(axes.imshow(chart.values, origin="lower", extent=extent, vmin=0, interpolation="bilinear"))


def _short(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"
