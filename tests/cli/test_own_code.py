"""A user's configs, network, Dataset and storable classes, all outside the package."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from stock import by_hand
from support import metrics, predictions, run, save_image

import uq_lightning as uq
from uq_lightning.core import imports, settings
from uq_lightning.core.settings import describe, rebuild, stored_class

MODULE = """
import torch
from torch import nn

import uq_lightning as uq


class Net(nn.Module):
    def __init__(self, outputs):
        super().__init__()
        self.convolution, self.norm, self.head = nn.Conv2d(3, 2, 3), nn.BatchNorm2d(2), nn.Linear(8, outputs)

    def forward(self, images):
        return self.head(self.norm(self.convolution(images)).view(len(images), -1))


class Scans(torch.utils.data.Dataset):
    def __init__(self, count):
        self.images = torch.randint(128, (count, 3, 4, 4), generator=torch.Generator().manual_seed(0))

    def __len__(self):
        return len(self.images)

    def __getitem__(self, item):
        return {"image": (self.images[item] + item % 2 * 50) / 255, "label": item % 2, "patient": item // 3}


class Unmarked(uq.nn.Architecture):
    def _create(self, classes, shape, fetch):
        return uq.nn.Network(nn.Sequential(nn.Flatten(), nn.Linear(48, classes)))


@uq.storable
class SmallConvNet(Unmarked):
    pass


@uq.storable
class Forgetful(Unmarked):
    def __init__(self, width=2):
        pass


class Lazy(uq.posthoc.Step):
    split = "val"


def untyped():
    return Net(2)
"""
EXPERIMENT = """# @package _global_
defaults:
  - override /data: dataset
  - override /network: module
  - override /predictor: one_pass
  - override /callbacks: [calibration]
  - override /evaluations: [calibration]
data: {_target_: own_lab.Scans, count: 61}
network: {_target_: own_lab.Net, outputs: 1}
preprocessing: {size: 4}
batch_size: 8
trainer: {max_steps: 4, val_check_interval: 1.0, accelerator: cpu}
"""
TRAIN = ("uq-train", "--config-dir", "configs", "experiment=ours")


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """A folder of the user's, with a run of two processes in it."""
    folder = tmp_path_factory.mktemp("lab")
    (folder / "own_lab.py").write_text(MODULE)
    for name, text in {
        "experiment/ours": EXPERIMENT,
        **{f"network/{name}": f"_target_: own_lab.{name}" for name in ("SmallConvNet", "Unmarked", "Forgetful")},
        "network/untyped": "_target_: own_lab.untyped",
        "calibration/lazy": "_target_: own_lab.Lazy",
    }.items():
        (folder / "configs" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "configs" / f"{name}.yaml").write_text(text)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert run(*TRAIN, "trainer.devices=2", "output_dir=two") == 0
    return folder


def forget():
    """As in a new process."""
    sys.modules.pop("own_lab", None)
    imports._NAMED.clear()
    settings._USERS.clear()


@pytest.fixture(autouse=True)
def _in_the_lab(request, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(imports, "_NAMED", set())
    monkeypatch.setattr(settings, "_USERS", {})
    if "lab" in request.fixturenames:
        monkeypatch.chdir(request.getfixturevalue("lab"))
    yield
    forget()


def test_a_plain_network_and_dataset_go_through_every_command(lab, tmp_path):
    figures, table = metrics(lab / "two"), predictions(lab / "two")
    assert figures["run/processes"] == 2
    assert run("uq-eval", "checkpoint=two", "imports=[own_lab]", f"output_dir={tmp_path}/again") == 0
    assert metrics(tmp_path / "again")["test/nll"] == pytest.approx(figures["test/nll"], rel=1e-5)

    own, items = sys.modules["own_lab"], table["id"].map(int)
    assert set(items) == {item for item in range(61) if item // 3 in set(items // 3)}
    images, network = torch.stack([own.Scans(61)[item]["image"] for item in items]), own.Net(1).eval()
    network.load_state_dict(uq.load("two").network.body.state_dict())
    logits = torch.nn.functional.pad(network(images), (1, 0)) / uq.load("two").posthoc[0].temperature
    assert by_hand(logits, torch.tensor(items % 2))["val/nll"] == pytest.approx(figures["test/nll"], rel=1e-4)

    for number, image in enumerate(images):
        save_image(tmp_path / "images" / f"{number:02}.png", (255 * image).round().permute(1, 2, 0))
    forget()
    given = (f"checkpoint={lab}/two", f"input={tmp_path}/images", f"imports=[{lab}/own_lab.py]")
    assert run("uq-predict", *given, f"output_dir={tmp_path}/new") == 0
    np.testing.assert_allclose(predictions(tmp_path / "new")["p_1"], table["p_1"], atol=1e-5)


def test_a_storable_architecture_does_not_displace_ours_and_no_file_imports_it(lab, tmp_path, capsys):
    Path("configs/experiment/theirs.yaml").write_text(EXPERIMENT.replace("network: {_t", "# {_t"))
    assert run(*TRAIN[:3], "experiment=theirs", "network=SmallConvNet", f"output_dir={tmp_path}/run") == 0
    assert stored_class("SmallConvNet") is uq.nn.SmallConvNet
    save_image(tmp_path / "one.png", np.eye(4) * 99)
    sys.path.append(str(lab))  # so that an import would succeed
    for model in (lab / "two", tmp_path / "run"):
        forget()
        output = tmp_path / f"of_{model.name}"
        predict = ("uq-predict", f"checkpoint={model}", f"input={tmp_path}/one.png", f"output_dir={output}")
        assert run(*predict) == 2
        assert "imports=[own_lab]" in capsys.readouterr().err
        assert "own_lab" not in sys.modules
        assert run(*predict, "imports=[own_lab]") == 0
        assert type(uq.load(model).network.body).__name__ == ("Net" if model.name == "two" else "Sequential")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("network=Unmarked", "not marked @storable"),
        ("network=Forgetful", "must keep its argument width"),
        ("network=untyped", "annotated to return one"),
        ("calibration=lazy", "not marked @storable"),
        ("+network._target_=own_lab.Net +network.outputs=5", "gives 5 classes, and 2 are named"),
        ("+network._target_=own_lab.Net +network.width=5", "own_lab.Net: missing"),
        ("+network._target_=own_lab.Missing", "cannot be found"),
    ],
)
def test_a_part_that_will_not_do_is_refused_before_training(lab, tmp_path, capsys, setting, message):
    Path("configs/experiment/open.yaml").write_text(EXPERIMENT.replace(", outputs: 1", "").replace("network: {", "# "))
    given = [word.replace("+network._", "network._") for word in setting.split()]
    network = [] if "network" in setting else ["network=SmallConvNet"]
    assert run(*TRAIN[:3], "experiment=open", *network, *given, f"output_dir={tmp_path}/run") == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_a_file_can_build_only_networks_of_the_named_modules(lab):
    imports.import_named(["own_lab"])
    for name, message in {"own_lab.untyped": "cannot be saved", "torch.nn.modules.linear.Identity": "imports"}.items():
        with pytest.raises(uq.InputError, match=message):
            imports.Recipe(name, {}).build(torch.nn.Module)


def test_a_class_is_not_taken_for_its_namesake_in_another_module():
    def marked(module):
        return uq.storable(type("Head", (), {"__module__": module}))

    plain = describe(marked("first.nets")())
    forget()
    marked("second")
    with pytest.raises(uq.InputError, match=r"imports=\[first.nets\]"):
        rebuild(plain)
    as_a_file = marked("nets")
    assert type(rebuild(plain)) is as_a_file
    forget()
    module = marked("once_a_script")
    assert stored_class("__main__:Head") is stored_class("Head") is module
