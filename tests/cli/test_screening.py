"""The probe, cross-validation and decisions for patients, through the commands."""

import shutil
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import logit
from sklearn import metrics as sklearn
from support import metrics, predictions, retina, run, save_image

import uq_lightning as uq
from uq_lightning.models.feature_store import FeatureStore
from uq_lightning.nn.backbone import Trunk
from uq_lightning.training import ClassifierModule

PROBE = ("experiment=fundus_screening", "network.name=test_resnet", "network.pretrained=false", "preprocessing.size=32")
PROBE += ("trainer.accelerator=cpu",)
QUIET = ("evaluations=[]", "logger=none")
TRAINED = ("experiment=fundus_screening", "model=classifier", "network=small", "network.widths=[4]", "network.depth=1")
TRAINED += ("preprocessing.size=16", "trainer.max_steps=4", "trainer.val_check_interval=1.0", "callbacks=[]", *QUIET)
TRAINED += ("predictor=one_pass", "split.folds=2", "split.val=0.6", "trainer.accelerator=cpu")


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    """Sixty patients' two eyes, each seen twice, with a spot whose size goes roughly with the grade."""
    folder, random, rows = tmp_path_factory.mktemp("clinic"), np.random.default_rng(0), []
    for patient in range(60):
        for eye, grade in (("left", patient % 5), ("right", random.integers(patient % 5 + 1))):
            for view in "12":
                pixels, side = retina(), max(0, round(5 * grade + random.normal(0, 3)))
                pixels[24 : 24 + side, 38 : 38 + side] = 230
                save_image(
                    folder / "images" / f"{patient}{eye[0]}{view}.png", pixels + random.integers(0, 9, pixels.shape)
                )
                rows.append((f"{patient}{eye[0]}{view}", grade, f"p{patient}", eye, "AB"[patient % 2]))
    pd.DataFrame(rows, columns=["image", "grade", "patient", "eye", "site"]).to_csv(folder / "labels.csv", index=False)
    return folder


def data(clinic, labels=None):
    return f"data.images={clinic}/images", f"data.labels={labels or clinic / 'labels.csv'}", f"cache={clinic}/cache"


@pytest.fixture(scope="module")
def screened(clinic):
    settings = ("by=[site]", "screening.prevalence=0.1", "evaluations=[discrimination,onsets,examples]")
    settings += ("evaluations.discrimination.max_classes=0", "evaluations.examples.count=2", "classes.onsets=[2]")
    assert run("uq-train", *PROBE, *data(clinic), *settings, f"output_dir={clinic}/run") == 0
    return clinic / "run"


def patients(folder):
    table = pd.read_csv(folder / "patients.csv", keep_default_na=False, na_values={"p_positive": ""})
    return table.drop(columns="time").set_index("patient")


def test_the_figures_are_those_of_the_files(screened):
    table, people, found = predictions(screened), patients(screened), metrics(screened)
    assert (len(table), len(people), found["test/seen_images"]) == (240, 60, 0)
    assert table.groupby("patient")["fold"].nunique().max() == 1
    assert table["p_positive"].to_numpy() == pytest.approx(table[["p_2", "p_3", "p_4"]].sum(axis=1).to_numpy())
    worse_eye = table.groupby(["patient", table["id"].str[-2]])["p_positive"].mean().groupby("patient").max()
    for _, of_fold in table.groupby("fold")["patient"]:  # each fold's calibration is a line in log-odds
        raw, calibrated = (logit(each[of_fold.unique()]) for each in (worse_eye, people["p_positive"]))
        assert np.corrcoef(raw, calibrated)[0, 1] == pytest.approx(1)
    ill = table["label"].astype(int) >= 2
    levels = {"screening": (ill, table), "patient": (ill.groupby(table["patient"]).any()[people.index], people)}
    for level, (truth, rows) in levels.items():
        (cleared, alarms), (missed, hits) = sklearn.confusion_matrix(truth, rows["positive"])
        sensitivity, specificity = hits / (hits + missed), cleared / (cleared + alarms)
        expected = {
            "auc": sklearn.roc_auc_score(truth, rows["p_positive"]),
            "sensitivity": sensitivity,
            "specificity": specificity,
            "ppv": hits / (hits + alarms),
            "npv": cleared / (cleared + missed),
            "ppv_at_prevalence": sensitivity / (sensitivity + 9 * (1 - specificity)),
            "npv_at_prevalence": 9 * specificity / (9 * specificity + 1 - sensitivity),
        }
        for name, value in expected.items():
            key = f"test/{level}/{name}"
            assert found[f"{key}_low"] <= found[key] == pytest.approx(value), key
        assert sensitivity == pytest.approx(0.9, abs=0.1)
    assert found["test/screening/auc"] > 0.85


def test_subgroups_and_folds_have_their_own_figures(screened):
    table, found = predictions(screened), metrics(screened)
    at_b = table[table["patient"].str[1:].astype(int) % 2 == 1]
    assert (found["test/by/site=B/images"], found["test/by/site=B/patients"]) == (120, 30)
    auc = sklearn.roc_auc_score(at_b["label"].astype(int) >= 2, at_b["p_positive"])
    assert found["test/by/site=B/screening/auc_low"] < found["test/by/site=B/screening/auc"] == pytest.approx(auc)
    assert found["test/by/site=B/kappa_low"] < found["test/by/site=B/kappa"]
    accuracies = (table["label"] == table["prediction"]).groupby(table["fold"]).mean()
    assert found["test/folds/3/accuracy"] == pytest.approx(accuracies[3])
    assert found["test/folds/sd/accuracy"] == pytest.approx(accuracies.std())


def test_the_report_opens_in_plain_words(screened):
    opening = (screened / "report.html").read_text().partition("<nav>")[0]
    sent_on = (patients(screened)["decision"] == "positive").mean()
    for text in (
        "not a medical device",
        "grade 2 (moderate) or worse",
        f"sends {100 * sent_on:.0f} on",
        "With the disease",
    ):
        assert text in opening


def test_a_folds_own_labels_decide_nothing_about_it_and_features_are_kept(clinic, screened, tmp_path, monkeypatch):
    before = predictions(screened)
    labels = pd.read_csv(clinic / "labels.csv").assign(fold=before["fold"])
    labels.loc[labels["fold"] == 2, "grade"] = 4 - labels["grade"]
    labels.to_csv(tmp_path / "labels.csv", index=False)
    monkeypatch.setattr(FeatureStore, "_compute", None)
    assert run("uq-train", *PROBE, *QUIET, *data(clinic, tmp_path / "labels.csv"), f"output_dir={tmp_path}/run") == 0
    columns, own = ["p_positive", "positive", "refer"], before["fold"] == 2
    pd.testing.assert_frame_equal(predictions(tmp_path / "run")[own][columns], before[own][columns])
    people = before["patient"][own].unique()
    assert patients(tmp_path / "run")["decision"][people].equals(patients(screened)["decision"][people])
    assert not np.allclose(predictions(tmp_path / "run")["p_positive"][~own], before["p_positive"][~own], atol=0.01)


def test_a_stopped_probe_keeps_its_features_and_its_file_predicts_as_they_did(clinic, tmp_path, monkeypatch):
    command = ("uq-train", *PROBE, *QUIET, *data(clinic), "cache=null", "split.folds=null", f"output_dir={tmp_path}")
    forward, passed = Trunk.forward, []

    def counted(trunk, images):
        passed.append(len(images))
        if sum(passed) == 41:
            signal.raise_signal(signal.SIGTERM)
        return forward(trunk, images)

    monkeypatch.setattr(Trunk, "forward", counted)
    monkeypatch.setattr("uq_lightning.data.gathering.passes_per_batch", lambda *_: 10)
    assert [run(*command), run(*command)] == [143, 0]
    assert sum(passed) == 240 + 10 + 2  # the batch that was cut short, and one image for each run's size of features
    table = predictions(tmp_path)
    record = uq.load(tmp_path).predict([clinic / "images" / f"{name}.png" for name in table["id"]])
    assert record.screening["p_positive"].to_numpy() == pytest.approx(table["p_positive"].to_numpy(), abs=1e-3)
    assert record.scores["distance"] == pytest.approx(pd.read_csv(tmp_path / "scores.csv")["distance"], rel=1e-2)
    held_out = [pd.read_csv(tmp_path / f"{name}_predictions.csv")["patient"] for name in ("val", "calibration")]
    assert len(set(held_out[0]) | set(held_out[1]) | set(table["patient"])) == 5 + 5 + 12


def test_prediction_decides_for_each_patient(clinic, screened, tmp_path, capsys):
    new = tmp_path / "new"
    new.mkdir()
    for patient, source in {"1": "0", "2": "4", "3": "0", "4": "0", "5": "0"}.items():
        for eye in ("left", "right"):
            shutil.copy(clinic / "images" / f"{source}{eye[0]}1.png", new / f"{patient}_{eye}.png")
    (new / "3_right.png").write_bytes(b"cut short")
    save_image(new / "4_right.png", retina(colour=(20, 200, 250)))
    save_image(new / "5_right.png", retina(colour=(9, 8, 8)))
    assert run("uq-predict", f"checkpoint={screened}", f"input={new}", f"output_dir={tmp_path}/named") == 0
    people = patients(tmp_path / "named")
    assert people["decision"][[1, 2, 3, 5]].tolist() == ["negative", "positive", "review", "review"]
    assert people["decision"][4] != "negative"
    assert people["reason"].tolist() == ["", "", "unreadable", "unfamiliar", "unreadable"]
    assert predictions(tmp_path / "named").set_index("id")["patient"]["3_right.png"] == 3

    (tmp_path / "who.csv").write_text(
        "Image;Patient;Eye\n" + "".join(f"{path.stem};all;OS\n" for path in new.iterdir())
    )
    assert (
        run(
            "uq-predict",
            f"checkpoint={screened}",
            f"input={new}",
            f"table={tmp_path}/who.csv",
            f"output_dir={tmp_path}/listed",
        )
        == 0
    )
    assert patients(tmp_path / "listed").index.tolist() == ["all"]
    assert "another camera" not in capsys.readouterr().err
    for number in range(8):
        save_image(tmp_path / "elsewhere" / f"{number}.png", retina(colour=(20 * number, 200, 250)))
    assert run("uq-predict", f"checkpoint={screened}", f"input={tmp_path}/elsewhere", f"output_dir={tmp_path}/out") == 0
    assert "another camera" in capsys.readouterr().err


def test_rules_can_be_refitted_on_local_patients_with_any_predictor(clinic, screened, tmp_path, capsys):
    refit = ("uq-train", "model=refit", f"checkpoint={screened}", *QUIET)
    assert run(*refit, f"output_dir={tmp_path}/own") == 2
    assert "cross-validated" in capsys.readouterr().err
    rules = ("screening=specificity", "screening.specificity=0.7", "screening.onset=3", "familiarity=distance")
    rules += ("predictor=augmentation", "predictor.draws=2", "sets=threshold", "data=table", "keep_seen=true")
    assert run(*refit, *rules, *data(clinic), f"output_dir={tmp_path}/local") == 0
    assert "grade 3 (severe) or worse" in capsys.readouterr().out
    assert metrics(tmp_path / "local")["test/seen_images"] == 48
    assert {"set", "positive", "reason"} <= set(predictions(tmp_path / "local"))


def test_a_blank_patient_is_reviewed_and_moves_no_threshold(clinic, screened, tmp_path):
    shutil.copytree(clinic / "images", tmp_path / "images")
    for number, path in enumerate(tmp_path.glob("images/[0-2][lr]?.png")):
        save_image(path, retina(colour=(4 + number, 6, 5)))
    settings = (*data(clinic), f"data.images={tmp_path}/images", "split.folds=2", f"output_dir={tmp_path}/run")
    assert run("uq-train", *PROBE, *QUIET, *settings) == 0
    assert patients(tmp_path / "run").loc["p1", ["decision", "reason"]].tolist() == ["review", "unreadable"]
    before, after = (metrics(folder)["posthoc/familiarity_threshold"] for folder in (screened, tmp_path / "run"))
    assert after < 1.5 * before


def test_only_the_last_blocks_are_trained(clinic, screened, tmp_path):
    settings = ("model.blocks=1", "trainer.max_steps=2", "trainer.val_check_interval=1.0", "split.folds=null")
    settings += ("screening=none",)
    assert run("uq-train", *PROBE, *QUIET, *data(clinic), *settings, "callbacks=[]", f"output_dir={tmp_path}") == 0
    frozen, tuned = (uq.load(folder).network.body.trunk.timm.state_dict() for folder in (screened, tmp_path))
    assert {name.partition(".")[0] for name in frozen if not torch.equal(frozen[name], tuned[name])} == {"layer4"}


def test_a_trained_networks_folds_resume_and_run_as_a_sweep(clinic, tmp_path, monkeypatch, capsys):
    labels = shutil.copy(clinic / "labels.csv", tmp_path)
    command = (*TRAINED, *data(clinic, labels))
    assert run("uq-train", *command, "logger=wandb", f"output_dir={tmp_path}/whole") == 0
    assert len({path.name for path in tmp_path.rglob("*.wandb")}) == 3
    with monkeypatch.context() as patch:
        patch.setattr(ClassifierModule, "on_train_batch_start", lambda *_: signal.raise_signal(signal.SIGTERM))
        assert run("uq-train", *command, "split.fold=1", f"output_dir={tmp_path}/parts") == 143
    assert run("uq-train", "-m", *command, "split.fold=0,1", f"output_dir={tmp_path}/parts") == 0
    assert "Resuming at step 1" in capsys.readouterr().out
    assert run("uq-train", *command, f"output_dir={tmp_path}/parts") == 0
    assert capsys.readouterr().out.count("is finished already") == 2
    assert predictions(tmp_path / "parts").equals(predictions(tmp_path / "whole"))
    assert patients(tmp_path / "parts").equals(patients(tmp_path / "whole"))
    assert run("uq-eval", f"checkpoint={tmp_path}/parts/folds/1", f"output_dir={tmp_path}/again") == 0
    table = predictions(tmp_path / "whole")
    assert predictions(tmp_path / "again")["p_positive"].tolist() == table["p_positive"][table["fold"] == 1].tolist()
    (tmp_path / "parts" / "metrics.json").unlink()
    rows = pd.read_csv(labels)
    rows.assign(visit=rows.index % 2).to_csv(labels, index=False)
    assert run("uq-train", *command, f"output_dir={tmp_path}/parts") == 0
    assert "is finished already" not in capsys.readouterr().out
    assert len(patients(tmp_path / "parts")) == 2 * len(patients(tmp_path / "whole"))
    (tmp_path / "parts" / "metrics.json").unlink()
    pd.read_csv(labels).assign(eye="left").to_csv(labels, index=False)
    assert run("uq-train", *command, f"output_dir={tmp_path}/parts") == 2
    assert "changed since fold 0" in capsys.readouterr().err


def test_two_processes_divide_the_features_and_train_fold_after_fold(clinic, screened, tmp_path):
    settings = (
        "trainer.devices=2",
        f"cache={tmp_path}/cache",
        "model.blocks=1",
        "trainer.max_steps=1",
        "split.folds=2",
    )
    assert run("uq-train", *PROBE, *QUIET, *data(clinic), *settings, "callbacks=[]", f"output_dir={tmp_path}/run") == 0
    assert (metrics(tmp_path / "run")["run/processes"], len(predictions(tmp_path / "run"))) == (2, 240)
    files = [path.relative_to(tmp_path) for path in Path(tmp_path, "cache", "features").rglob("*.npy")]
    assert len(files) > 200  # of all that any of the three heads was fitted on
    for name in files:
        assert np.load(tmp_path / name) == pytest.approx(np.load(clinic / name), abs=1e-5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("by=[sex]", "it has: patient, eye, site"),
        ("screening.specificity=0.9", "not both"),
        ("screening.eye_column=side", "no column 'side'"),
        ("screening.onset=7", "divide the classes"),
        ("split.fold=1", "Leave out split.fold"),
        ("split.test=0.3", "would do nothing"),
        ("split.val=0.3", "would do nothing"),
        ("optimizer.lr=0.1", "would do nothing"),
        ("model.blocks=1", "set both"),
        ("trainer.precision=bf16-mixed", "inference.precision"),
        ("augmentation.rotation=5", "predictor=augmentation"),
        ("network=small", "any network of timm's"),
        ("classes.titles=[well,ill]", "one title for each"),
    ],
)
def test_mistakes_are_refused_before_any_work(clinic, tmp_path, capsys, settings, message):
    probe = [each for each in PROBE if not (settings.startswith("network=") and each.startswith("network."))]
    assert run("uq-train", *probe, *data(clinic), settings, f"output_dir={tmp_path}/run") == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_a_flow_is_cross_validated_too(tmp_path):
    small = ("data.count=60", "network.hidden=[4]", "trainer.max_steps=1", "callbacks=[]", "evaluations=[density]")
    assert run("uq-train", "experiment=toy_flow", *small, "split.folds=2", f"output_dir={tmp_path}") == 0
    assert metrics(tmp_path)["test/bits_per_dim"] == pytest.approx(predictions(tmp_path)["bits_per_dim"].mean())
    assert predictions(tmp_path)["fold"].value_counts().tolist() == [30, 30]
