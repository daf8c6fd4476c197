"""No command replaces a file that it did not write for the same input, and damaged work is not built on."""

import shutil
import signal
from pathlib import Path

import pytest
import torch
from support import BARE, clinic, predictions, run

from uq_lightning.core.errors import InputError
from uq_lightning.models.tensor_files import read_tensors
from uq_lightning.training import ClassifierModule


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def zero_the_middle(path):
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2] + bytes(200) + content[len(content) // 2 + 200 :])


@pytest.mark.parametrize(
    "name", ["patients.csv", "scores.csv", "val_predictions.csv", "config.yaml", "environment.json", "report.html"]
)
def test_training_leaves_a_users_file_alone_and_does_no_work(tmp_path, monkeypatch, capsys, name):
    monkeypatch.setattr("uq_lightning.runs.run.read_inputs", None)
    (tmp_path / name).write_text('{"image": "label"}')
    assert run("uq-train", *BARE, "screening=sensitivity", f"output_dir={tmp_path}") == 2
    assert name in capsys.readouterr().err
    assert files(tmp_path) == {tmp_path / name: b'{"image": "label"}'}


def test_a_label_file_that_is_not_in_the_way_stops_nothing_and_remarks_survive_a_resume(tmp_path, monkeypatch):
    (tmp_path / "patients.csv").write_text("patient,label\n")
    with monkeypatch.context() as patch:
        patch.setattr(ClassifierModule, "on_train_batch_start", lambda *_: signal.raise_signal(signal.SIGTERM))
        assert run("uq-train", *BARE, f"output_dir={tmp_path}") == 143
    with (tmp_path / "config.yaml").open("a") as file:
        file.write("# a remark\n")
    assert run("uq-train", *BARE, f"output_dir={tmp_path}") == 0
    assert (tmp_path / "patients.csv").read_text() == "patient,label\n"
    assert (tmp_path / "config.yaml").read_text().endswith("# a remark\n")


def test_an_evaluation_is_replaced_only_by_that_of_the_same_images(digits_run, tmp_path, capsys):
    images, labels = clinic(tmp_path, 3)
    command = ("uq-eval", f"checkpoint={digits_run}", "repeat=false", "data=table", images, labels)
    command += (f"output_dir={tmp_path}/out",)
    assert [run(*command) for _ in range(2)] == [0, 0]
    before = files(tmp_path / "out")
    shutil.copy(tmp_path / "images" / "2a.png", tmp_path / "images" / "0a.png")
    assert run(*command) == 2
    assert "not the same images" in capsys.readouterr().err
    assert files(tmp_path / "out") == before


def test_a_comparison_leaves_a_users_table_alone(digits_run, tmp_path):
    assert [run("uq-compare", digits_run, f"output_dir={tmp_path}") for _ in range(2)] == [0, 0]
    (tmp_path / "differences.csv").write_text("mine")
    assert run("uq-compare", digits_run, f"output_dir={tmp_path}") == 2
    assert (tmp_path / "differences.csv").read_text() == "mine"


def test_a_killed_export_runs_again(digits_run, tmp_path, monkeypatch):
    def killed(path, target, replace=Path.replace):
        if Path(target) == tmp_path / "model.json":
            raise KeyboardInterrupt
        return replace(path, target)

    monkeypatch.setattr("uq_lightning.export.folder.write_graph", lambda _, path: path.write_bytes(b"graph"))
    monkeypatch.setattr("uq_lightning.export.folder.check", lambda *_: "Checked.")
    command = ("uq-export", f"checkpoint={digits_run}", f"output_dir={tmp_path}")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", killed)
        patch.setattr("tempfile.TemporaryDirectory.__exit__", lambda self, *_: self._finalizer.detach() and None)
        assert run(*command) == 130
    assert [path.exists() for path in (tmp_path / "model.onnx", tmp_path / "predict.py")] == [True, False]
    assert len([*tmp_path.glob(".draft*")]) == 1
    assert run(*command) == 0
    assert (tmp_path / "predict.py").exists()
    assert not [*tmp_path.glob(".draft*")]


def test_damaged_weights_are_not_read(tmp_path):
    torch.save({"weights": torch.ones(5000)}, tmp_path / "last.ckpt")
    zero_the_middle(tmp_path / "last.ckpt")
    with pytest.raises(InputError, match="damaged"):
        read_tensors(tmp_path / "last.ckpt")


def test_a_folds_damaged_or_swapped_record_is_made_again(tmp_path):
    command = ("uq-train", *BARE, "split.folds=2", f"output_dir={tmp_path}")
    assert run(*command) == 0
    before, (first, second) = predictions(tmp_path), sorted(tmp_path.glob("folds/*/record.pt"))
    shutil.copy(first, second)
    zero_the_middle(first)
    (tmp_path / "metrics.json").unlink()
    assert run(*command) == 0
    assert predictions(tmp_path).equals(before)
