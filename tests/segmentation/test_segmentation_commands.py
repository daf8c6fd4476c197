"""A segmentation through the commands, on files of several sizes."""

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from support import metrics, predictions, run, save_image, unstamped, without_torch

import uq_lightning as uq
from uq_lightning.nn.patch_probe import PatchTrunk

QUICK = ("task=segmentation", "trainer.val_check_interval=1.0", "trainer.accelerator=cpu", "optimizer.lr=0.02")
SMALL = (*QUICK, "network=small", "network.widths=[6,6]", "network.depth=1", "preprocessing.size=[16,24]")
PROBE = (*QUICK, "model=probe", "network.name=test_vit", "network.pretrained=false", "preprocessing.size=[32,48]")
PROBE += ("callbacks=[]", "optimizer.lr=3e-3")


def spots(folder, patients, seed=0, noise=25):
    """Two frames of each patient, with a red disc on a noisy ground."""
    random, rows = np.random.default_rng(seed), []
    for number in range(2 * patients):
        height, width = random.integers(24, 40), random.integers(40, 60)
        y, x = np.mgrid[:height, :width]
        mask = np.hypot(y - random.uniform(6, 18), x - random.uniform(8, 32)) < random.uniform(4, 9)
        pixels = (
            110
            + mask[..., None] * np.array([random.uniform(20, 90), 0, 0])
            + random.normal(0, noise, (height, width, 3))
        )
        save_image(folder / "images" / "ward" / f"{number}.jpg", pixels.clip(0, 255))
        save_image(folder / "masks" / "ward" / f"{number}_mask.png", 255 * mask)
        rows.append(f"{number},p{number // 2}\n")
    (folder / "labels.csv").write_text("image,patient\n" + "".join(rows))
    return "data=table", *(
        f"data.{key}={folder / name}"
        for key, name in {"images": "images", "masks": "masks", "labels": "labels.csv"}.items()
    )


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("spots")


@pytest.fixture(scope="module")
def data(root):
    return spots(root, 70)


@pytest.fixture(scope="module")
def trained(root, data):
    """On two processes, with draws that must be moved back."""
    settings = ("sets=masks", "sets.missed=0.15", "split.val=0.5", "trainer.max_steps=40", "trainer.devices=2")
    settings += (
        "predictor=augmentation",
        "predictor.draws=3",
        "augmentation.horizontal_flip=0.5",
        "augmentation.shift=0.1",
    )
    assert run("uq-train", *SMALL, *data, *settings, f"output_dir={root}/run") == 0
    return root / "run"


@pytest.fixture(scope="module")
def predicted(root, trained):
    for name in predictions(trained)["id"][:6]:
        (path := root / "new" / "ward" / f"{name}.jpg").parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes((root / "images" / "ward" / path.name).read_bytes())
    (root / "new" / "broken.jpg").write_text("no picture")
    assert run("uq-predict", f"checkpoint={trained}", f"input={root}/new", f"output_dir={root}/predicted") == 0
    return root / "predicted"


def picture(path):
    return np.asarray(Image.open(path))


def test_the_metrics_are_those_of_the_written_masks(root, trained):
    rows, found = predictions(trained), metrics(trained)
    truth = [picture(root / "masks" / "ward" / f"{name}_mask.png") > 0 for name in rows["id"]]
    masks, outer = (
        [picture(trained / kind / f"{name}.png") == 255 for name in rows["id"]] for kind in ("masks", "outer_masks")
    )
    dice = [2 * (mask & true).sum() / (mask.sum() + true.sum()) for mask, true in zip(masks, truth, strict=True)]
    missed = [(true & ~mask).sum() / true.sum() for mask, true in zip(outer, truth, strict=True)]
    assert rows["dice"].tolist() == pytest.approx(dice)
    assert 0.7 < found["test/dice"] == pytest.approx(np.mean(dice))
    assert 0.25 > found["test/set_missed"] == pytest.approx(np.mean(missed))
    assert found["test/dice@0.5"] == pytest.approx(rows.nlargest(len(rows) // 2, "expected_dice")["dice"].mean())
    assert found["test/dice@0.5"] > found["test/dice"]
    assert all((wide >= mask).all() for wide, mask in zip(outer, masks, strict=True))
    assert not list(trained.glob(".pictures*"))


def test_one_process_repeats_the_test_of_two(trained, tmp_path):
    assert run("uq-eval", f"checkpoint={trained}", f"output_dir={tmp_path}") == 0
    first, again = (
        {key: value for key, value in metrics(each).items() if key.startswith("test/")} for each in (trained, tmp_path)
    )
    assert {key: again[key] for key in first} == pytest.approx(first, abs=1e-5)
    assert len(list(tmp_path.glob("*/*.png"))) == 3 * first["test/images"]


def test_a_prediction_has_its_pictures_own_size(trained, predicted):
    rows, tested = predictions(predicted).set_index("id"), predictions(trained).head(6)
    assert rows.loc["broken.jpg", "reason"] == "unreadable"
    for name, expected in zip(tested["id"], tested["expected_dice"], strict=True):
        assert rows.loc[f"ward/{name}.jpg", "expected_dice"] == pytest.approx(expected, abs=1e-5)
        assert np.array_equal(
            picture(predicted / "masks" / "ward" / f"{name}.png"), picture(trained / "masks" / f"{name}.png")
        )
    assert uq.load(trained)(torch.rand(2, 3, 16, 24)).exp().sum(1).allclose(torch.ones(2, 16, 24))


def test_a_users_own_masks_are_never_replaced(root, trained, capsys):
    (path := root / "own" / "masks" / "ward" / "0.png").parent.mkdir(parents=True)
    path.write_text("mine")
    assert run("uq-predict", f"checkpoint={trained}", f"input={root}/images", f"output_dir={root}/own") == 2
    assert ("0.png is not known to be a result" in capsys.readouterr().err, path.read_text()) == (True, "mine")


def test_an_export_gives_the_same_masks(root, trained, predicted, tmp_path):
    assert run("uq-export", f"checkpoint={trained}", "count=4", f"output_dir={tmp_path}/export") == 0
    done = without_torch(tmp_path / "site", tmp_path / "export" / "predict.py", root / "new", tmp_path / "out.csv")
    assert done.returncode == 0, done.stderr
    ours, theirs = (unstamped(pd.read_csv(path)) for path in (tmp_path / "out.csv", predicted / "predictions.csv"))
    pd.testing.assert_frame_equal(ours, theirs, check_like=True, atol=2e-3)
    paths = list(predicted.glob("*/ward/*.png"))
    assert len(paths) == 18
    for path in paths:
        gaps = picture(path).astype(int) - picture(tmp_path / f"out_{path.relative_to(predicted)}")
        assert (np.abs(gaps) > 1).mean() < 2e-3


def test_adapting_restores_the_bound_at_a_noisier_site(trained, tmp_path):
    local = spots(tmp_path, 32, seed=1, noise=90)
    assert run("uq-adapt", f"checkpoint={trained}", *local, "site=B", f"output_dir={tmp_path}/adapted") == 0
    found = metrics(tmp_path / "adapted")
    assert found["test/set_missed"] < 0.15 < found["test/before/set_missed"]
    assert found["test/change/dice"] == 0


def test_a_probes_folds_pass_each_image_through_the_backbone_once(data, tmp_path, monkeypatch, capsys):
    passes, forward = [], PatchTrunk.forward
    monkeypatch.setattr(PatchTrunk, "forward", lambda self, images: passes.append(len(images)) or forward(self, images))
    settings = (*PROBE, *data, "split.folds=2", "evaluations=[discrimination]", f"cache={tmp_path}/cache")
    assert run("uq-train", *settings, "trainer.max_steps=25", f"output_dir={tmp_path}/a") == 0
    assert 140 <= sum(passes) < 140 + 70  # and the few of each dry run
    assert len(list((tmp_path / "a" / "masks").iterdir())) == metrics(tmp_path / "a")["test/images"] == 140
    assert (
        run(
            "uq-train",
            *settings,
            "trainer.max_steps=2",
            "predictor=dropout",
            "predictor.draws=2",
            f"output_dir={tmp_path}/b",
        )
        == 0
    )
    capsys.readouterr()
    assert run("uq-compare", tmp_path / "b", tmp_path / "a", f"output_dir={tmp_path}/page") == 0
    gain = metrics(tmp_path / "a")["test/miou"] - metrics(tmp_path / "b")["test/miou"]
    assert gain > 0.05
    assert f"{gain:.3f}"[:-1] in capsys.readouterr().out


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (("sets=aps",), "sets=masks"),
        (("screening=sensitivity",), "cannot be used with a segmentation"),
        (("calibration=binning",), "cannot be used with a segmentation"),
        (("evaluations=certified",), "cannot be used with a segmentation"),
        (("preprocessing.keep=0.8",), "crops"),
        (("predictor=laplace",), "Laplace needs"),
        (("perturbation=fgsm",), "no perturbation but noise"),
        (("sets=masks", "sets.classes=[cat]"), "no class cat"),
        (("classes.ordered=true",), "task.names"),
        (("network.hidden=8",), "no hidden layer"),
        (("data.class_table=mistyped.csv",), "does not exist"),
    ],
)
def test_what_has_no_meaning_is_refused_before_training(data, settings, message, tmp_path, capsys):
    assert run("uq-train", *SMALL, *data, *settings, f"output_dir={tmp_path}") == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "checkpoints").exists()


def test_finetuning_takes_its_own_dice_weight(trained, data, tmp_path):
    weights = []
    for weight in (0, 5):
        settings = (f"checkpoint={trained}", f"task.dice_weight={weight}", "trainer.max_steps=2", "familiarity=none")
        settings += ("callbacks=[]", "evaluations=[]", f"output_dir={tmp_path}/{weight}")
        assert run("uq-train", *SMALL, *data, "split.val=0.5", *settings) == 0
        weights.append(torch.cat([each.flatten() for each in uq.load(tmp_path / str(weight)).network.parameters()]))
    assert not torch.equal(*weights)
