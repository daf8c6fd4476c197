"""A comparison as it fits a terminal: for each kind of model, a row for each group and a few metrics."""

import textwrap
from collections.abc import Iterator

import pandas as pd

from uq_lightning.report.comparison import Comparison

_MOST_METRICS, _MOST_SETTINGS = 4, 3
_LEADING = ("network.name", "model._target_", "network._target_", "predictor._target_")


def overview(comparison: Comparison, width: int) -> str:
    """The text that `uq-compare` prints, with no line wider than `width`."""
    kinds: dict[str, list[str]] = {}
    for name, runs in comparison.groups.items():
        kinds.setdefault(next((run.kind for run in runs if run.metrics), "Unfinished"), []).append(name)
    parts = ["\n".join(_of_one_kind(comparison, kind, names, width)) for kind, names in kinds.items()]
    return "\n\n".join(parts)


def _of_one_kind(comparison: Comparison, kind: str, names: list[str], width: int) -> Iterator[str]:
    yield kind
    keys = [key for key in comparison.shown if any(comparison.cell(name, key) for name in names)]
    if not comparison.keys:
        keys = comparison.leading(keys, names)[:_MOST_METRICS]
    about = {name: comparison.about[name] for name in names}
    cells = {key: [comparison.cell(name, key) for name in names] for key in keys}
    table = pd.DataFrame({"finished": [each["finished"] for each in about.values()]} | cells, names)
    yield from (line.rstrip(" \\")[:width] for line in table.to_string(line_width=width).splitlines() if line)
    differing = [key for key in comparison.differences[names[0]] if len({each[key] for each in about.values()}) > 1]
    differing.sort(key=lambda key: key not in _LEADING)
    for name, own in about.items():
        settings = [f"{key}={own[key] or 'null'}"[:60] for key in differing[:_MOST_SETTINGS]]
        more = [f"and {len(differing) - _MOST_SETTINGS} more"] * (len(differing) > _MOST_SETTINGS)
        yield from wrapped(f"{name} ({own['runs']}){':' * bool(settings)} {', '.join(settings + more)}", width)
    for each in comparison.paired.differences:
        if each.group in names and each.key in keys:
            yield from wrapped(f"{each.group} less {each.baseline}, {each.key}: {each.metric.in_full}", width)


def wrapped(text: str, width: int) -> list[str]:
    return textwrap.wrap(text, width, subsequent_indent="    ")
