"""What the studies share: running the real commands, and printing tables."""

import json
import subprocess
import sys
from pathlib import Path


def figures(command, folder, *settings):
    """Run a command in `folder`, and give its `metrics.json`.

    It runs as a sweep of one job, so `uq-train` skips a run that has finished with the same settings.
    """
    place = (f"output_dir={folder.parent}", f"hydra.sweep.subdir={folder.name}")
    subprocess.run([Path(sys.executable).with_name(command), "-m", *settings, *place], check=True, stdout=sys.stderr)
    return json.loads((folder / "metrics.json").read_text())


def print_table(rows):
    """Dicts with the same keys, as Markdown."""
    for cells in (rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)):
        print(f"| {' | '.join(map(str, cells))} |")
    print(flush=True)
