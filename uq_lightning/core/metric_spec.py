"""The one declaration of a metric, which the report, the model card, `uq-compare` and training all read."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

PER_IMAGE = "metric_"  # begins the column of `scores.csv` that holds a metric's `per_image`

# What a key may have after a metric's name and still be that metric: `aurc_one_pass`, `mae@0.5`. Not so `mae_gain`.
_VARIANTS = r"(_onset-?\d+)?(_one_pass|_median|_kept|_by_patient)?(@[\d.]+)?(/dataloader_idx_\d+)?"


@dataclass(frozen=True)
class MetricSpec:
    """A metric, under its key in a task's `metrics`. A `{}` in the key and the title stands for a number.

    Attributes:
        higher_is_better: None for one that has a target instead, as coverage does.
        per_image: For one that is a mean over images, from a record to each image's value. Every validation logs
            such a metric, and its interval is a bootstrap over patients.
        main: Whether the progress line and `uq-compare` show it unasked.
        compared: Whether a comparison's page shows its test value, though it is not `main`.
    """

    title: str
    higher_is_better: bool | None
    per_image: Callable[..., np.ndarray] | None = None
    main: bool = True
    compared: bool = False

    @property
    def heading(self) -> str:
        return self.title[:1].upper() + self.title[1:]


def declared_among(keys: Collection[str], specs: Mapping[str, MetricSpec], prefix: str) -> dict[str, MetricSpec]:
    """The spec of each key that is `prefix` + a declared name, in the order of `specs`, with titles filled in."""
    found = {}
    for name, spec in specs.items():
        for key in keys:
            if match := re.fullmatch(re.escape(prefix) + _pattern(name), key):
                found[key] = replace(spec, title=spec.title.replace("{}", "".join(match.groups())))
    return found


def spec_of(key: str, specs: Mapping[str, MetricSpec]) -> MetricSpec | None:
    """The metric of which a logged key is a variant, as `val/tta_accuracy_one_pass` is of `accuracy`."""
    names = [name for name in specs if re.search(f"(^|[/_]){_pattern(name)}{_VARIANTS}$", key)]
    return specs[max(names, key=len)] if names else None


def _pattern(name: str) -> str:
    return re.escape(name).replace(r"\{\}", r"(-?[\d.]+)")
