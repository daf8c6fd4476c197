"""`uq-export`."""

import json
import logging
from pathlib import Path

from omegaconf import DictConfig

from uq_lightning.cli.command import messages, resolve, run_command
from uq_lightning.core.errors import InputError

log = logging.getLogger(__name__)


def main() -> None:
    run_command("export", export)


@messages()
def export(composed: DictConfig) -> None:
    config = resolve(composed)
    if type(config["count"]) is not int or config["count"] < 1:
        raise InputError(f"count must be a whole number, 1 or more, not {config['count']!r}.")
    if config["workers"] is not None:
        raise InputError("An export reads its few images itself, so workers would do nothing.")
    from uq_lightning.export import folder
    from uq_lightning.models.storage import load, model_file

    path, output = model_file(Path(str(config["checkpoint"]))), Path(str(config["output_dir"]))
    names = config["imports"] or []
    model = load(path, imports=names if isinstance(names, list) else [names])
    # A model file that has been copied may lie beside another model's figures.
    is_in_its_run = path.name == "model.pt" and all(
        path.with_name(name).exists() for name in ("config.yaml", "metrics.json")
    )
    metrics = json.loads(path.with_name("metrics.json").read_bytes()) if is_in_its_run else {}
    images = None if config["input"] is None else Path(str(config["input"]))
    checked = folder.export(model, path, metrics, output, images, config["count"])
    log.info("%s\n\nExport: %s\nRun it: python %s FOLDER OUT.csv", checked, output, output / "predict.py")
