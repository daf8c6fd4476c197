"""Each page's commands and Python, as they are written, on tiny data and with the work cut down."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from shortened import shorten
from support import clinic, metrics, predictions, run

ROOT = Path(__file__).parents[2]


def blocks(page):
    return re.findall(r"```(sh|python)\n(.*?)```", page.read_text(encoding="utf-8"), re.S)


def check_results(folder):
    """A classifier's figures are worked out again from the table beside them."""
    table = predictions(folder)
    assert len(table)
    if not {"prediction", "confidence"} <= set(table):
        return
    table = table[table["prediction"].notna()]
    np.testing.assert_allclose(table.filter(regex="^p_(?!positive$)").sum(axis=1), 1, atol=1e-3)
    if (folder / "metrics.json").exists() and "test/accuracy" in (found := metrics(folder)):
        assert found["test/accuracy"] == pytest.approx((table["prediction"] == table["label"]).mean())


def check_the_readmes_screening():
    found, tested = metrics(Path("RUN")), pd.read_csv("RUN/patients.csv")
    assert found["test/patient/count"] == len(tested) == 15
    assert {"test/accuracy", "test/ece", "test/aurc"} <= set(found)
    assert "<img" in Path("RUN/report.html").read_text(encoding="utf-8")
    (written,) = Path("outputs").glob("*/patients.csv")
    decided = pd.read_csv(written)
    assert sorted(decided["patient"]) == list(range(15))
    assert set(decided["decision"]) <= {"positive", "negative", "review"}


PAGES = [pytest.param(ROOT / "README.md", marks=pytest.mark.charts), *filter(blocks, sorted(ROOT.glob("docs/**/*.md")))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page(page, digits_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shorten(monkeypatch, keeps_figures=page.name == "README.md")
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
    for path in Path().rglob("predictions.csv"):
        check_results(path.parent)
    if page.name == "README.md":
        check_the_readmes_screening()
