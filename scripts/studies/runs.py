"""What the studies share: running the real commands, and printing tables."""

import json
import os
import subprocess
import sys
from pathlib import Path

from uq_lightning.data.image_set import ImageSet


def figures(command, folder, *settings):
    """Run a command in `folder`, and give its `metrics.json`.

    It runs as a sweep of one job, so `uq-train` skips a run that has finished with the same settings.
    """
    place = (f"output_dir={folder.parent}", f"hydra.sweep.subdir={folder.name}")
    subprocess.run([Path(sys.executable).with_name(command), "-m", *settings, *place], check=True, stdout=sys.stderr)
    return json.loads((folder / "metrics.json").read_text())


def cost(command, *settings):
    """Run a command, and give its processor time and peak memory."""
    job = subprocess.Popen([Path(sys.executable).with_name(command), *settings], stdout=sys.stderr)
    _, status, usage = os.wait4(job.pid, 0)
    assert status == 0
    return f"{usage.ru_utime + usage.ru_stime:.0f} s, {usage.ru_maxrss * 1024 / 1e9:.2f} GB"


def own_split(model, *names):
    """Splits of the images that the model was trained and tested with."""
    catalogue = model.provenance.catalogue(model.task)
    return ImageSet.of(catalogue, model.preprocessing, model.classes).subset(
        catalogue.rows["split"].isin(names).to_numpy()
    )


def print_table(rows):
    """Dicts with the same keys, as Markdown."""
    for cells in (rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)):
        print(f"| {' | '.join(map(str, cells))} |")
    print(flush=True)
