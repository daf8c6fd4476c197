"""`uq-sample`."""

import logging
from pathlib import Path

from omegaconf import DictConfig

from uq_lightning.cli.command import messages, resolve, run_command
from uq_lightning.errors import InputError

log = logging.getLogger(__name__)

MOST = 1_000_000


def main() -> None:
    run_command("sample", sample)


@messages()
def sample(composed: DictConfig) -> None:
    config = resolve(composed)
    folder, count = Path(str(config["output_dir"])), config["count"]
    if type(count) is not int or not 1 <= count <= MOST:
        raise InputError(f"count must be a whole number from 1 to {MOST:,}, not {count!r}.")
    if any(folder.glob("sample*")):
        raise InputError(f"{folder} already holds samples. Choose another output_dir.")
    import pandas as pd

    from uq_lightning.files import replacing
    from uq_lightning.hardware import choose_device
    from uq_lightning.imports import import_named
    from uq_lightning.models.flow import Flow
    from uq_lightning.models.storage import load_kind
    from uq_lightning.report.charts import picture
    from uq_lightning.report.tables import write_csv
    from uq_lightning.runtime import progress

    import_named(config["imports"])
    model = load_kind(Path(str(config["checkpoint"])), Flow).to(choose_device(config["accelerator"]))
    vectors = []
    with progress("Sampling", count) as bar:
        for start in range(0, count, 64):
            size, given = min(64, count - start), {key: config[key] for key in ("temperature", "seed")}
            for number, drawn in enumerate(model.sample(size, **given, start=start).cpu().numpy(), start):
                if model.pixels:
                    with replacing(folder / f"sample_{number:06}.png", durable=False) as file:
                        picture(drawn).save(file, "png")
                else:
                    vectors.append(drawn)
            bar.update(size)
    if vectors:
        write_csv(pd.DataFrame(vectors).add_prefix("x"), folder / "samples.csv")
    log.info("Wrote %d samples to %s", count, folder)
