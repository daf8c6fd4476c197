"""The trial of a GPU, on a CPU."""

import json
import subprocess
import sys
from pathlib import Path

from support import OF_ONE_FEATURE

SCRIPTS = Path(__file__).parents[2] / "scripts"


def test_the_trial_runs_from_a_folder_of_wheels(tmp_path):
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    subprocess.run([sys.executable, SCRIPTS / "pack_wheels", tmp_path / "wheels", "--python", version], check=True)
    trial = [sys.executable, SCRIPTS / "try_gpu", "--wheels", "wheels", "--json", "found.json"]
    done = subprocess.run(trial, cwd=tmp_path, check=False)
    steps = json.loads((tmp_path / "found.json").read_text())["steps"]
    assert {name: step for name, step in steps.items() if not step["passed"]} == {}
    assert done.returncode == 0
    distributed = steps["DDP with gloo, processes: 1"]
    assert distributed["val/nll"] == distributed["the CPU's"]
    assert len(steps["benchmark"]["rows"]) == 5
    studies = {f"study={path.stem}" for path in (SCRIPTS.parent / "conf" / "study").glob("*.yaml")}
    assert {name for name in steps if name.startswith("study=")} == studies


def test_the_tests_are_collected_without_the_packages_of_single_features():
    program = "import sys, pytest; sys.modules.update(dict.fromkeys(sys.argv[1:])); sys.exit(pytest.main(['--co']))"
    command = [sys.executable, "-c", program, *OF_ONE_FEATURE]
    done = subprocess.run(command, cwd=SCRIPTS.parent, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-5000:]
    assert "needs imagecodecs" in done.stdout
    assert "test_training_on_a_gpu" in done.stdout
