"""What the studies share: running the real commands, and printing tables."""

import json
import subprocess
import sys
from pathlib import Path


def figures(command, folder, *settings):
    """A command's `metrics.json`. It runs unless it has finished already, so a study can be stopped and resumed."""
    folder = Path(folder)
    if not (folder / "metrics.json").exists():
        line = [Path(sys.executable).with_name(command), *settings, f"output_dir={folder}"]
        subprocess.run(line, check=True, stdout=sys.stderr)
    return json.loads((folder / "metrics.json").read_text())


def print_table(rows):
    """Dicts with the same keys, as Markdown."""
    for cells in (rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)):
        print(f"| {' | '.join(map(str, cells))} |")
    print(flush=True)
