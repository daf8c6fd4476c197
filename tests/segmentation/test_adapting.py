"""`uq-adapt` trains a probe's head for masks further, and keeps off a site's test split."""

import numpy as np
import pandas as pd
from support import metrics, run, save_image

import uq_lightning as uq

PROBE = ("task=segmentation", "model=probe", "network.name=test_vit", "network.pretrained=false", "sets=masks")
PROBE += ("preprocessing.size=32", "trainer.max_steps=40", "optimizer.lr=1e-2", "callbacks=[]", "split.val=0.4")


def site(folder, contrast, splits):
    random = np.random.default_rng(len(splits))
    for row in range(len(splits)):
        mask, (top, left) = np.zeros((32, 32), bool), random.integers(2, 18, 2)
        mask[top : top + 12, left : left + 12] = True
        save_image(folder / "images" / f"{row}.png", random.normal(128, 8, (32, 32, 3)) + contrast * mask[..., None])
        save_image(folder / "masks" / f"{row}.png", 255 * mask)
    rows = pd.DataFrame({"image": range(len(splits)), "split": splits}).dropna(axis=1)
    rows.to_csv(folder / "labels.csv", index=False)
    places = {"images": "images", "masks": "masks", "labels": "labels.csv"}
    return "data=table", f"cache={folder.parent}/cache", *(f"data.{key}={folder / places[key]}" for key in places)


def test_a_head_learns_the_sites_objects_and_not_from_its_test_split(tmp_path, capsys):
    home, away = site(tmp_path / "home", 80, [None] * 40), site(tmp_path / "away", -80, ["train"] * 30 + ["test"] * 12)
    assert run("uq-train", *PROBE, *home, "evaluations=[discrimination,sets]", f"output_dir={tmp_path}/run") == 0
    assert run("uq-adapt", f"checkpoint={tmp_path}/run", *away, f"output_dir={tmp_path}/local") == 0
    found = metrics(tmp_path / "local")
    assert found["test/dice"] > 0.6 > found["test/before/dice"] + 0.2
    adapted_on = pd.read_csv(tmp_path / "local" / "calibration_predictions.csv")["id"]
    assert sorted(adapted_on) == list(range(30))
    assert len(uq.load(tmp_path / "local").provenance.trained) == len(uq.load(tmp_path / "run").provenance.trained) + 30

    assert run("uq-eval", f"checkpoint={tmp_path}/local", *away, f"output_dir={tmp_path}/judged") == 0
    judged = metrics(tmp_path / "judged")
    assert (judged["test/images"], judged["test/dice"] > 0.6, judged["test/set_missed"] < 0.15) == (12, True, True)

    capsys.readouterr()
    only_test = site(tmp_path / "kept", -80, ["test"] * 3)
    assert run("uq-adapt", f"checkpoint={tmp_path}/run", *only_test, f"output_dir={tmp_path}/none") == 2
    assert "never adapted on" in capsys.readouterr().err
