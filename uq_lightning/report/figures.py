"""The figures of a comparison: its runs' own charts side by side, with each group's seeds as one line and a band."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from uq_lightning.evaluations.section import Lines, Picture, ReportSection, Series
from uq_lightning.report.curve_file import read_curves
from uq_lightning.report.runs import Run

_MOST_PANELS = 8  # groups; with more, as in a search, only the overlaid charts are drawn
_PICTURES = {  # by their files' names, under charts/test
    "draws": "Each row is an image and its first draws, from the most certain image to the least.",
    "paths": "Straighter paths take fewer solver steps.",
    "samples": "Unselected, and from the same noise for every run.",
}


def curve_sections(groups: Mapping[str, Sequence[Run]]) -> list[ReportSection]:
    """Under the titles, and in the order, that the runs' own reports have."""
    charts: dict[tuple[str, str, str], dict[str, list[Lines]]] = {}
    homes: dict[tuple[str, str, str], str] = {}
    for name, runs in groups.items():
        for title, chart in (each for run in runs if run.metrics for each in read_curves(run.folder)):
            if chart.compared != "never" and any(series.style != "guide" for series in chart.series):
                key = chart.title, chart.x_label, chart.y_label
                homes.setdefault(key, title)
                charts.setdefault(key, {}).setdefault(name, []).append(chart)
    sections = {title: ReportSection(title) for title in homes.values()}
    for key, by_group in charts.items():
        has_panels = next(iter(by_group.values()))[0].compared == "panels"
        if not has_panels:
            sections[homes[key]].charts[repr(key)] = _overlaid(by_group, list(groups))
        elif len(by_group) <= _MOST_PANELS:
            sections[homes[key]].charts |= {repr((key, panel.title)): panel for panel in _panels(by_group)}
    return list(sections.values())


def picture_sections(groups: Mapping[str, Sequence[Run]], own_images: bool) -> Iterator[ReportSection]:
    """The draws, paths and samples of each group's first run. Those of a user's own data need `own_images`."""
    firsts = {name: finished[0] for name, runs in groups.items() if (finished := [run for run in runs if run.metrics])}
    for file, caption in _PICTURES.items():
        section = ReportSection(file.title())
        for name, run in list(firsts.items())[:_MOST_PANELS]:
            if not (path := run.folder / "charts" / "test" / f"{file}.png").exists():
                continue
            if not (own_images or run.is_public):
                section.notes = [f"The {file} can show your data. To add them, run uq-compare with images=true."]
            elif (png := path.read_bytes()) not in (picture.png for picture in section.pictures):
                section.pictures.append(Picture(name, caption, png))
        yield section


def over_seeds(seeds: Sequence[Series]) -> Series:
    """The mean of one line over several runs, with a band from the lowest to the highest."""
    first = seeds[0]
    xs, ys = [np.asarray(each.x, float) for each in seeds], [np.asarray(each.y, float) for each in seeds]
    if len(seeds) == 1:
        return first
    if all(np.array_equal(x, xs[0]) for x in xs):
        grid, values = xs[0], np.array(ys)
    elif first.style == "steps":  # a density, which is 0 outside its bins
        grid = np.unique(np.concatenate(xs))
        values = np.array([np.r_[0, y[:-1], 0][np.searchsorted(x, grid, "right")] for x, y in zip(xs, ys, strict=True)])
    elif first.style in ("solid", "dashed", "marked") and (start := max(map(min, xs))) < (end := min(map(max, xs))):
        grid = np.linspace(start, end, 200)  # where every run has a value
        values = np.array([np.interp(grid, x, y) for x, y in zip(xs, ys, strict=True)])
        first = replace(first, style="dashed" if first.style == "dashed" else "solid")
    else:
        pooled = replace(first, x=np.concatenate(xs), y=np.concatenate(ys))
        return pooled if first.style == "boxes" else replace(pooled, style="points")
    band = None if first.style in ("guide", "boxes") else (values.min(0), values.max(0))
    return replace(first, x=grid, y=values.mean(0), band=band)


def _lines(seeds: Sequence[Lines]) -> Iterator[Series]:
    """Each series of one group's chart, over the seeds that have it."""
    alike: dict[tuple[str, str], dict[int, Series]] = {}
    for number, chart in enumerate(seeds):
        for series in chart.series:
            label = re.sub(r"^\d+ draws", "Draws", series.label)  # whose mean number varies, where images stop early
            alike.setdefault((label, series.style), {}).setdefault(number, replace(series, label=label))
    return (over_seeds(list(each.values())) for each in alike.values())


def _overlaid(by_group: Mapping[str, Sequence[Lines]], names: Sequence[str]) -> Lines:
    """Each group's main line in its own colour, beside the baselines of the first group."""
    lines = {name: list(_lines(seeds)) for name, seeds in by_group.items()}
    main = {name: next(series for series in own if series.style != "guide") for name, own in lines.items()}
    drawn = [replace(series, label=name, colour=names.index(name)) for name, series in main.items()]
    first, captions = next(iter(lines)), []
    for series in lines[first]:
        if series is not main[first] and (series.style == "guide" or (series.style == "dashed" and series.label)):
            label = series.label and f"{series.label} ({first})"
            drawn.append(replace(series, label=label, colour=names.index(first), band=None))
    for label in filter(None, dict.fromkeys(series.label for series in main.values())):
        having = [name for name, series in main.items() if series.label == label]
        captions.append(f"{'Each line' if len(having) == len(main) else ', '.join(having)}: “{label}”.")
    if len(main) > 1 and all(np.array_equal(series.y, main[first].y) for series in main.values()):
        captions.append("The groups' lines coincide.")
    if main[first].style == "boxes":
        captions.append("Median, quartiles and extremes.")
    return replace(by_group[first][0], caption=" ".join(captions), series=drawn)


def _panels(by_group: Mapping[str, Sequence[Lines]]) -> list[Lines]:
    """A chart for each group, with all of its lines, on one vertical scale."""
    panels = [
        replace(seeds[0], title=f"{seeds[0].title}: {name}", series=list(_lines(seeds)))
        for name, seeds in by_group.items()
    ]
    values = np.concatenate(
        [np.asarray(series.band or series.y).ravel() for panel in panels for series in panel.series]
    )
    if not (values := values[np.isfinite(values)]).size:
        return []
    margin = 0.05 * np.ptp(values) or 0.05
    return [replace(panel, y_limits=(values.min() - margin, values.max() + margin)) for panel in panels]
