"""Each page's commands and Python, as they are written, on tiny data and with the work cut down."""

import re
import shlex
import shutil
from functools import partial
from pathlib import Path

import pytest
import timm
import torch
from support import clinic, run

from uq_lightning.cli import evaluate, train

ROOT = Path(__file__).parents[2]
MOST = {"max_images": 2, "count": 2, "size": 32, "max_classes": 0, "draws": 2}


def cut(value, key=""):
    if isinstance(value, dict):
        return {name: cut(each, name) for name, each in value.items()}
    if isinstance(value, list):
        return [4] if key in ("widths", "hidden", "severities") else list(map(cut, value))
    if key == "name" and str(value).startswith(("resnet", "vit_")):
        return "test_resnet"
    if key in MOST and (value or key != "draws"):  # no draws means the checkpoint's own
        return min(value or MOST[key], MOST[key])
    return {"pretrained": False, "val_check_interval": 1.0}.get(key, value)


def cut_down(resolve, composed):
    config = cut(resolve(composed))
    if config["trainer"].get("max_steps"):
        config["trainer"]["max_steps"] = 2
    # The usual evaluations are the slowest part of so small a run, and have tests of their own.
    usual = ("calibration", "referral", "examples", "onsets", "augmentation", "discrimination")
    for group in {"callbacks", "evaluations"} & set(config):
        config[group] = {name: each for name, each in config[group].items() if name not in usual}
    return config


def blocks(page):
    return re.findall(r"```(sh|python)\n(.*?)```", page.read_text(encoding="utf-8"), re.S)


@pytest.mark.parametrize(
    "page", list(filter(blocks, [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))])), ids=lambda page: page.name
)
def test_a_page(page, digits_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for command in (train, evaluate):
        monkeypatch.setattr(command, "resolve", partial(cut_down, command.resolve))
    clinic(tmp_path / "deepdrid", 15)
    shutil.copytree("deepdrid", "deepdrid-512")
    for folder, labels in (("FOLDER", "labels.csv"), ("NEW_FOLDER", "new_labels.csv")):
        shutil.copytree("deepdrid/images", folder)
        shutil.copy("deepdrid/labels.csv", labels)
    torch.save(timm.create_model("test_resnet", num_classes=5).state_dict(), "own.pt")
    if not any("output_dir=RUN" in code for _, code in blocks(page)):
        shutil.copytree(digits_run, "RUN")
    for name, content in re.findall(r'```\w+ title="(.+?)"\n(.*?)```', page.read_text(encoding="utf-8"), re.S):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content, encoding="utf-8")
    for language, code in blocks(page):
        if language == "python":
            exec(code, {"__name__": "manual"})
        lines = code.replace("\\\n", " ").splitlines() if language == "sh" else ()
        for words in (shlex.split(line, comments=True) for line in lines if line.startswith("uq-")):
            if "hydra/launcher=slurm" in words:  # scripts/try_slurm runs it; here its settings are checked
                words = [*(word for word in words if word not in ("-m", "seed=0,1,2")), "--cfg", "all"]
            assert run(*(re.sub(r"n_trials=\d+", "n_trials=1", word) for word in words)) == 0, words
