"""The scripts, at their smallest."""

import json
import subprocess
import sys
from pathlib import Path

SCRIPTS = Path(__file__).parents[2] / "scripts"


def test_the_trial_of_a_gpu_runs_on_a_cpu(tmp_path):
    done = subprocess.run([sys.executable, SCRIPTS / "try_gpu", "--json", tmp_path / "found.json"], check=False)
    steps = json.loads((tmp_path / "found.json").read_text())["steps"]
    assert {name: step for name, step in steps.items() if not step["passed"]} == {}
    assert done.returncode == 0
    assert steps["gloo, processes: 1"]["val/nll"] == steps["gloo, processes: 1"]["the CPU's"]
    assert len(steps["benchmark"]["rows"]) == 4
