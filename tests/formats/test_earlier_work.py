"""Work of the last release that is taken up again: a user's own Lightning checkpoint, and a finished fold."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from support import BARE, predictions, run

import uq_lightning as uq
from uq_lightning.models.tensor_files import read_tensors, write_tensors
from uq_lightning.storage.record_file import load_record, save_record
from uq_lightning.training.flow import Likelihood

MODULES = Path(__file__).parent / "1-modules"


@pytest.mark.parametrize("name", ["FlowModule", "FlowMatchingModule"])
def test_the_checkpoint_of_a_users_own_flow_gives_its_likelihood(name):
    flow = uq.flows.MLP(hidden=(4,)).build((2,))
    given = {"flow": flow, "likelihood": Likelihood(divergence="hutchinson")}  # as that release measured
    module = getattr(uq.training, name).load_from_checkpoint(MODULES / f"{name}.ckpt", **given, weights_only=True)
    expected = json.loads((MODULES / "bits_per_dim.json").read_text())[name]
    assert module.eval()(torch.tensor([[0.5, -1.0], [0.0, 2.0]])).tolist() == pytest.approx(expected, abs=1e-5)


def test_a_fold_of_format_1_keeps_its_weights_and_takes_the_rules_of_the_other_folds(tmp_path):
    command, fold = ("uq-train", *BARE, "split.folds=2", f"output_dir={tmp_path}"), tmp_path / "folds" / "0"
    assert run(*command, "split.fold=0") == 0
    record, trained = load_record(fold / "record.pt"), (fold / "checkpoints" / "last.ckpt").stat().st_mtime_ns
    save_record(record.updated(refer=np.ones(len(record), bool)), fold / "record.pt")  # as by another rule
    write_tensors(read_tensors(fold / "model.pt") | {"format_version": 1}, fold / "model.pt")
    assert run(*command) == 0
    assert predictions(tmp_path).query("fold == 0")["refer"].tolist() == record.refer.tolist()
    assert (fold / "checkpoints" / "last.ckpt").stat().st_mtime_ns == trained
