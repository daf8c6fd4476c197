"""Settings take effect or are refused, and no ordinary mistake costs finished work."""

import shutil
import signal

import numpy as np
import pytest
from support import BARE, PLAIN, clinic, metrics, predictions, run, save_image

import uq_lightning as uq
from uq_lightning.models import Model
from uq_lightning.training import ClassifierModule

REFIT = ("uq-train", "model=refit", "evaluations=[]")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("split.seed=3", "keep the splits that they had"),
        ("classes.names=[1,0]", "its own classes.names"),
        ("preprocessing.size=16", "preprocessing.size is 8"),
        ("preprocessing=fundus", "its own preprocessing"),
        ("network.name=resnet50", "its own network"),
        ("augmentation.rotation=5", "predictor=augmentation"),
        ("optimizer.lr=0.1", "would do nothing"),
    ],
)
def test_a_setting_that_a_checkpoint_would_override_is_refused(digits_run, tmp_path, capsys, setting, message):
    assert run(*REFIT, f"checkpoint={digits_run}", setting, f"output_dir={tmp_path}") == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("settings", ["predictor.draws=3", "predictor=augmentation predictor.draws=3"])
def test_a_refit_changes_what_is_named_and_keeps_the_rest(digits_run, tmp_path, settings):
    classes = ("classes.ordered=true", "classes.onsets=[5]")
    assert run(*REFIT, f"checkpoint={digits_run}", *settings.split(), *classes, f"output_dir={tmp_path}") == 0
    model = uq.load(tmp_path)
    assert (model.predictor.draws, model.classes.onsets) == (3, (5,))
    assert model.predictor.augment == uq.load(digits_run).predictor.augment


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("+trainer.overfit_batches=1", "not supported"),
        ("+trainer.max_time=soon", "days:hours"),
        ("predictor=batch_norm predictor.batch_size=5000", "cannot vary"),
        ("evaluations=unfamiliar evaluations.unfamiliar.images={}", "broken.png"),
    ],
)
def test_what_would_fail_after_training_fails_before_it(tmp_path, capsys, settings, message):
    (tmp_path / "broken.png").write_text("no picture")
    assert run("uq-train", *BARE, *settings.format(tmp_path).split(), f"output_dir={tmp_path}/run") == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_a_run_that_fails_after_training_is_mended_or_used_as_it_is(tmp_path, monkeypatch, capsys):
    def failing(*_):
        raise uq.InputError("after training")

    with monkeypatch.context() as patch:
        patch.setattr("uq_lightning.runs.run.fit_posthoc", failing)
        assert run("uq-train", *BARE, f"output_dir={tmp_path}/run") == 2
    assert run(*REFIT, f"checkpoint={tmp_path}/run/checkpoints/last.ckpt", f"output_dir={tmp_path}/refit") == 0
    assert run("uq-train", *BARE, "optimizer.lr=0.1", f"output_dir={tmp_path}/run") == 2
    assert "optimizer.lr" in capsys.readouterr().err
    assert (
        run("uq-train", *BARE, "referral.rate=0.5", "predictor.uncertainty=entropy", f"output_dir={tmp_path}/run") == 0
    )
    assert "Resuming at step 4" in capsys.readouterr().out
    assert predictions(tmp_path / "run")["refer"].mean() == pytest.approx(0.5, abs=0.1)
    columns = ["id", "prediction", "confidence"]
    assert predictions(tmp_path / "refit")[columns].equals(predictions(tmp_path / "run")[columns])


def test_ctrl_c_saves_and_a_folder_without_a_checkpoint_is_free(tmp_path, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setattr(ClassifierModule, "on_train_batch_start", lambda *_: signal.raise_signal(signal.SIGINT))
        assert run("uq-train", *BARE, f"output_dir={tmp_path}") == 130
    assert "saved at step 1" in capsys.readouterr().err
    shutil.rmtree(tmp_path / "checkpoints")
    assert run("uq-train", *BARE, "seed=1", f"output_dir={tmp_path}") == 0


def test_max_time_pauses_a_run(tmp_path):
    assert run("uq-train", *BARE, "+trainer.max_time='00:00:00:00'", f"output_dir={tmp_path}") == 143
    assert not (tmp_path / "metrics.json").exists()
    assert run("uq-train", *BARE, f"output_dir={tmp_path}") == 0
    assert metrics(tmp_path)["run/steps"] == 4


def test_a_run_that_stopped_early_does_not_train_on(tmp_path):
    stop = "{_target_:lightning.pytorch.callbacks.EarlyStopping,monitor:val/nll,mode:max,patience:1}"
    command = ("uq-train", *PLAIN, "trainer.val_check_interval=5", f"++callbacks={{stop:{stop}}}")
    command = (*(word for word in command if word != "callbacks=[]"), f"output_dir={tmp_path}")
    command += ("~callbacks.augmentation",)
    assert run(*command) == 0
    before = metrics(tmp_path)
    (tmp_path / "metrics.json").unlink()
    assert run(*command) == 0
    assert metrics(tmp_path)["run/steps"] == before["run/steps"] == 10
    assert metrics(tmp_path)["val/nll"] == before["val/nll"]


def test_limited_validation_is_a_random_sample(tmp_path, monkeypatch):
    for number, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (100, 8, 8))):
        save_image(tmp_path / "images" / "ab"[number % 2] / f"{number}.png", pixels)
    seen, step = [], ClassifierModule.validation_step

    def noted(module, batch, index):
        seen.extend(batch.labels.tolist())
        step(module, batch, index)

    monkeypatch.setattr(ClassifierModule, "validation_step", noted)
    monkeypatch.setattr("uq_lightning.data.gathering.passes_per_batch", lambda *_: 8)
    settings = ("data=folder", f"data.images={tmp_path}/images", "split.val=0.8", "+trainer.limit_val_batches=1")
    assert run("uq-train", *BARE, *settings, f"output_dir={tmp_path}/run") == 0
    assert set(seen) == {0, 1}


def test_moved_data_gives_the_same_test_split(tmp_path):
    first = ("data=table", *clinic(tmp_path / "old", 15), "preprocessing.size=16")
    assert run("uq-train", *BARE, *first, f"output_dir={tmp_path}/run") == 0
    (tmp_path / "old").rename(tmp_path / "new")
    moved = (f"checkpoint={tmp_path}/run", "data=table", f"data.images={tmp_path}/new/images")
    moved += (f"data.labels={tmp_path}/new/labels.csv",)
    for number, command in enumerate((("uq-eval",), REFIT)):
        assert run(*command, *moved, f"output_dir={tmp_path}/{number}") == 0
        assert predictions(tmp_path / str(number))["id"].equals(predictions(tmp_path / "run")["id"])
    assert run("uq-predict", moved[0], f"input={tmp_path}/new/images", f"output_dir={tmp_path}/0") == 2
    assert len(predictions(tmp_path / "0")) == 6


def test_a_stopped_prediction_resumes_and_refers_blank_pictures(digits_run, tmp_path, monkeypatch, capsys):
    for number, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (600, 8, 8))):
        save_image(tmp_path / "images" / f"{number:03}.png", pixels // 32 if number == 7 else pixels)
    command = ("uq-predict", f"checkpoint={digits_run}", f"input={tmp_path}/images")
    assert run(*command, f"output_dir={tmp_path}/whole") == 0
    assert "blank or nearly black, and are referred whatever is predicted: 007.png" in capsys.readouterr().err
    assert predictions(tmp_path / "whole").loc[7, ["refer", "reason"]].tolist() == [1, "unreadable"]
    predict_raw, sizes = Model.predict_raw, []

    def stopping(model, images, **options):
        sizes.append(len(images))
        if len(sizes) == 2:
            signal.raise_signal(signal.SIGINT)
        return predict_raw(model, images, **options)

    monkeypatch.setattr(Model, "predict_raw", stopping)
    assert run(*command, f"output_dir={tmp_path}/parts") == 130
    (tmp_path / "images" / "001.png").touch()  # a part goes by its files' bytes
    assert run(*command, f"output_dir={tmp_path}/parts") == 0
    assert sizes == [512, 88, 88]
    assert predictions(tmp_path / "parts").equals(predictions(tmp_path / "whole"))
    written = {path.name for path in (tmp_path / "parts").glob("[!.]*")}
    assert written == {"predictions.csv", "scores.csv", "site_features.csv"}
    assert not (tmp_path / "parts" / ".unfinished").exists()


def test_a_workers_error_has_no_traceback(tmp_path, monkeypatch, capsys):
    def failing(*_):
        raise uq.InputError("a file has gone")

    def once_checked(*_):
        monkeypatch.setattr("uq_lightning.data.readers.ArrayReader.__call__", failing)

    monkeypatch.setattr(ClassifierModule, "check", once_checked)
    monkeypatch.setattr("uq_lightning.models.model.Model.dry_run", lambda *_: None)
    assert run("uq-train", *BARE, "workers=1", f"output_dir={tmp_path}") == 2
    assert capsys.readouterr().err.strip().endswith("Error: a file has gone")
