"""Helpers that several test files share."""

import json
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from PIL import Image

# Packages that a cluster's own environment may lack: those of one feature each, and the peers that tests compare with.
OF_ONE_FEATURE = {"onnx", "onnx_ir", "onnxruntime", "onnxscript", "wandb", "wandb_workspaces", "submitit", "optuna"}
OF_ONE_FEATURE |= {"imagecodecs", "tifffile", "pillow_heif", "pydicom", "pycocotools", "openpyxl", "xlrd", "xlwt"}
OF_ONE_FEATURE |= {"timm", "segmentation_models_pytorch", "imagecorruptions", "jsonargparse", "tensorboard"}
OF_ONE_FEATURE |= {"mapie", "playwright", "psutil", "pytorch_ood", "statsmodels"}

# A short digits run.
QUICK = (
    "experiment=digits",
    "network.widths=[8]",
    "network.hidden=32",
    "trainer.max_steps=30",
    "trainer.val_check_interval=0.5",
    "trainer.accelerator=cpu",
    "predictor.draws=4",
    "callbacks.augmentation.draws=2",
    "evaluations.discrimination.max_classes=0",
)

# The same training without draws, callbacks or evaluations, whose intervals and charts take most of the time.
PLAIN = (*QUICK[:6], "predictor=one_pass", "callbacks=[]", "evaluations=[]")
SCORED = (*PLAIN, "evaluations=[discrimination]", QUICK[-1])
BARE = (*PLAIN, "trainer.max_steps=4")

# Enough for a digits experiment to learn findings or a number.
LEARNS = ("network.widths=[8]", "network.hidden=32", "trainer.max_steps=120", "trainer.val_check_interval=1.0")
LEARNS += ("optimizer.lr=1e-2", "callbacks=[]", "predictor.draws=3")

FLOW = ("experiment=digits_flow", "network.hidden=[32]", "trainer.max_steps=60", "trainer.val_check_interval=0.5")
FLOW += ("optimizer.lr=0.02", "trainer.accelerator=cpu")


def run(command, *arguments):
    """Run a command in this process, and return its exit status."""
    with mock.patch.object(sys, "argv", [command, *map(str, arguments)]), mock.patch.dict("os.environ"):
        try:
            import_module(f"uq_lightning.cli.{command[3:].replace('eval', 'evaluate')}").main()
        except SystemExit as stop:
            return stop.code
    return 0


def start(command, *arguments):
    """Start the installed command in a process of its own."""
    line = [Path(sys.executable).with_name(command), *map(str, arguments)]
    return subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def finish(process):
    """Wait for a started command to succeed, and return its output."""
    try:
        output, _ = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == 0, output
    return output


def without_torch(site, *arguments):
    """Python with these four packages and no other, whose home is `site/home`."""
    (site / "home").mkdir(parents=True, exist_ok=True)
    for name in ("numpy", "onnxruntime", "PIL", "scipy", "numpy.libs", "pillow.libs", "scipy.libs"):
        if not (site / name).is_symlink():
            (site / name).symlink_to(Path(np.__file__).parents[1] / name)
    command = [sys.executable, "-S", *map(str, arguments)]
    variables = {"PYTHONPATH": str(site), "HOME": str(site / "home")}
    return subprocess.run(command, env=variables, capture_output=True, text=True, check=False)


def metrics(folder):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads((folder / "metrics.json").read_text(), parse_constant=refuse)


def predictions(folder):
    return unstamped(pd.read_csv(folder / "predictions.csv", dtype={"id": str, "label": str, "prediction": str}))


def unstamped(table):
    return table.drop(columns=["model", "time"], errors="ignore")


def save_image(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.asarray(pixels, dtype=np.uint8)).save(path)


def idx(array):
    """The content of one of MNIST's files."""
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.astype(np.uint8).tobytes()


def retina(width=96, height=72, x=50, y=36, radius=40, colour=(170, 90, 40)):
    """A plain disc on black, which the frame clips at the top and bottom."""
    rows, columns = np.mgrid[:height, :width] + 0.5
    return (np.hypot(columns - x, rows - y) <= radius)[..., None] * np.array(colour)


def clinic(folder, patients=30, seed=0):
    """Two photographs for each patient, with a spot that grows with the grade; and the settings that name them."""
    random, rows = np.random.default_rng(seed), []
    for patient in range(patients):
        for eye in ("a", "b"):
            pixels, grade = retina(), patient % 5
            pixels[30 : 30 + 4 * grade, 40 : 40 + 4 * grade] = 240
            save_image(folder / "images" / f"{patient}{eye}.png", pixels + random.integers(0, 3, pixels.shape))
            rows.append(f"{patient}{eye},{grade},{patient}\n")
    (folder / "labels.csv").write_text("image,grade,patient\n" + "".join(rows))
    return f"data.images={folder / 'images'}", f"data.labels={folder / 'labels.csv'}"
