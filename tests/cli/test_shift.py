"""Refitting, ensembles, the baselines and the shift benchmark, through the commands."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from sklearn import metrics as sklearn
from sklearn.datasets import load_digits
from support import QUICK, metrics, predictions, run, save_image

import uq_lightning as uq

FEW = ("evaluations=[shift,sets]", "evaluations.shift.severities=[1,5]", "evaluations.shift.max_images=150")


@pytest.fixture(scope="module")
def refitted(digits_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("refitted")
    steps = ("calibration=shift_many", "sets=threshold", "evaluations.shift.types=[contrast,occlusion]")
    assert run("uq-train", "model=refit", f"checkpoint={digits_run}", *steps, *FEW, f"output_dir={folder}") == 0
    return folder


def save_digits(folder, count, change=lambda pixels: pixels):
    digits = load_digits()
    for number in range(count):
        save_image(folder / str(digits.target[number]) / f"{number}.png", change(digits.images[number] * 15.9))


def test_a_refit_keeps_the_weights_predictor_and_test_split(digits_run, refitted):
    before, after = uq.load(digits_run), uq.load(refitted)
    torch.testing.assert_close(after.state_dict(), before.state_dict(), atol=0, rtol=0)
    assert after.predictor.draws == 4
    assert predictions(refitted)[["id", "prediction"]].equals(predictions(digits_run)[["id", "prediction"]])
    assert metrics(refitted)["test/seen_images"] == 0


def test_the_benchmark_leaves_out_what_was_fitted_on(refitted):
    found = metrics(refitted)
    assert not [key for key in found if "occlusion" in key]
    assert found["test/shift/ece"] == pytest.approx(np.mean([found[f"test/shift/contrast/ece@{s}"] for s in (1, 5)]))
    assert found["test/shift/accuracy@5"] < found["test/shift/accuracy@0"] - 0.1
    assert found["test/shift/ece"] != found["test/shift/ece_uncalibrated"]


def test_the_set_column_gives_the_reported_coverage(refitted):
    table, found = predictions(refitted), metrics(refitted)
    sets = table["set"].fillna("").str.split(" | ", regex=False)
    covered = np.mean([label in members for label, members in zip(table["label"], sets, strict=True)])
    assert covered == pytest.approx(found["test/set_coverage"])
    assert covered == pytest.approx(0.9, abs=0.07)


def test_predict_looks_at_the_whole_input_and_says_how_shifted_it_is(refitted, tmp_path, capsys, monkeypatch):
    save_digits(tmp_path / "faint", 40, lambda pixels: 100 + pixels / 10)
    command = ("uq-predict", f"checkpoint={refitted}", f"input={tmp_path}/faint")
    assert run(*command, f"output_dir={tmp_path}/whole") == 0
    assert "look like level 5 of 5" in capsys.readouterr().out
    monkeypatch.setattr("uq_lightning.data.gathering.passes_per_batch", lambda *_: 3)
    assert run(*command, f"output_dir={tmp_path}/batches") == 0
    pd.testing.assert_frame_equal(predictions(tmp_path / "whole"), predictions(tmp_path / "batches"), atol=1e-5)


def test_the_other_images_change_no_decision(refitted):
    model, images = uq.load(refitted), torch.from_numpy(load_digits().images[:100, None] / 16).float()
    alone, among_blanks = model.predict(images), model.predict(torch.cat([images, torch.full((400, 1, 8, 8), 0.5)]))
    assert np.abs(alone.confidence - among_blanks.confidence[:100]).max() > 0.05
    assert (alone.refer == among_blanks.refer[:100]).all()
    assert (alone.sets == among_blanks.sets[:100]).all()


def test_the_shift_temperature_lowers_confidence_under_shift_and_changes_no_decision(digits_run, tmp_path):
    settings = ("calibration=shift_temperature", "predictor=one_pass", "evaluations=[]", f"output_dir={tmp_path}")
    settings += ("calibration.types=[impulse_noise]",)
    assert run("uq-train", "model=refit", f"checkpoint={digits_run}", *settings) == 0
    # Neighbouring digits share their writers, which is a shift too. The test split is drawn at random.
    tested = predictions(tmp_path)["id"].astype(int).to_numpy()
    model, images = uq.load(tmp_path), torch.from_numpy(load_digits().images[tested, None] / 16).float()
    alone, among_others = model.predict(images), model.predict(torch.cat([images, *[1 - images] * 3]))
    assert among_others.confidence[: len(tested)].mean() < alone.confidence.mean() - 0.05
    assert (alone.refer == among_others.refer[: len(tested)]).all()
    assert "are 0.00 from clean ones" in alone.notes[0]


def test_published_folders_and_unfamiliar_images(digits_run, tmp_path):
    for severity, change in {1: lambda pixels: pixels, 2: lambda pixels: 255 - pixels}.items():
        save_digits(tmp_path / "c" / "digital" / "invert" / str(severity), 30, change)
    inverted = tmp_path / "c" / "digital" / "invert" / "2"
    settings = ("evaluations=[published_shift,unfamiliar]", f"evaluations.unfamiliar.images={inverted}", "repeat=false")
    settings += (f"evaluations.shift.root={tmp_path}/c", "evaluations.shift.severities=[1,2]")
    assert run("uq-eval", f"checkpoint={digits_run}", *settings, f"output_dir={tmp_path}/out") == 0
    found, record = metrics(tmp_path / "out"), uq.load(digits_run).predict(inverted)
    labels = np.array([int(name[0]) for name in record.ids])
    tested = np.isin([Path(name).stem for name in record.ids], predictions(digits_run)["id"])
    assert 0 < tested.sum() < 30
    assert found["test/shift/invert/accuracy@2"] == pytest.approx((record.predicted == labels)[tested].mean())
    scores = np.r_[pd.read_csv(digits_run / "scores.csv")["entropy"], record.score("entropy")]
    strange = np.arange(len(scores)) >= len(scores) - 30
    false, true, _ = sklearn.roc_curve(strange, scores, drop_intermediate=False)
    expected = [sklearn.roc_auc_score(strange, scores), sklearn.average_precision_score(strange, scores)]
    figures = [found[f"test/unfamiliar/entropy/{key}"] for key in ("auroc", "aupr", "fpr95")]
    assert figures == pytest.approx([*expected, false[true >= 0.95][0]], abs=1e-3)


def test_an_ensemble_of_test_time_augmentations(digits_run, tmp_path, capsys):
    other = ("seed=1", "perturbation=fgsm", "evaluations=[]", "trainer.max_steps=4", "callbacks=[]")
    assert run("uq-train", *QUICK[:-2], *other, f"output_dir={tmp_path}/other") == 0
    refit = ("uq-train", "model=refit", "calibration=none", "evaluations=[]")
    assert run(*refit, f"checkpoint=[{digits_run},{tmp_path}/other]", f"output_dir={tmp_path}/both") == 0
    images = torch.rand(3, 1, 8, 8)
    joined, *members = (uq.load(path).predictor(images) for path in (tmp_path / "both", digits_run, tmp_path / "other"))
    torch.testing.assert_close(joined.sort(1).values, torch.cat(members, 1).sort(1).values)
    assert run(*refit, f"checkpoint=[{digits_run},{digits_run}]", f"output_dir={tmp_path}/twins") == 2
    assert "same weights" in capsys.readouterr().err


@pytest.mark.parametrize("method", ["dropout", "variational", "last_layer_variational", "batch_norm"])
def test_a_sampled_method_trains_and_reopens(tmp_path, method):
    settings = (f"predictor={method}", f"randomness={'none' if method == 'batch_norm' else method}", "evaluations=[]")
    assert run("uq-train", *QUICK[:-2], "callbacks=[]", *settings, f"output_dir={tmp_path}") == 0
    images = torch.from_numpy(load_digits().images[predictions(tmp_path)["id"].astype(int)[:20], None] / 16).float()
    draws = uq.load(tmp_path).predictor(images).detach().double().exp().numpy()
    information = stats.entropy(draws.mean(1), axis=1) - stats.entropy(draws, axis=2).mean(1)
    assert information.min() > 1e-8  # the draws differ
    written = pd.read_csv(tmp_path / "scores.csv")["mutual_information"][:20]
    assert written.to_numpy() == pytest.approx(information, rel=0.02, abs=1e-6)
    assert run("uq-eval", f"checkpoint={tmp_path}", f"output_dir={tmp_path}/again") == 0
    pd.testing.assert_frame_equal(predictions(tmp_path), predictions(tmp_path / "again"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("predictor=dropout", "randomness=dropout"),
        ("trainer.max_steps=5", "must be 0"),
        ("calibration=shift_many corruptions=standard", "32 pixels"),
        ("calibration=shift_many calibration.types=[fog]", "has no fog"),
    ],
)
def test_mistakes_in_a_refit(digits_run, tmp_path, capsys, settings, message):
    assert run("uq-train", "model=refit", f"checkpoint={digits_run}", *settings.split(), f"output_dir={tmp_path}") == 2
    assert message in capsys.readouterr().err
