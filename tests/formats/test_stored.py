"""What earlier releases wrote. A folder here is never written again: a new format gets a new one."""

import inspect
import io
import json
import lzma
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from formats.clinic import write_clinic
from sklearn.datasets import load_digits
from support import metrics, run

import uq_lightning as uq
from uq_lightning.core.settings import stored_class

FIRST = Path(__file__).parent / "1"


@pytest.mark.parametrize("kind", ["classifier", "ensemble", "flow"])
def test_a_model_predicts_as_it_did(kind):
    model = uq.load(FIRST / f"{kind}.pt")
    table = model.table(model.predict(torch.from_numpy(load_digits().images[:6, None] / 16).float()))
    text = dict.fromkeys(("id", "prediction", "set"), str)
    stored = pd.read_csv(FIRST / f"{kind}.csv", converters=text)
    pd.testing.assert_frame_equal(table[stored.columns], stored, False, atol=1e-3)
    assert (model.provenance.catalogue(model.task).rows["split"] == "test").sum() == 359


def test_every_stored_class_still_takes_its_arguments():
    for name, arguments in json.loads((FIRST / "classes.json").read_text()).items():
        inspect.signature(stored_class(name)).bind(**dict.fromkeys(arguments))


def test_the_stored_evaluations_are_run_again(tmp_path):
    assert run("uq-eval", f"checkpoint={FIRST / 'classifier.pt'}", f"output_dir={tmp_path}") == 0
    table = pd.read_csv(tmp_path / "predictions.csv", dtype=str)
    covered = [label in str(names).split(" | ") for label, names in zip(table["label"], table["set"], strict=True)]
    assert metrics(tmp_path)["test/set_coverage"] == sum(covered) / 359


FURTHER = [path for folder in ("1-kinds", "2") for path in sorted(FIRST.with_name(folder).glob("*.pt"))]


@pytest.mark.parametrize("path", FURTHER, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_each_further_kind_of_model_predicts_as_it_did(path):
    model = uq.load(path)
    table = model.table(model.predict(torch.from_numpy(load_digits().images[:6, None] / 16).float()))
    stored = pd.read_csv(path.with_suffix(".csv"))
    pd.testing.assert_frame_equal(
        pd.read_csv(io.StringIO(table.to_csv(index=False)))[stored.columns], stored, False, atol=1e-3
    )


@pytest.fixture
def probes(tmp_path, monkeypatch):
    """The working directory, with the stored probes and their data, which they name by relative paths."""
    monkeypatch.chdir(tmp_path)
    write_clinic(Path("clinic"))
    for path in FIRST.with_name("1-probes").glob("*.xz"):
        Path(path.stem).write_bytes(lzma.decompress(path.read_bytes()))


@pytest.mark.parametrize("name", ["screening", "multilabel", "split"])
def test_a_probe_predicts_as_it_did(probes, name):
    model = uq.load(f"{name}.pt")
    table = model.table(model.predict([f"clinic/images/{number:02}.png" for number in range(6)]))
    stored = pd.read_csv(FIRST.with_name("1-probes") / f"{name}.csv")
    pd.testing.assert_frame_equal(
        pd.read_csv(io.StringIO(table.to_csv(index=False)))[stored.columns], stored, False, atol=1e-3
    )


def test_a_refit_of_format_1_finds_its_splits_and_writes_a_clean_file(probes):
    """Its splits went by the class that sorts last, where a new run's go by the rarest."""
    assert run("uq-train", "model=refit", "checkpoint=split.pt", "evaluations=[]", "output_dir=new") == 0
    old, new = uq.load("split.pt").provenance, uq.load("new").provenance
    assert (new.test_digest, new.count, metrics(Path("new"))["test/images"]) == (old.test_digest, 44, 12)
    for private in (b"clinic", old.trained[:1].tobytes()):
        assert private in Path("split.pt").read_bytes()
        assert private not in Path("new/model.pt").read_bytes()


def test_an_unfinished_run_resumes_and_a_newer_one_is_refused(tmp_path, capsys):
    shutil.copytree(FIRST / "unfinished", tmp_path, dirs_exist_ok=True)
    command = ("uq-train", *(tmp_path / "command.txt").read_text().split(), f"output_dir={tmp_path}")
    checkpoint = tmp_path / "checkpoints" / "last.ckpt"
    torch.save(torch.load(checkpoint) | {"format_version": 99}, checkpoint)
    assert run(*command) == 2
    assert "Upgrade" in capsys.readouterr().err
    shutil.copy(FIRST / "unfinished" / "checkpoints" / "last.ckpt", checkpoint)
    assert run(*command) == 0
    assert "Resuming at step 10" in capsys.readouterr().out
    assert metrics(tmp_path)["test/nll"] == pytest.approx(2.1681, abs=1e-3)
