"""Users' paths, weights and awkward data, through the commands."""

import numpy as np
import pytest
import timm
import torch
from support import BARE, metrics, predictions, run, save_image

import uq_lightning as uq
from uq_lightning.cli.paths import with_paths_quoted

PIXELS = np.random.default_rng(0).integers(0, 256, (24, 32, 32, 3), np.uint8)


def labelled(folder, labels, splits=None):
    for number in range(len(labels)):
        save_image(folder / "images" / f"{number}.png", PIXELS[number])
    rows = zip(range(len(labels)), labels, *[splits] * bool(splits), strict=True)
    lines = ["image,label" + ",split" * bool(splits), *(",".join(map(str, row)) for row in rows)]
    (folder / "labels.csv").write_text("\n".join(lines))
    return "data=table", f"data.images={folder / 'images'}", f"data.labels={folder / 'labels.csv'}"


def test_odd_paths_need_no_quoting(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    odd = tmp_path / "Müller's scans, a=b (new) [2]"
    assert run("uq-train", "-m", *BARE, *labelled(odd, "ab" * 6), "seed=0", f"output_dir={odd}/runs, 1") == 0
    assert run("uq-predict", f"checkpoint={odd}/runs, 1/0", f"input={odd}/images", "output_dir=007") == 0
    assert len(predictions(tmp_path / "007")) == 12


@pytest.mark.parametrize(
    "line",
    ["-m checkpoint=a,b", "checkpoint=[a,b]", "cache=null", "input='a,b'", "output_dir=${seed}", "logger.images=true"],
)
def test_hydras_own_forms_are_left_alone(line):
    assert with_paths_quoted(line.split()) == line.split()


def test_a_class_absent_from_validation_and_splits_of_one_image(tmp_path):
    data = labelled(tmp_path, ["10", "2", "9"] * 2 + ["2", "2", "9"], ["train"] * 6 + ["val", "calibration", "test"])
    settings = [setting for setting in BARE if setting not in ("evaluations=[]", "callbacks=[]")]
    assert run("uq-train", *settings, *data, "batch_size=5", f"output_dir={tmp_path}/run") == 0
    assert list(predictions(tmp_path / "run").filter(like="p_")) == ["p_2", "p_9", "p_10"]
    found = metrics(tmp_path / "run")
    assert (found["test/images"], found["test/class_10/sensitivity"], found["test/class_9/auc"]) == (1, None, None)


@pytest.mark.parametrize(
    ("labels", "splits", "message"),
    [
        ("aaaa", None, "two classes or more"),
        ("abab", ["test"] * 4, "No image is in the training"),
        ("ab", None, "too few"),
    ],
)
def test_data_that_cannot_be_learnt_from(tmp_path, capsys, labels, splits, message):
    assert run("uq-train", *BARE, *labelled(tmp_path, labels, splits), f"output_dir={tmp_path}/run") == 2
    assert message in capsys.readouterr().err


def test_a_network_that_gives_nan_gives_no_figure(digits_run, tmp_path, capsys):
    content = torch.load(digits_run / "model.pt")
    content["weights"][0]["std"][:] = torch.nan
    torch.save(content, tmp_path / "nan.pt")
    assert run("uq-eval", f"checkpoint={tmp_path}/nan.pt", "data=digits", f"output_dir={tmp_path}/out") == 2
    assert "output is NaN for the images" in capsys.readouterr().err
    assert not (tmp_path / "out" / "metrics.json").exists()


@pytest.mark.parametrize("setting", ["sigma=-1", "alpha=1", "draws=0", "draws=1000000000"])
def test_a_certificates_setting_out_of_range_is_named_before_the_model_is_opened(tmp_path, capsys, setting):
    settings = ("evaluations=certified", "sigma=1", f"evaluations.certified.{setting}", f"output_dir={tmp_path}")
    assert run("uq-eval", "checkpoint=nowhere.pt", *settings) == 2
    assert f"{setting.split('=')[0]}: Input should be" in capsys.readouterr().err


@pytest.fixture
def foreign(tmp_path):
    """A network that a LightningModule has saved, and the command that brings it in."""
    network = timm.create_model("resnet10t", num_classes=2).eval()
    state = {f"model.{key}": value for key, value in network.state_dict().items()} | {"loss.weight": torch.ones(2)}
    torch.save({"epoch": 3, "state_dict": state}, tmp_path / "own.ckpt")
    settings = ("model=refit", f"model.weights={tmp_path}/own.ckpt", "network.name=resnet10t", "preprocessing.size=32")
    return network, ("uq-train", *settings, *labelled(tmp_path, "ab" * 12), f"output_dir={tmp_path}/run")


def test_rival_weights_in_a_state_dict_need_a_choice(foreign, tmp_path, capsys):
    network, command = foreign
    torch.save(
        {"state_dict": network.state_dict(), "state_dict_ema": dict(network.state_dict())}, tmp_path / "own.ckpt"
    )
    assert run(*command, "classes.names=[b,a]") == 2
    assert "model.part=" in capsys.readouterr().err


def test_a_plain_state_dict_predicts_as_it_did(foreign, tmp_path, capsys):
    network, command = foreign
    settings = ("classes.names=[b,a]", "model.mean=[0.4]", "model.std=[0.1,0.2,0.3]", "calibration=none")
    assert run(*command, *settings, "evaluations=[]") == 0
    assert "also holds loss.weight" in capsys.readouterr().out
    assert run("uq-eval", f"checkpoint={tmp_path}/run", f"output_dir={tmp_path}/again") == 0
    assert "trained elsewhere" in capsys.readouterr().out
    table = predictions(tmp_path / "run")
    pixels = torch.from_numpy((PIXELS[table["id"].astype(int)] / 255 - 0.4) / (0.1, 0.2, 0.3)).permute(0, 3, 1, 2)
    expected = network(pixels.float()).softmax(1).detach().numpy()
    assert table[["p_b", "p_a"]].to_numpy() == pytest.approx(expected, abs=1e-5)
    with pytest.raises(uq.InputError, match=r"model\.weights="):
        uq.load(tmp_path / "own.ckpt")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("seed=0", "classes.names in the order"),
        ("classes.names=[a,b,c]", "another shape for fc.weight"),
        ("classes.names=[a,b] network.name=resnet14t", "lacks layer1.0.conv3.weight"),
    ],
)
def test_a_state_dict_that_does_not_fit(foreign, capsys, settings, message):
    assert run(*foreign[1], *settings.split()) == 2
    assert message in capsys.readouterr().err
