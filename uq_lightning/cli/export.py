"""`uq-export`."""

import logging
from pathlib import Path
from typing import Annotated

from omegaconf import DictConfig
from pydantic import Field, StrictInt

from uq_lightning.cli.command import Names, importing, messages, resolve, run_command, validated

log = logging.getLogger(__name__)


def main() -> None:
    run_command("export", export)


@messages()
def export(composed: DictConfig) -> None:
    config = validated(
        resolve(composed, loads_batches=False),
        count=Annotated[StrictInt, Field(ge=1)],
        imports=Names,
        validations=Names,
    )
    with importing():
        from uq_lightning.export import folder
        from uq_lightning.storage.loading import load, model_file

    path, output = model_file(Path(str(config["checkpoint"]))), Path(str(config["output_dir"]))
    model = load(path, imports=config["imports"])
    images = None if config["input"] is None else Path(str(config["input"]))
    checked = folder.export(model, path, list(map(Path, config["validations"])), output, images, config["count"])
    log.info("%s\n\nExport: %s\nRun it: python %s FOLDER OUT.csv", checked, output, output / "predict.py")
