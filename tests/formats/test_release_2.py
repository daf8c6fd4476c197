"""What release 0.2.0 wrote on the data of `clinic.py`, beside its plain models. These files are never written again."""

import io
import json
import lzma
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from formats.clinic import write_clinic
from sklearn.datasets import load_digits
from support import metrics, run

import uq_lightning as uq
from uq_lightning.report.runs import changed_settings, read_settings

DIGITS = torch.from_numpy(load_digits().images[:6, None] / 16).float()
FILES = [f"clinic/images/{number:02}.png" for number in range(60)]


@pytest.fixture(autouse=True)
def _beside_the_data(tmp_path, monkeypatch):
    """The stored files name it by relative paths."""
    monkeypatch.chdir(tmp_path)
    write_clinic(Path("clinic"))


def unpack(kind):
    stored = Path(__file__).with_name(f"2-{kind}")
    for path in filter(Path.is_file, stored.rglob("*")):
        copy = Path(str(path.relative_to(stored)).removesuffix(".xz"))
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes())


def command():
    return "uq-train", *Path("command.txt").read_text().split()


def assert_as_stored(table, path):
    ours, stored = pd.read_csv(io.StringIO(table.to_csv(index=False))), pd.read_csv(path)
    pd.testing.assert_frame_equal(ours[stored.columns], stored, False, atol=1e-4)


@pytest.mark.parametrize("kind", ["classifier", "heat"])
def test_a_run_with_the_default_callbacks_ends_as_if_it_had_not_been_stopped(kind, capsys):
    unpack(kind)
    assert run(*command()) == 0
    assert "Resuming at step 7" in capsys.readouterr().out
    expected, found = json.loads(Path("uninterrupted.json").read_text()), metrics(Path(kind))
    expected["metrics"].pop("val/certified_radius_ceiling", None)  # stages now reach the ceiling of fixed draws
    assert {key: found[key] for key in expected["metrics"]} == pytest.approx(expected["metrics"], rel=0.01, abs=1e-6)
    history = torch.load(f"{kind}/checkpoints/last.ckpt")["logs"][0]  # a callback has gone on counting validations
    assert {key: [row["step"] for row in history if key in row] for key in expected["steps"]} == expected["steps"]


def test_a_sweep_takes_a_finished_run_for_finished_and_a_new_run_differs_only_by_the_changed_default(capsys):
    unpack("classifier")
    Path("sweep").mkdir()
    old = Path("classifier").rename("sweep/0")
    (old / "metrics.json").write_text('{"val/nll": 0.5}')
    assert run("uq-train", "-m", *command()[1:], "output_dir=sweep") == 0
    assert "is finished already" in capsys.readouterr().out
    assert run(*command(), "+trainer.max_time='00:00:00:00'") == 143
    changed = changed_settings(read_settings(old), read_settings(Path("classifier")))
    of_the_callback = ["callbacks.augmentation.sequence", "callbacks.augmentation.uncertainty"]
    assert changed == [*of_the_callback, "predictor.sequence", "trainer.max_time"]


def test_a_finished_fold_is_pooled_with_the_others(capsys):
    unpack("folds")
    assert run(*command()) == 0
    assert "Fold 0 is finished already" in capsys.readouterr().out
    assert_as_stored(pd.read_csv("folds/predictions.csv"), "uninterrupted.csv")


@pytest.mark.parametrize("name", ["ClassifierModule", "HeatModule", "FlowModule", "FlowMatchingModule"])
def test_a_modules_checkpoint_gives_its_outputs(name):
    unpack("modules")
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 3))
    own = {"ClassifierModule": {"network": network}, "HeatModule": {"teacher": network}}
    estimated = uq.training.flow.Likelihood(divergence="hutchinson")  # as that release measured
    given = own.get(name, {"flow": uq.flows.MLP(hidden=(4,)).build((2,)), "likelihood": estimated})
    module = getattr(uq.training, name).load_from_checkpoint(f"{name}.ckpt", **given, weights_only=True).eval()
    outputs = module(DIGITS[:2] if name in own else torch.tensor([[0.5, -1.0], [0.0, 2.0]])).flatten().tolist()
    assert outputs == pytest.approx(json.loads(Path("outputs.json").read_text())[name], abs=1e-4)
    if name == "HeatModule":  # it was given HeatLoss(sigma=0.1), and keeps that release's defaults
        assert module.loss == uq.smoothing.HeatLoss(0.1, fit="logits", factor=0.25, noisy=0.0)


def test_a_model_of_uq_calibrate_keeps_the_defaults_of_its_predictor():
    unpack("calibrated")
    model = uq.load("calibrated.pt", network=torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 3)))
    assert (model.predictor.draws, model.predictor.uncertainty) == (128, "iqr")
    assert_as_stored(model.table(model.predict(DIGITS)), "calibrated.csv")


def test_an_ensemble_under_augmentation_predicts_as_it_did():
    unpack("ensemble")
    model = uq.load("model.pt")
    assert_as_stored(model.table(model.predict(FILES[:6])), "model.csv")


def test_a_screening_model_knows_its_images_and_tells_its_site_from_another(capsys):
    unpack("screening")
    model = uq.load("run")
    assert (model.provenance.count, len(np.unique(model.provenance.seen))) == (52, 60)
    write_clinic(Path("bright"), shade=40)
    for site, stored in (("clinic", "reference/april"), ("bright", "results/may")):
        given = f"input={site}/images", f"table={site}/labels.csv", f"output_dir=new/{site}"
        assert run("uq-predict", "checkpoint=run", *given) == 0
        assert ("another camera or site" in "".join(capsys.readouterr())) == (site == "bright")
        ours, theirs = pd.read_csv(f"new/{site}/patients.csv"), pd.read_csv(f"{stored}_patients.csv")
        assert ours["decision"].tolist() == theirs["decision"].tolist()
        assert ours["p_positive"].tolist() == pytest.approx(theirs["p_positive"].tolist(), abs=1e-4)


def test_an_exports_results_raise_the_same_alarm_in_the_monitors_folder():
    unpack("screening")
    stored = json.loads(Path("monitor/monitor.json").read_text())
    assert run("uq-monitor", "checkpoint=run", "reference=reference", "results=results", "output_dir=monitor") == 3
    found = json.loads(Path("monitor/monitor.json").read_text())
    kept = [key for key in stored if not key.endswith(("_low", "_high", "/alarm_at", "/since"))]
    assert [found[key] for key in kept] == pytest.approx([stored[key] for key in kept])
