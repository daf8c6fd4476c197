"""An export decides as its model does, in an environment without PyTorch."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import clinic, run, save_image, without_torch

import uq_lightning as uq
from uq_lightning.export import rules

QUICK = ("callbacks=[]", "evaluations=[]", "trainer.val_check_interval=1.0", "trainer.max_steps=20")
SMALL = (*QUICK, "network.widths=[4]", "network.depth=1", "network.hidden=16")


def test_a_screening_probe_decides_as_uq_predict_does(tmp_path, capsys):
    data, labels = clinic(tmp_path, 30), pd.read_csv(tmp_path / "labels.csv")
    labels.assign(eye=["L", "right"] * 30, visit=[1] * 59 + [2]).to_csv(tmp_path / "labels.csv", index=False)
    probe = ("experiment=fundus_screening", "network.name=test_resnet", "network.pretrained=false", "split.folds=2")
    probe += ("preprocessing.size=32", "screening.sensitivity=0.8", "referral=rate", "sets=raps", "evaluations=[]")
    assert run("uq-train", *probe, *data, f"output_dir={tmp_path}/run") == 0
    assert run("uq-export", f"checkpoint={tmp_path}/run", f"output_dir={tmp_path}/export") == 0
    printed = capsys.readouterr().out
    assert "on 60 images" in printed  # all those of the 30 patients
    assert "the same, also for each patient" in printed
    for path in filter(Path.is_file, (tmp_path / "export").rglob("*")):
        assert not any(text.encode() in path.read_bytes() for text in (str(tmp_path), sys.prefix, "12a.png")), path
    assert "| sensitivity, by patient |" in (tmp_path / "export" / "MODEL_CARD.md").read_text(encoding="utf-8")

    (tmp_path / "images" / "0a.png").write_text("no picture")
    save_image(tmp_path / "images" / "1a.png", np.random.default_rng(0).integers(0, 200, (72, 96, 3)))
    (tmp_path / "images" / "2a.png").rename(tmp_path / "images" / "=2a.png")
    (tmp_path / "labels.csv").write_text((tmp_path / "labels.csv").read_text().replace("\n2a,", "\n=2a,"))
    given = (f"input={tmp_path}/images", f"table={tmp_path}/labels.csv", f"output_dir={tmp_path}/own")
    assert run("uq-predict", f"checkpoint={tmp_path}/run", *given) == 0
    assert without_torch(tmp_path / "site", "-c", "import torch").returncode == 1
    arguments = (tmp_path / "images", tmp_path / "out.csv", "--table", tmp_path / "labels.csv")
    done = without_torch(tmp_path / "site", tmp_path / "export" / "predict.py", *arguments)
    assert done.returncode == 0, done.stderr
    for ours, theirs in {"out_patients.csv": "patients.csv", "out.csv": "predictions.csv"}.items():
        found, expected = (pd.read_csv(tmp_path / each).drop(columns="time") for each in (ours, f"own/{theirs}"))
        pd.testing.assert_frame_equal(found, expected, check_like=True, atol=2e-4)
    assert set(found["reason"].dropna()) == {"uncertain", "unfamiliar", "unreadable"}
    assert "'=2a.png" in set(found["id"])
    assert not list((tmp_path / "site" / "home").iterdir())  # onnxruntime's telemetry would keep its queue there

    table = pd.read_csv(tmp_path / "labels.csv", dtype=str)
    table.assign(patient=["aXb9"] * 2 + ["AxB9"] * 2 + [*table["patient"][4:]]).to_csv(
        tmp_path / "ids.csv", index=False
    )
    script = (
        tmp_path / "export" / "predict.py",
        tmp_path / "images",
        tmp_path / "p.csv",
        "--table",
        tmp_path / "ids.csv",
    )
    assert "--patient-case=matters" in without_torch(tmp_path / "site", *script).stderr
    assert without_torch(tmp_path / "site", *script, "--patient-case=matters").returncode == 0
    assert pd.read_csv(tmp_path / "p_patients.csv")["patient"].isin(["aXb9", "AxB9"]).sum() == 2

    (tmp_path / "images" / "3a.png").unlink()
    done = without_torch(tmp_path / "site", tmp_path / "export" / "predict.py", *arguments)
    assert (done.returncode, "images that are not in" in done.stderr) == (2, True)


def test_an_ensemble_with_augmentation_and_a_check_that_can_fail(tmp_path, capsys, monkeypatch):
    findings = ("experiment=digits_multilabel", *SMALL, "predictor.draws=4")
    assert run("uq-train", "-m", *findings, "seed=0,1", f"output_dir={tmp_path}/sweep") == 0
    refit = ("model=refit", f"checkpoint={tmp_path}/sweep", "sets=findings", "screening=sensitivity", "evaluations=[]")
    assert run("uq-train", *refit, f"output_dir={tmp_path}/run") == 0
    assert run("uq-export", f"checkpoint={tmp_path}/run", f"output_dir={tmp_path}/export") == 0
    assert "64 held-out images" in capsys.readouterr().out

    def hotter(model):
        description = rules.described(model)
        description["rules"]["findings"]["even"]["temperature"] *= 1.01
        return description

    monkeypatch.setattr("uq_lightning.export.folder.described", hotter)
    monkeypatch.setattr(
        "uq_lightning.export.folder.write_graph", lambda _, path: path.symlink_to(tmp_path / "export" / "model.onnx")
    )
    assert run("uq-export", f"checkpoint={tmp_path}/run", f"output_dir={tmp_path}/wrong") == 2
    assert "p_even by" in capsys.readouterr().err
    assert not list((tmp_path / "wrong").iterdir())


def test_a_radius(tmp_path):
    settings = ("experiment=digits_lipschitz", *QUICK, "network=lipschitz_conv", "network.hidden=[16]")
    assert run("uq-train", *settings, f"output_dir={tmp_path}/run") == 0
    assert run("uq-export", f"checkpoint={tmp_path}/run", f"output_dir={tmp_path}/export") == 0
    save_image(tmp_path / "one.png", 15 * uq.data.Digits().read().pixels[0, 0])
    without_torch(tmp_path / "site", tmp_path / "export" / "predict.py", tmp_path / "one.png", tmp_path / "out.csv")
    model = uq.load(tmp_path / "run")
    expected = model.table(model.predict(tmp_path / "one.png"))["radius"][0]
    assert 0 < pd.read_csv(tmp_path / "out.csv")["radius"][0] == pytest.approx(expected, abs=1e-4)
    assert json.loads((tmp_path / "export" / "model.json").read_text())["kind"] == model.task.export().kind


def test_what_cannot_be_exported_is_named(digits_run):
    model = uq.load(digits_run)
    with pytest.raises(uq.InputError, match="predictor NoiseAverage cannot"):
        rules.described(model.bare(lambda network: uq.predictors.NoiseAverage(network, 0.1)))
    model.posthoc = (uq.posthoc.Binning(),)
    with pytest.raises(uq.InputError, match="step Binning cannot"):
        rules.described(model)
    with pytest.raises(uq.InputError, match="A flow cannot"):
        rules.described(uq.load(Path(__file__).parents[1] / "formats" / "1" / "flow.pt"))
