"""The callbacks from LightningCLI's YAML."""

import re
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from lightning.pytorch.cli import LightningCLI
from stock import Stock, examples, network, validated
from torch.utils.data import DataLoader

import uq_lightning as uq

pytest.importorskip("jsonargparse")
MANUAL = Path(__file__).parents[2] / "docs" / "lightning.md"


class Averaging(Stock):
    def __init__(self):
        super().__init__()
        self.average = network()
        self.average[3].weight.data *= 2

    def validation_step(self, batch, batch_idx):
        return self.average(batch["scan"])


def average(module):
    return module.average


def unpack(batch):
    return batch["scan"], batch["grade"]


def from_yaml(config, folder, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["train.py"])
    monkeypatch.setitem(sys.modules, "project", SimpleNamespace(average=average, unpack=unpack))
    (folder / "config.yaml").write_text(config, encoding="utf-8")
    cli = LightningCLI(
        Averaging, args=["--config", str(folder / "config.yaml")], run=False, seed_everything_default=False
    )
    assert yaml.safe_load(cli.parser.dump(cli.config))["trainer"]["callbacks"]  # as a run saves it
    return [each for each in cli.trainer.callbacks if isinstance(each, uq.callbacks.Evaluate)]


def test_the_manuals_yaml_gives_the_callbacks_that_python_does(tmp_path, monkeypatch):
    (config,) = re.findall(r"```yaml\n(.*?)```", MANUAL.read_text(encoding="utf-8"), re.S)
    data = DataLoader([{"scan": image, "grade": label} for image, label in zip(*examples(), strict=True)], 8)
    options = {"network": average, "unpack": unpack}
    expected = [
        uq.callbacks.Calibration(task=uq.tasks.Multiclass(), **options),
        uq.callbacks.TestTimeAugmentation(uq.data.Augmentation(rotation=10), draws=4, **options),
        uq.callbacks.CertifiedAccuracy(sigma=0.25, radii=[0.25], draws=200, max_images=8, **options),
        uq.callbacks.Evaluate([uq.evaluations.Discrimination(max_classes=0)], **options),
    ]
    found = from_yaml(config, tmp_path, monkeypatch)
    assert validated(Averaging(), data, *found) == validated(Averaging(), data, *expected)


def test_the_other_arguments(tmp_path, monkeypatch):
    config = """
trainer:
  callbacks:
    - class_path: uq_lightning.callbacks.Evaluate
      init_args:
        evaluations: [uq_lightning.evaluations.Calibration]
        predictor: {class_path: uq_lightning.predictors.OnePass, init_args: {uncertainty: entropy}}
        task: {class_path: uq_lightning.tasks.Multilabel, init_args: {names: [a, b, c]}}
        mean: [0.4, 0.5, 0.6]
        std: 0.25
"""
    (found,) = from_yaml(config, tmp_path, monkeypatch)
    assert found.task == uq.tasks.Multilabel(names=("a", "b", "c"))
    assert (found.mean, found.std, found.evaluations) == ([0.4, 0.5, 0.6], 0.25, [uq.evaluations.Calibration()])
    assert found.predictor(network()).uncertainty == "entropy"
