"""Each page's commands and Python, as they are written, on tiny data and with the work cut down."""

import re
import runpy
import shlex
import shutil
import sys
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
import yaml
from shortened import shorten
from support import clinic, metrics, predictions, retina, run, save_image

ROOT = Path(__file__).parents[2]


def blocks(page):
    """Those that run this package, and not pip."""
    found = re.findall(r"```(sh|python)\n(.*?)```", page.read_text(encoding="utf-8"), re.S)
    return [(language, code) for language, code in found if language == "python" or re.search("^uq-", code, re.M)]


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


def write_a_second_site():
    shutil.rmtree("NEW_FOLDER")
    clinic(Path("second"), 60, seed=1)
    Path("second/images").rename("NEW_FOLDER")
    Path("second/labels.csv").replace("new_labels.csv")
    for name in ("earlier.csv", "later.csv"):
        scores = np.random.default_rng(len(name)).random(30)
        pd.DataFrame({"score": scores, "malignant": scores + scores[::-1] / 2 > 0.8}).to_csv(name, index=False)


PAGES = [pytest.param(ROOT / "README.md", marks=pytest.mark.charts), *filter(blocks, sorted(ROOT.glob("docs/**/*.md")))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page(page, digits_run, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shorten(monkeypatch, keeps_figures=page.name == "README.md")
    clinic(tmp_path / "deepdrid", 15)
    shutil.copytree("deepdrid", "deepdrid-512")
    for folder, labels in (("FOLDER", "labels.csv"), ("NEW_FOLDER", "new_labels.csv")):
        shutil.copytree("deepdrid/images", folder)
        shutil.copy("deepdrid/labels.csv", labels)
    if page.name == "sites.md":
        write_a_second_site()
    if page.name == "flows.md":
        for name in ("wine.csv", "new.csv"):
            pd.DataFrame(np.random.default_rng(0).random((200, 3)), columns=["a", "b", "c"]).to_csv(name, index=False)
    if page.name == "segmentation.md":
        shutil.copytree("FOLDER", "FRAMES")
        for path in Path("FRAMES").iterdir():
            save_image(Path("MASKS", path.name), retina()[..., 0] > 0)
    torch.save(timm.create_model("test_resnet", num_classes=5).state_dict(), "own.pt")
    if not any("output_dir=RUN" in code for _, code in blocks(page)):
        shutil.copytree(digits_run, "RUN")
    for name, content in re.findall(r'```\w+ title="(.+?)"\n(.*?)```', page.read_text(encoding="utf-8"), re.S):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content, encoding="utf-8")
        monkeypatch.delitem(sys.modules, Path(name).stem, raising=False)  # another page's file of that name
        if "__main__" in content:
            runpy.run_path(name, run_name="__main__")
    for language, code in blocks(page):
        if language == "python":
            exec(code, {"__name__": "manual"})
        lines = code.replace("\\\n", " ").splitlines() if language == "sh" else ()
        for words in (shlex.split(line, comments=True) for line in lines if line.startswith("uq-")):
            # scripts/try_slurm and test_studies.py run these; here their settings are checked
            if any(word.startswith(("hydra/launcher=slurm", "study=")) for word in words):
                words = [*(word for word in words if word not in ("-m", "seed=0,1,2")), "--cfg", "all"]
            assert run(*(re.sub(r"n_trials=\d+", "n_trials=1", word) for word in words)) == 0, words
    for path in Path().rglob("predictions.csv"):
        check_results(path.parent)
    if page.name == "smoothing.md":  # its program prints two certified accuracies
        assert [float(each) > 0.6 for each in re.findall(r"^0\.\d+$", capsys.readouterr().out, re.M)] == [True, True]
    if page.name == "README.md":
        check_the_readmes_screening()


OPTIONS = [path.relative_to(ROOT / "conf") for path in sorted(ROOT.glob("conf/*/**/*.yaml"))]


@pytest.fixture(scope="module")
def hook():
    return runpy.run_path(str(ROOT / "scripts" / "config_reference.py"))


def test_the_config_reference_has_every_group_option_and_setting(hook):
    written = (ROOT / "docs" / "config.md").read_text(encoding="utf-8")
    assert set(re.findall(r"^\| `(\S+)` \|", written, re.M)) == {option.parent.as_posix() for option in OPTIONS}
    page = hook["on_page_markdown"](written)
    shown = dict(re.findall(r"^### `(\S+)`\n.*?```yaml\n(.*?)```", page, re.M | re.S))
    assert {name: yaml.safe_load(text) for name, text in shown.items()} == {
        f"{option.parent.as_posix()}={option.stem}": yaml.safe_load((ROOT / "conf" / option).read_bytes())
        for option in OPTIONS
    }
    scripts = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["scripts"]
    assert set(re.findall(r"^### (uq-\w+)$", page, re.M)) == set(scripts)
    assert "### `logger=csv`\n\nLog metrics to a CSV file under the run's logs folder. **A default" in page


def test_every_option_begins_by_saying_what_it_is(hook):
    assert [option for option in OPTIONS if not hook["split"](ROOT / "conf" / option)[0]] == []
