"""`MODEL_CARD.md`: what a clinic must know of a model. It names no image, patient or path."""

import re
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import jinja2

from uq_lightning.core.metric_spec import MetricSpec, declared_among
from uq_lightning.export.rules import export_of
from uq_lightning.models.model import Model

_UNITS = {"": "", "screening": "by image", "patient": "by patient"}


def card(model: Model, described: dict[str, Any], metrics: dict[str, Any], checked: str) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("uq_lightning.export", "."),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["text"] = _as_text
    rules, origin, export = described["rules"], model.provenance, export_of(model.task)
    in_use = {None, *rules, *(rule for own in rules.get("findings", {}).values() for rule in own)}
    return environment.get_template("card.md").render(
        described,
        export=export,
        columns=[column for column in export.columns if column.rule in in_use],
        networks=[getattr(each, "name", type(each).__name__) for each in model.architectures],
        learnt_from=origin.count,
        adapted_to=origin.site,
        foreign=origin.foreign,
        metrics=metrics,
        rows=_rows(metrics, model.task.metrics, export.scopes),
        steps=[step.explain() for step in model.posthoc],
        warnings=list(filter(None, (step.warning() for step in model.posthoc))),
        screens="screening" in in_use,
        gives_radius=model.gives_radius,
        checked=checked,
    )


def _rows(
    metrics: dict[str, Any], specs: Mapping[str, MetricSpec], scopes: Sequence[str]
) -> list[tuple[str, str, str]]:
    """The title, value and interval of each declared metric that is defined."""
    defined, rows = [key for key, value in metrics.items() if value is not None], []
    for scope, (unit, by) in product(("", *scopes), _UNITS.items()):
        prefix = "/".join(filter(None, ("test", scope, unit))) + "/"
        for key, spec in declared_among(defined, specs, prefix).items():
            ends = (metrics.get(f"{key}_{end}") for end in ("low", "high"))
            interval = " to ".join(f"{end:.3g}" for end in ends if end is not None)
            rows.append((", ".join(filter(None, (scope, spec.title, by))), f"{metrics[key]:.3g}", interval))
    return rows


def _as_text(value: object) -> str:
    """Users' names must not become Markdown or HTML."""
    return re.sub(r"([\\`*_\[\]<>|&!#~])", r"\\\1", " ".join(str(value).split()))
