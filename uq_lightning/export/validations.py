"""Where a model has been tested, and with what result, for its card."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from uq_lightning.core.errors import InputError
from uq_lightning.core.files import model_name
from uq_lightning.evaluations.verdict import VERDICTS
from uq_lightning.models.model import Model
from uq_lightning.report.runs import Run

_BESIDES = {"patient/sensitivity": "sensitivity by patient", "patient/specificity": "specificity by patient"}


def own_metrics(file: Path) -> dict[str, Any]:
    """Those of the run that wrote this model file. One that has been copied may lie beside another model's."""
    is_in_its_run = file.name == "model.pt" and file.with_name("config.yaml").exists()
    return (Run.read(file.parent).metrics or {}) if is_in_its_run else {}


def validated_sites(model: Model, file: Path, metrics: dict[str, Any], folders: Sequence[Path]) -> list[dict[str, Any]]:
    """The site of its own `metrics`, and then each of these folders of `uq-eval`."""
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
