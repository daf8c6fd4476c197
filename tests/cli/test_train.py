import json
import signal
from pathlib import Path

import filelock
import hydra
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics as sklearn
from support import BARE, PLAIN, QUICK, clinic, metrics, predictions, run, save_image

import uq_lightning as uq

CONF = Path(__file__).parents[2] / "conf"


def test_the_run_folder(digits_run):
    table, figures = predictions(digits_run), metrics(digits_run)
    classes = [f"p_{digit}" for digit in range(10)]
    assert list(table) == ["id", "label", "prediction", "confidence", "uncertainty", "refer", "reason", *classes]
    assert table[classes].sum(axis=1).to_numpy() == pytest.approx(1)
    assert figures["test/accuracy"] == pytest.approx((table["label"] == table["prediction"]).mean())
    assert figures["test/accuracy_low"] < figures["test/accuracy"] < figures["test/accuracy_high"]
    assert figures["test/accuracy"] > 0.6
    assert figures["test/nll"] == pytest.approx(sklearn.log_loss(table["label"], table[classes]), rel=1e-5)
    is_uncertain = table["uncertainty"] >= figures["posthoc/referral_threshold"]
    assert table["refer"].equals((is_uncertain | (table["reason"] == "unfamiliar")).astype(int))
    assert figures["test/seen_images"] == 0
    logged = pd.read_csv(next(digits_run.glob("logs/*/metrics.csv")))
    assert {key for key, value in figures.items() if value is not None} <= set(logged)
    assert logged["val/tta_aurc"].count() == 1 < logged["val/ece"].count()
    assert json.loads((digits_run / "environment.json").read_text())["versions"]["torch"] in torch.__version__


def test_callbacks_do_not_change_training(digits_run, tmp_path):
    assert run("uq-train", *PLAIN, f"output_dir={tmp_path}") == 0
    torch.testing.assert_close(uq.load(tmp_path).state_dict(), uq.load(digits_run).state_dict(), atol=0, rtol=0)


def test_the_best_weights_are_kept_and_the_last_step_is_validated(tmp_path):
    settings = ("monitor.mode=max", "trainer.val_check_interval=7", "trainer.precision=bf16-mixed")
    assert run("uq-train", *PLAIN, *settings, f"output_dir={tmp_path}") == 0
    logged = pd.read_csv(next(tmp_path.glob("logs/*/metrics.csv"))).set_index("step")["val/nll"].dropna()
    assert logged.index.tolist() == [7, 14, 21, 28, 30]
    assert metrics(tmp_path)["run/best_step"] == logged.idxmax() < 30
    assert uq.load(tmp_path).network.body[1].num_batches_tracked == logged.idxmax()


def test_a_monitored_accuracy_is_maximised_and_leaked_calibration_is_warned_of(digits_run, tmp_path, capsys):
    settings = ("monitor.metric=val/accuracy", f"checkpoint={digits_run}/model.pt", "split.seed=1")
    assert run("uq-train", *PLAIN, *settings, f"output_dir={tmp_path}") == 0
    logged = pd.read_csv(next(tmp_path.glob("logs/*/metrics.csv")))["val/accuracy"]
    assert logged.min() < logged.max() == pytest.approx(metrics(tmp_path)["val/accuracy"])
    assert "calibration images are identical" in capsys.readouterr().out


def test_a_network_too_deep_for_the_images_is_refused(tmp_path, capsys):
    network = ("network=torchvision", "network.name=squeezenet1_1", "network.pretrained=false")
    assert run("uq-train", "experiment=digits", *network, f"output_dir={tmp_path}/run") == 2
    assert "preprocessing.size" in capsys.readouterr().err


def test_decisions_can_be_refitted_without_training(digits_run, tmp_path, capsys):
    settings = ("trainer.max_steps=0", "referral=error_bound", "referral.error=0.001")
    assert run("uq-train", *QUICK, f"checkpoint={digits_run}/model.pt", *settings, f"output_dir={tmp_path}") == 0
    assert "cannot support" in capsys.readouterr().out
    assert metrics(tmp_path)["test/accuracy"] == metrics(digits_run)["test/accuracy"]
    assert metrics(tmp_path)["test/error_kept"] is None
    assert predictions(tmp_path)["refer"].all()


@pytest.mark.parametrize(
    "recipe",
    [
        ("experiment=fundus", "network.name=resnet10t", "network.pretrained=false"),
        ("experiment=fundus_paper", "trainer.val_check_interval=1.0"),
    ],
)
def test_fundus_recipes(tmp_path, recipe):
    small = ("preprocessing.size=32", "trainer.max_steps=3", "predictor.draws=2", "~callbacks.augmentation")
    small += ("evaluations=[discrimination,onsets]", "evaluations.discrimination.max_classes=0")
    assert run("uq-train", *recipe, *clinic(tmp_path, 60), *small, f"output_dir={tmp_path}/run") == 0
    table, figures = predictions(tmp_path / "run"), metrics(tmp_path / "run")
    labels, predicted = table["label"].astype(int), table["prediction"].astype(int)
    medians = pd.read_csv(tmp_path / "run" / "scores.csv")["onset2_median"]
    assert (table["id"].str[:-1].value_counts() == 2).all()
    assert figures["test/auc_onset2"] == pytest.approx(sklearn.roc_auc_score(labels >= 2, medians), abs=0.02)
    assert figures["test/sensitivity_onset2"] == pytest.approx(sklearn.recall_score(labels >= 2, predicted >= 2))
    assert figures["test/kappa"] == pytest.approx(sklearn.cohen_kappa_score(labels, predicted, weights="quadratic"))
    roc = pd.read_csv(tmp_path / "run" / "curves.csv").query("chart == 'ROC by onset' and style != 'guide'")
    assert set(roc["series"]) == {f"Grade {grade} or worse{way}" for grade in (1, 2) for way in ("", ", one pass")}
    # Prediction repeats the stored preprocessing and draws.
    again = uq.load(tmp_path / "run").predict(tmp_path / "images" / f"{table['id'][0]}.png")
    assert again.probs[0] == pytest.approx(table.filter(like="p_").iloc[0].to_numpy(), abs=1e-4)


def test_cifar10_recipe_on_local_folders(tmp_path):
    for number, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (40, 32, 32, 3))):
        save_image(
            tmp_path / ("train" if number < 35 else "test") / ("cat", "dog")[number % 2] / f"{number}.jpg", pixels
        )
    small = ("trainer.max_steps=2", "batch_size=4", "predictor=one_pass", "+trainer.limit_val_batches=1")
    small += ("callbacks=[]", "evaluations=[]")
    assert run("uq-train", "experiment=cifar10", f"data.root={tmp_path}", *small, f"output_dir={tmp_path}/run") == 0
    assert metrics(tmp_path / "run")["test/images"] == 5


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("trainer.max_step=3", "There is no setting trainer.max_step"),
        ("+max_steps=3", "There is no setting max_steps"),
        ("+network.width=3", "there is no setting width"),
        ("+model.kinetic=0.1", "there is no setting kinetic"),
        ("+trainer.max_epochs=3", "trainer.max_steps"),
        ("sampler=nonesuch", "balanced_then_stratified"),
        ("monitor.metric=val/top_accuracy", "val/brier"),
        ("monitor.metric=val/overconfidence", "monitor.mode"),
        ("augmentation=none", "predictor=one_pass"),
        ("solver=rk4", "takes no solver"),
        ("predictor.draws=0", "draws"),
        ("referral.rate=20", "rate"),
        ("optimizer.lr=-1", "learning rate"),
        ("trainer.devices=0", "trainer.devices"),
        ("trainer.precision=bf16-true", "trainer.precision"),
        ("batch_size=1", "two images"),
        ("data=table", "data.images=…, data.labels=…"),
        ("data=table data.images=. data.labels=nowhere.csv", "nowhere.csv does not exist"),
        ("checkpoint=nowhere.pt", "nowhere.pt does not exist"),
        ("classes.names=[0,1]", "does not know the label '2'"),
        ("checkpoint=a(1).pt", "a(1).pt does not exist"),
        ("classes.names=[a=b,c]", "Quote each value"),
        ("perturbation=noise sigma=0", "sigma: Input should be greater than 0"),
        ("++callbacks.calibration.max_images=0", "max_images"),
        ("sets=threshold sets.coverage=1", "coverage"),
        ("split.test=1", "test: Input should be less than 1"),
    ],
)
def test_mistakes_get_a_short_message_before_training(tmp_path, capsys, settings, message):
    assert run("uq-train", *QUICK, *settings.split(), f"output_dir={tmp_path}/run") == 2
    error = capsys.readouterr().err
    assert message in error
    assert len(error) < 400
    assert not (tmp_path / "run").exists()


def test_a_folder_is_not_overwritten(digits_run, tmp_path, capsys):
    assert run("uq-train", *QUICK, f"output_dir={digits_run}") == 2
    assert "finished run" in capsys.readouterr().err
    assert run("uq-train", *QUICK, "seed=1", f"output_dir={digits_run}") == 2
    assert "seed (0 there, 1 here)" in capsys.readouterr().err
    with filelock.FileLock(tmp_path / ".lock"):
        assert run("uq-train", *QUICK, f"output_dir={tmp_path}") == 2
    assert "Another job" in capsys.readouterr().err


@pytest.mark.parametrize("experiment", sorted(path.stem for path in (CONF / "experiment").iterdir()))
def test_an_experiment_leaves_nothing_behind_in_a_swapped_group(experiment):
    swaps = ["network=paper_resnet50", "sampler=balanced_then_stratified", "preprocessing=resize", "callbacks=[]"]
    swaps += ["predictor=one_pass", "referral=error_bound", "evaluations=[]", "schedule=step_decay", "data=digits"]
    with hydra.initialize_config_module("uq_lightning.conf", version_base="1.3"):
        plain, swapped = hydra.compose("train", swaps), hydra.compose("train", [f"experiment={experiment}", *swaps])
    for group in (swap.partition("=")[0] for swap in swaps):
        assert swapped.get(group) == plain.get(group), group


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed", "16-mixed"])
def test_training_on_a_gpu(tmp_path, precision):
    assert (
        run("uq-train", *QUICK, "trainer.accelerator=gpu", f"trainer.precision={precision}", f"output_dir={tmp_path}")
        == 0
    )
    assert metrics(tmp_path)["test/accuracy"] > 0.6


def test_mnasnet_trains_resumes_and_opens(tmp_path, monkeypatch):
    job = ("uq-train", *BARE[:1], *BARE[3:], "network=torchvision", "network.name=mnasnet0_5", "batch_size=4")
    job += ("network.pretrained=false", "calibration=none", "referral=none", f"output_dir={tmp_path}")
    with monkeypatch.context() as patch:
        patch.setattr(uq.training.ClassifierModule, "on_train_batch_start", lambda *_: signal.raise_signal(15))
        assert run(*job) == 143
    assert run(*job) == 0
    assert uq.load(tmp_path).predict(torch.rand(2, 1, 8, 8)).probs.shape == (2, 10)


def test_a_logger_that_fails_costs_nothing_but_its_own_record(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("lightning.pytorch.loggers.CSVLogger.save", lambda _: 1 / 0)
    assert run("uq-train", *BARE, f"output_dir={tmp_path}") == 0
    assert capsys.readouterr().err.count("CSVLogger failed") == 1
    assert metrics(tmp_path)["run/steps"] == 4
