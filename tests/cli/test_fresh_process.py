"""The other tests call the commands in a process that has imported everything, which a user's has not."""

import lzma
import pkgutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
from support import BARE, OF_ONE_FEATURE, save_image

import uq_lightning as uq
from uq_lightning.core.settings import _STORABLE

FORMATS = Path(__file__).parents[1] / "formats"
FINDING = """
import sys
from importlib import import_module
from uq_lightning import load
from uq_lightning.core.settings import stored_class
for module, name in (word.split(":") for word in sys.argv[1:]):
    if module.startswith("uq_lightning.training"):  # only a module's checkpoint names these
        import_module("uq_lightning.training")
    assert stored_class(name).__module__ == module
    assert "lightning" not in sys.modules or module.startswith("uq_lightning.training"), name
"""
# Each command gets a copy of a process that has imported the slow libraries, and nothing of this package.
FORKING = """
import os, shlex, sys, pandas, torch, torchvision, torch._dynamo
from importlib.metadata import entry_points
for line in sys.argv[1:]:
    if not os.fork():
        sys.argv = shlex.split(line)
        entry_points(group="console_scripts")[sys.argv[0]].load()()
        assert sys.argv[0] not in ("uq-predict", "uq-eval") or "lightning" not in sys.modules
        os._exit(0)
    assert os.wait()[1] == 0, line
"""
WITHOUT = """
import pkgutil, sys
from importlib import import_module
sys.modules.update(dict.fromkeys(sys.argv[1].split()))
import uq_lightning
for module in pkgutil.walk_packages(uq_lightning.__path__, "uq_lightning."):
    if module.name != "uq_lightning.cli.search":  # a subclass of Optuna's, which only its sweeper loads
        import_module(module.name)
from support import run
assert run("uq-train", *sys.argv[2:], "output_dir=run") == 0
assert run("uq-export", "checkpoint=run", "output_dir=export") == 2
"""


def test_what_one_feature_needs_stops_no_import_and_no_other_feature(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(FORMATS.parent))
    command = [sys.executable, "-c", WITHOUT, " ".join(OF_ONE_FEATURE), *BARE]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert "pip install onnx onnxruntime onnxscript" in done.stderr


def test_every_stored_class_is_found_with_nothing_imported():
    for module in pkgutil.walk_packages(uq.__path__, "uq_lightning."):
        import_module(module.name)
    names = sorted(
        (f"{kind.__module__}:{name}" for name, kind in _STORABLE.items()), key=lambda name: ".training." in name
    )
    assert "uq_lightning.tasks.multilabel.each_finding:EachFinding" in names
    subprocess.run([sys.executable, "-c", FINDING, *names], check=True)


def test_each_command_opens_a_model_with_nothing_imported(tmp_path):
    """`uq-train` is in `test_installed`, and `uq-dashboard` opens no model."""
    save_image(tmp_path / "a.png", np.arange(64).reshape(8, 8))
    (tmp_path / "multilabel.pt").write_bytes(lzma.decompress((FORMATS / "1-probes" / "multilabel.pt.xz").read_bytes()))
    kinds = FORMATS / "1-kinds"
    lines = {
        "predicted/predictions.csv": f"uq-predict 'checkpoint={kinds}/multilabel.pt' input=a.png",
        "exported/model.onnx": "uq-export checkpoint=multilabel.pt count=2",
        "tested/metrics.json": f"uq-eval 'checkpoint={kinds}/regression.pt' repeat=false",
        "sampled": f"uq-sample 'checkpoint={FORMATS}/1/flow.pt' count=1",
        "compared": "uq-compare tested",
    }
    commands = [f"{line} output_dir={Path(written).parts[0]}" for written, line in lines.items()]
    subprocess.run([sys.executable, "-c", FORKING, *commands], cwd=tmp_path, check=True)
    assert [written for written in lines if not (tmp_path / written).exists()] == []
