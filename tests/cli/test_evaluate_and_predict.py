import shutil

import pytest
from sklearn.datasets import load_digits
from support import BARE, clinic, metrics, predictions, run, save_image


@pytest.fixture
def pictures(digits_run, tmp_path):
    """Twelve of the run's test images as files, and its predictions for them."""
    table, digits = predictions(digits_run).head(12), load_digits().images
    for name in table["id"]:
        save_image(tmp_path / "images" / f"{name}.png", (digits[int(name)] * 255 / 16).round())
    return table


def evaluate(digits_run, tmp_path, rows):
    rows.to_csv(tmp_path / "labels.csv", index=False)
    data = ("data=table", f"data.images={tmp_path}/images", f"data.labels={tmp_path}/labels.csv")
    return run("uq-eval", f"checkpoint={digits_run}/model.pt", *data, f"output_dir={tmp_path}/out")


def test_a_label_files_test_rows_or_all_of_them(digits_run, tmp_path, pictures, capsys):
    rows = pictures[["id", "label"]]
    assert evaluate(digits_run, tmp_path, rows) == 0
    assert predictions(tmp_path / "out")["confidence"].tolist() == pytest.approx(
        pictures["confidence"].tolist(), abs=0.02
    )
    shutil.rmtree(tmp_path / "out")
    assert evaluate(digits_run, tmp_path, rows.assign(split=["train"] * 11 + ["test"])) == 0
    assert predictions(tmp_path / "out")["id"].tolist() == [rows["id"][11]]
    assert metrics(tmp_path / "out")["test/error_auc"] is None
    assert evaluate(digits_run, tmp_path, rows.assign(split="val")) == 2
    assert "no test rows" in capsys.readouterr().err
    assert evaluate(digits_run, tmp_path, rows.assign(label="eleven")) == 2
    assert "does not know the label 'eleven'" in capsys.readouterr().err


def test_seen_images_are_not_tested_on_and_changed_data_is_refused(tmp_path, capsys):
    data, model = ("data=table", *clinic(tmp_path)), f"checkpoint={tmp_path}/run/model.pt"
    assert run("uq-train", *BARE, *data, "preprocessing.size=24", f"output_dir={tmp_path}/run") == 0
    assert run("uq-eval", model, *data, "rows=all", f"output_dir={tmp_path}/out") == 0
    assert "48 of the 60 test images are identical" in capsys.readouterr().out
    assert predictions(tmp_path / "out").equals(predictions(tmp_path / "run"))
    for setting, seen in {"rows=all keep_seen=true": 48, "rows=train": 38}.items():
        assert run("uq-eval", model, *data, *setting.split(), f"output_dir={tmp_path}/{seen}") == 0
        assert metrics(tmp_path / str(seen))["test/seen_images"] == seen
    clinic(tmp_path, 40)
    assert run("uq-eval", model, f"output_dir={tmp_path}/out") == 2
    assert "has changed since training" in capsys.readouterr().err


@pytest.mark.parametrize("command", [("uq-eval",), ("uq-predict", "input=.")])
def test_a_runs_own_results_are_not_replaced(digits_run, command, capsys):
    assert run(*command, f"checkpoint={digits_run}/model.pt", f"output_dir={digits_run}") == 2
    assert "holds a training run" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["uq-sample", "uq-compare", "uq-dashboard", "uq-export", "uq-monitor"])
def test_workers_are_refused_where_they_would_do_nothing(command, capsys):
    assert run(command, "workers=2") == 2
    assert "workers would do nothing" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["uq-train", "uq-eval", "uq-predict", "uq-sample", "uq-compare", "uq-dashboard"])
def test_help_shows_examples(command, capsys):
    assert run(command, "--help") == 0
    assert f"Examples:\n  {command} " in capsys.readouterr().out
