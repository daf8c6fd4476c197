"""`uq-sample`."""

import logging
from pathlib import Path
from typing import Annotated

from omegaconf import DictConfig
from pydantic import Field, StrictInt

from uq_lightning.cli.command import Names, importing, messages, resolve, run_command, validated
from uq_lightning.core.files import Outputs

log = logging.getLogger(__name__)

MOST = 1_000_000


def main() -> None:
    run_command("sample", sample)


@messages()
def sample(composed: DictConfig) -> None:
    config = validated(
        resolve(composed, loads_batches=False), count=Annotated[StrictInt, Field(ge=1, le=MOST)], imports=Names
    )
    folder, count = Path(str(config["output_dir"])), config["count"]
    with importing():
        import pandas as pd

        from uq_lightning.core.hardware import choose_device, hardware_note
        from uq_lightning.core.imports import import_named
        from uq_lightning.core.runtime import progress
        from uq_lightning.report.charts import as_pil
        from uq_lightning.report.tables import write_csv
        from uq_lightning.storage.loading import load_for_command, model_file

    checkpoint, given = Path(str(config["checkpoint"])), {key: config[key] for key in ("temperature", "seed")}
    import_named(config["imports"])
    device = choose_device(config["accelerator"])
    model = load_for_command(checkpoint).to(device)
    log.info(hardware_note(device, model.deployment.precision))
    # All that are there, since the samples of two commands must not mix.
    names = sorted(path.name for pattern in ("sample_[0-9]*.png", "samples.csv") for path in folder.glob(pattern))
    outputs = Outputs(folder, names, model=model_file(checkpoint), settings=given | {"count": count})
    vectors, at_once = [], 4096 if len(model.preprocessing.shape) == 1 else 64
    with outputs.writing() as draft, progress("Sampling", count) as bar:
        for start in range(0, count, at_once):
            size = min(at_once, count - start)
            for number, drawn in enumerate(model.sample(size, **given, start=start).cpu().numpy(), start):
                if drawn.ndim == 3:
                    as_pil(drawn).save(draft / f"sample_{number:06}.png")
                else:
                    vectors.append(drawn)
            bar.update(size)
        if vectors:
            headers = getattr(model.preprocessing, "headers", None)
            # Every digit, since a column may vary by far less than its size.
            write_csv(pd.DataFrame(vectors, columns=headers), draft / "samples.csv", float_format=None)
    log.info("Wrote %d samples to %s", count, folder)
