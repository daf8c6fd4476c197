"""`MODEL_CARD.md`: what a clinic must know of a model. It names no image, patient or path."""

import re
from typing import Any

import jinja2

from uq_lightning.models.model import Model

_FIGURES = {
    "accuracy": "accuracy",
    "kappa": "kappa",
    "auc": "AUC",
    "sensitivity": "sensitivity",
    "specificity": "specificity",
    "ppv": "PPV",
    "npv": "NPV",
    "prevalence": "prevalence",
    "ece": "calibration error",
    "mae": "mean absolute error",
    "rmse": "root mean squared error",
    "referred": "share referred",
    "error_kept": "error among those kept",
    "reviewed": "share for review",
    "missed": "share of the diseased called negative",
    "set_coverage": "coverage of the sets",
    "set_missed": "share of findings that the sets miss",
    "interval_coverage": "coverage of the intervals",
    "interval_width": "width of the intervals",
    "flagged": "share flagged as unfamiliar",
}
_UNITS = {"screening": "by image", "patient": "by patient", "familiarity": ""}


def card(model: Model, described: dict[str, Any], metrics: dict[str, Any], checked: str) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("uq_lightning.export", "."),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["text"] = _as_text
    rules, origin = described["rules"], model.provenance
    return environment.get_template("card.md").render(
        described,
        shown=model.classes.shown if model.classes else described["names"],
        networks=[getattr(each, "name", type(each).__name__) for each in model.architectures],
        learnt_from=origin.count,
        foreign=origin.foreign,
        metrics=metrics,
        figures=_figures(metrics, described["names"] if model.task.gives("findings") else []),
        steps=[step.explain() for step in model.posthoc],
        warnings=list(filter(None, (step.warning() for step in model.posthoc))),
        screens=any("screening" in each for each in (rules, *rules.get("findings", {}).values())),
        gives_radius=model.gives_radius,
        checked=checked,
    )


def _figures(metrics: dict[str, Any], findings: list[str]) -> list[tuple[str, str, str]]:
    titles = _FIGURES | {
        key[5:]: f"accuracy certified at radius {key.partition('@')[2]}"
        for key in metrics
        if re.fullmatch(r"test/certified_accuracy@[\d.]+", key)
    }
    rows = []
    for finding in ("", *findings):
        for unit, by in {"": "", **_UNITS}.items():
            for name, title in titles.items():
                key = "/".join(filter(None, ("test", finding, unit, name)))
                if metrics.get(key) is not None:
                    ends = (metrics.get(f"{key}_{end}") for end in ("low", "high"))
                    interval = " to ".join(f"{end:.3g}" for end in ends if end is not None)
                    rows.append((", ".join(filter(None, (finding, title, by))), f"{metrics[key]:.3g}", interval))
    return rows


def _as_text(value: object) -> str:
    """Users' names must not become Markdown or HTML."""
    return re.sub(r"([\\`*_\[\]<>|&!#~])", r"\\\1", " ".join(str(value).split()))
