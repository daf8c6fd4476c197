"""Each study runs to its tables, on tiny work."""

import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from shortened import shorten
from support import BARE, clinic, idx, run, save_image

STUDIES = Path(__file__).parents[2] / "scripts" / "studies"
pytestmark = pytest.mark.usefixtures("_commands_in_this_process")


@pytest.fixture
def study(monkeypatch):
    """Imports one, and replaces some of its constants."""
    monkeypatch.syspath_prepend(STUDIES)

    def imported(name, **constants):
        module = import_module(name)
        for constant, value in constants.items():
            monkeypatch.setattr(module, constant, value)
        return module

    return imported


@pytest.fixture
def rows(capfd):
    """Gives the cells of the printed tables' rows, by their first."""

    def read():
        lines = [line for line in capfd.readouterr().out.splitlines() if line.startswith("| ")]
        return {first: rest for first, *rest in (line[2:-2].split(" | ") for line in lines)}

    return read


@pytest.fixture
def mnist(tmp_path):
    (tmp_path / "mnist").mkdir()
    for seed, split in enumerate(("train", "t10k")):
        pixels, labels = np.random.default_rng(seed).integers(0, 256, (100, 28, 28)), np.arange(100) % 10
        for name, array in (("images-idx3", pixels), ("labels-idx1", labels)):
            (tmp_path / "mnist" / f"{split}-{name}-ubyte").write_bytes(idx(array))
    return tmp_path / "mnist"


@pytest.fixture
def cifar(tmp_path):
    random = np.random.default_rng(0)
    for split in ("train", "test"):
        for number in range(130 if split == "train" else 50):
            path = tmp_path / "cifar" / split / str(number % 10) / f"{number}.png"
            save_image(path, random.integers(0, 256, (32, 32, 3)))
    return tmp_path / "cifar"


def test_every_study_is_named_here():
    source = Path(__file__).read_text(encoding="utf-8")
    assert {path.stem for path in STUDIES.glob("*.py") if f'study("{path.stem}"' not in source} == {"runs"}


def test_sequences_and_human_votes(study, rows, tmp_path):
    assert run("uq-train", *BARE, "predictor=augmentation", "predictor.draws=2", f"output_dir={tmp_path}") == 0
    study("sequences", SEEDS=1).main(tmp_path, 8)
    assert rows()["8 Sobol"][0] == "8.0"
    scores = pd.read_csv(tmp_path / "scores.csv", index_col="id").sample(frac=1, random_state=0)
    split = scores["iqr"] > scores["iqr"].median()
    pd.DataFrame({"one": 10, "other": 9 * split}).to_csv(tmp_path / "votes.csv", index_label="image")
    study("human_votes").main(tmp_path / "votes.csv", [tmp_path])
    assert rows()["Draws, iqr"][0].startswith("1.000")


def test_the_studies_of_a_screening_model(study, rows, cifar, tmp_path, monkeypatch):
    shorten(monkeypatch, keeps_figures=False)
    settings = ("experiment=fundus_screening", *clinic(tmp_path), "split.folds=2", "evaluations=[]")
    assert run("uq-train", *settings, f"output_dir={tmp_path / 'run'}") == 0
    study("familiarity").main(tmp_path / "run", tmp_path / "images", cifar, 2)
    assert rows()["Not of the fundus"][3] == "100%"
    study("screening_draws").main(tmp_path / "run", 2)
    assert "The disease, by margin" in rows()


def test_the_ways_to_train_a_flow(study, rows, digits_run, tmp_path, monkeypatch):
    shorten(monkeypatch, keeps_figures=False)
    training = study("flow_objectives")
    monkeypatch.setattr(training, "COMMON", (*training.COMMON, "model.likelihood.solver.method=euler"))
    training.main(tmp_path)
    assert "The same, then likelihood" in rows()
    study("flow_quality", UNFAMILIAR=4).main(tmp_path / "0", {})
    assert "Its own, upside down" in rows()
    study("flow_samples").main(tmp_path / "0", digits_run, tmp_path / "samples.png", 4)
    assert {"Samples", "Test images"} <= set(rows())


def test_the_flow_on_features(study, rows, mnist, cifar):
    study("feature_flow", COUNT=20).main(mnist, cifar, 2)
    assert all(0 <= float(area) <= 1 for area in rows()["Far: the other folder"])


def test_simulated_patients(study, rows):
    study("patients", MOST_REPEATS=3).main()
    assert {"four images", "400", "2 or 8", "Calibration patients", "8"} <= set(rows())


def test_scale(study, rows, tmp_path):
    study("scale", CASES=[(20, 2, 10)]).main(tmp_path)
    assert all(cell.endswith(" GB") for cell in rows()["20 × 2 × 10"])


def test_the_scale_of_a_probe(study, rows, tmp_path):
    recipe = (*study("probe_scale").RECIPE, "network.name=test_resnet", "split.folds=2", "evaluations=[]")
    study("probe_scale", RECIPE=recipe, COUNTS=(80,)).main(tmp_path)
    assert rows()["80"][0].endswith(" GB")


def test_kills(study, rows, tmp_path):
    kills = study("kills", KILLS={("Classifier", 1): 1})
    study("kills", COMMON=(*kills.COMMON, "network.widths=[4]", "trainer.max_steps=18", "network.hidden=8")).main(
        tmp_path
    )
    assert rows()["Classifier-1"][0] == "1"


def test_out_of_distribution_scores(study, rows, tmp_path, mnist, monkeypatch):
    random = np.random.default_rng(0)
    for number in range(240):
        split, name = ("train", "test")[number % 2], ("cat", "bird", "ship")[number // 2 % 3]
        save_image(tmp_path / "cifar" / split / name / f"{6 * number}.jpg", random.integers(0, 256, (32, 32, 3)))
    shorten(monkeypatch, keeps_figures=False)
    module = study("out_of_distribution", COUNT=4)
    flow = (*module.FLOW, "model.likelihood.solver.method=euler", "split.val=0.1", "preprocessing.size=8")
    study("out_of_distribution", FLOW=flow).main(
        tmp_path / "work", tmp_path / "cifar", mnist, tmp_path / "cifar" / "test"
    )
    assert {"energy", "flow on features", "flow on pixels: novelty"} <= set(rows())


def test_scanners(study, rows, tmp_path):
    random = np.random.default_rng(0)
    for name, power in (("home", 1), ("other", 6)):
        scores = random.random(300)
        lines = (f"{row},{score**power},{int(score > random.random())}\n" for row, score in enumerate(scores))
        (tmp_path / f"{name}.csv").write_text("id,score,ill\n" + "".join(lines))
    small = {"REFERENCE": 100, "BEFORE": 20, "STREAMS": 3, "SIMULATIONS": 3, "LENGTH": 20}
    study("scanners", **small).main("ill", "score", tmp_path / "home.csv", tmp_path / "other.csv")
    assert {"Home", "other", "500"} <= set(rows())


def test_a_second_site(study, rows, tmp_path):
    probe = ("experiment=fundus_screening", "network.name=test_resnet", "network.pretrained=false", "split.folds=2")
    settings = (*probe, "preprocessing.size=32", "evaluations=[]", *clinic(tmp_path / "home", 60))
    assert run("uq-train", *settings, f"output_dir={tmp_path}/run") == 0
    clinic(tmp_path / "away", 70, seed=1)
    module = study("sites", SPLITS=2, SAMPLES=2, CHOICES=2, STREAMS=1, GRADED=(60,), SECOND_CAMERA=12)
    with torch.no_grad():
        whole = module.Study(tmp_path / "run", tmp_path / "away" / "images", tmp_path / "away" / "labels.csv")
        for part in (module.notice, module.adapt, module.watch):
            part(whole)
    assert {"The second site", "60", "At once"} <= set(rows())


def test_the_share_of_time_in_the_network(study, rows, tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "support")  # an export has a package of that name
    module = study("interfaces", SIZES={"small": (20, 16, 2, 100, ("network=small", "network.widths=[4]"))})
    layer, images = torch.nn.Conv2d(3, 64, 5), torch.rand(64, 3, 64, 64)
    assert int(module.share_in_limit(lambda: [layer(images) for _ in range(5)]).split("%")[0]) > 50
    assert module.share_in_limit(lambda: sum(range(10**7))).startswith("0%")
    module.main(tmp_path)
    assert {"8 draws", "Attacks", "A flow's samples"} <= set(rows())
