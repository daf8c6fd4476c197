"""Smoothing with a user's weights and loss, in one command."""

import sys
from pathlib import Path

import pytest
import torch
from support import metrics, run

import uq_lightning as uq
from uq_lightning.data import Digits

LAB = """
import torch
from torch import nn

class Net(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Flatten(), nn.Linear(64, 10))

def mine(student, teacher, images, temperature=4.0, weight=1.0):
    gap = (student(images) - teacher(images)).square().mean()
    return {"loss": gap, "temperature": torch.tensor(temperature), "weight": torch.tensor(weight)}
"""
QUICK = ("preprocessing=digits", "augmentation=none", "callbacks=[]", "evaluations=[]", "trainer.accelerator=cpu")
QUICK += ("trainer.val_check_interval=1.0", "output_dir=run")
WEIGHTS = ("model.weights=net.pt", "classes.names=[0,1,2,3,4,5,6,7,8,9]", "model.mean=[0.5]", "model.std=[2.0]")
OWN = ("model=heat", "network=module", "network._target_=smoothing_lab.Net")


@pytest.fixture
def scored(tmp_path, monkeypatch):
    """Some digits, and their logits by a least-squares classifier whose weights are in net.pt."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delitem(sys.modules, "smoothing_lab", raising=False)
    (tmp_path / "smoothing_lab.py").write_text(LAB, encoding="utf-8")
    digits = Digits().read()
    images, labels = torch.tensor(digits.pixels / 16).float(), torch.tensor(digits.rows["label"].astype(int).tolist())
    inputs = (images.flatten(1) - 0.5) / 2
    weight = torch.linalg.lstsq(inputs, 10 * torch.eye(10)[labels], driver="gelsd", rcond=1e-3).solution.T
    torch.save({"1.weight": weight, "1.bias": torch.zeros(10)}, "net.pt")
    return images[:20], inputs[:20] @ weight.T


def test_a_users_weights_teach_by_their_loss(scored):
    loss = ("model.loss._target_=smoothing_lab.mine", "+model.loss.weight=3.0", "optimizer.weight_decay=0")
    assert run("uq-train", *OWN, *WEIGHTS, *loss, *QUICK, "trainer.max_steps=2", "optimizer.lr=1e-7") == 0
    images, logits = scored
    torch.testing.assert_close(uq.load("run").network(images), logits, atol=1e-3, rtol=0)
    (logged,) = [row for row in torch.load("run/checkpoints/last.ckpt")["logs"][0] if "train/loss" in row]
    assert (logged["train/temperature"], logged["train/weight"]) == (4, 3)  # not the default loss's temperature


@pytest.mark.usefixtures("scored")
def test_they_teach_a_lipschitz_student():
    teacher = ("network@teacher.network=module", "teacher.network._target_=smoothing_lab.Net")
    student = ("model=heat_lipschitz", "network=lipschitz_dense", "network.hidden=[32]", "optimizer.lr=1e-2")
    assert run("uq-train", *student, *teacher, *WEIGHTS, *QUICK, "trainer.max_steps=80") == 0
    assert metrics(Path("run"))["test/certified_accuracy@0.25"] > 0.7
    assert uq.load("run").gives_radius


@pytest.mark.usefixtures("scored")
@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ((*OWN, *WEIGHTS, "teacher.max_steps=3"), "teacher.max_steps would do nothing"),
        ((*OWN, *WEIGHTS, "model.loss.projections=3"), "model.loss.projections would do nothing"),
        ((*OWN, *WEIGHTS, "checkpoint=net.pt"), "The checkpoint is the teacher"),
        ((*OWN, "model.mean=[0.5]"), "need model.weights"),
        ((*OWN, "model.weights=net.pt"), "classes.names"),
        (("model=heat_lipschitz", *WEIGHTS), "network@teacher.network"),
    ],
)
def test_what_is_missing_or_idle_is_named(settings, cause, capsys):
    assert run("uq-train", *settings, *QUICK) == 2
    assert cause in capsys.readouterr().err
