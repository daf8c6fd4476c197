"""`MODEL_CARD.md`: what a clinic must know of a model. It names no image, patient or path."""

import re
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import jinja2

from uq_lightning.core.errors import InputError
from uq_lightning.core.files import model_name
from uq_lightning.core.metric_spec import MetricSpec, declared_among
from uq_lightning.evaluations.verdict import VERDICTS
from uq_lightning.export.rules import export_of
from uq_lightning.models.model import Model
from uq_lightning.report.runs import Run

_UNITS = {"": "", "screening": "by image", "patient": "by patient"}
_BESIDES = {"patient/sensitivity": "sensitivity by patient", "patient/specificity": "specificity by patient"}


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
    """Escape a user's text, so that it cannot become Markdown or HTML."""
    return re.sub(r"([\\`*_\[\]<>|&!#~])", r"\\\1", " ".join(str(value).split()))


def own_metrics(file: Path) -> dict[str, Any]:
    """The metrics of the run that wrote this model file. A copied file gets none: it may lie beside another's."""
    is_in_its_run = file.name == "model.pt" and file.with_name("config.yaml").exists()
    return (Run.read(file.parent).metrics or {}) if is_in_its_run else {}


def validated_sites(model: Model, file: Path, metrics: dict[str, Any], folders: Sequence[Path]) -> list[dict[str, Any]]:
    """The card's table of sites: that of the model's own `metrics`, and then each of these `uq-eval` folders."""
    sites = [_site(model, model.provenance.site or "Where it was trained", metrics)] if metrics else []
    for folder in folders:
        run = Run.read(folder)
        if run.metrics is None or "model" not in run.predictions:
            raise InputError(f"validations: {folder} holds no results of `uq-eval checkpoint=`.")
        if set(run.predictions["model"]) != {model_name(file)}:
            raise InputError(f"validations: the results in {folder} are of another model than {file}.")
        if run.labels.empty and "test/patient/count" not in run.metrics:
            raise InputError(f"validations: the images in {folder} had no labels, so they validate nothing.")
        sites.append(_site(model, folder.resolve().name, run.metrics))
    return sites


def _site(model: Model, name: str, metrics: dict[str, Any]) -> dict[str, Any]:
    targets = {target.key: target for step in model.posthoc for target in step.targets()}
    findings = []
    for key, title in (_BESIDES | {key: target.title for key, target in targets.items()}).items():
        own = f"test/{key}_by_patient" if f"test/{key}_by_patient" in metrics else f"test/{key}"
        if metrics.get(own) is None or f"{own}_low" not in metrics:
            continue
        text = f"{title} {metrics[own]:.1%} ({metrics[f'{own}_low']:.1%} to {metrics[f'{own}_high']:.1%})"
        if key in targets and (verdict := f"test/{targets[key].verdict_key}") in metrics:
            text += f", target {VERDICTS[metrics[verdict]]}"
        findings.append(text)
    patients = metrics.get("test/patient/count") or metrics.get("test/flow/analysed/patients")
    return {"site": name, "images": metrics["test/images"], "patients": patients, "findings": findings}
