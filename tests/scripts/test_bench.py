"""Each group of the benchmark runs, which includes its check against a plain reference. No time is judged."""

import json
import runpy
import sys
from pathlib import Path

import pytest

BENCH = Path(__file__).parents[2] / "scripts" / "bench"
# The rows of each group, but for `busy`, which scripts/try_gpu runs.
ROWS = {"augmentation": 5, "draws": 3, "callback": 1, "renorm": 1, "train": 4, "certify": 2, "heat": 2, "flow": 6}
ROWS |= {"jpeg": 4, "input": 2, "export": 2, "radius": 1, "start": 2, "masks": 3, "ood": 2, "likelihood": 1, "tta": 3}
ROWS |= {"retina": 1}
PEERS = {"augmentation": "kornia", "draws": "torch_uncertainty", "masks": "torch_uncertainty", "flow": "zuko"}
PEERS |= {"certify": "art", "tta": "ttach"}


@pytest.mark.usefixtures("_commands_in_this_process")
@pytest.mark.parametrize("group", ROWS)
def test_a_group(group, tmp_path, monkeypatch):
    if group in PEERS:
        pytest.importorskip(PEERS[group], reason="its peer comes with the `bench` extra")
    monkeypatch.syspath_prepend(BENCH)
    monkeypatch.setattr(sys, "argv", ["bench", "--quick", "--only", group, "--json", str(tmp_path / "found.json")])
    runpy.run_path(str(BENCH / "__main__.py"), run_name="__main__")
    assert len(json.loads((tmp_path / "found.json").read_text())["rows"]) == ROWS[group]
