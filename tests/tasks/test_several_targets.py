"""A regression of two targets through the commands."""

import numpy as np
import pandas as pd
import pytest
from support import metrics, predictions, run, save_image, unstamped, without_torch

NETWORKS = {
    "whole": ("network=small", "network.widths=[4]", "network.hidden=16", "trainer.max_steps=80", "optimizer.lr=0.01"),
    "probe": ("model=probe", "network.name=test_resnet", "network.pretrained=false"),
}


@pytest.mark.parametrize("network", NETWORKS)
def test_two_targets_train_calibrate_and_export(network, tmp_path, capsys):
    random = np.random.default_rng(0)
    levels = random.integers(30, 220, (150, 2))
    for number, (red, green) in enumerate(levels):
        save_image(
            tmp_path / "images" / f"{number}.png", random.integers(20, size=(8, 12, 3)) + np.array([red, green, 99])
        )
    labels = pd.DataFrame({"image": range(150), "Throttle": levels[:, 1] / 255, "angle": 3.0 * levels[:, 0] - 400})
    labels.loc[0, "angle"] = None
    labels.to_csv(tmp_path / "labels.csv", index=False, sep=";", decimal=",")
    data = ("data=table", f"data.images={tmp_path}/images", f"data.labels={tmp_path}/labels.csv")
    data += ("data.label_column=[angle,throttle]",)
    settings = ("task=regression", "preprocessing.size=[8,12]", "trainer.val_check_interval=1.0", "split.val=0.4")
    settings += ("predictor=one_pass", "evaluations=[discrimination,calibration,referral,sets,few_examples]")
    quiet = ("callbacks=[calibration]",) if network == "whole" else ()
    assert run("uq-train", *settings, *quiet, *NETWORKS[network], *data, f"output_dir={tmp_path}/run") == 0
    assert "Rows left out for lacking a target: 1" in capsys.readouterr().out
    rows, found, holds = predictions(tmp_path / "run"), metrics(tmp_path / "run"), []
    for name in ("angle", "Throttle"):
        assert rows[f"label_{name}"].tolist() == pytest.approx(labels[name][rows["id"].astype(int)].tolist())
        error = (rows[f"label_{name}"] - rows[f"prediction_{name}"]).abs().mean()
        assert found[f"test/{name}/mae_constant"] / 2 > found[f"test/{name}/mae"] == pytest.approx(error)
        holds.append(rows[f"label_{name}"].between(rows[f"lower_{name}"], rows[f"upper_{name}"]))
    assert 0.7 < found["test/interval_coverage"] == np.all(holds, 0).mean()
    if network == "probe":
        return

    assert run("uq-eval", f"checkpoint={tmp_path}/run", "repeat=false", f"output_dir={tmp_path}/again") == 0
    assert run("uq-compare", tmp_path / "run", tmp_path / "again", f"output_dir={tmp_path}/pair") == 0
    assert pd.read_csv(tmp_path / "pair" / "differences.csv", index_col="figure")["difference"]["test/angle/mae"] == 0
    assert run("uq-export", f"checkpoint={tmp_path}/run", f"output_dir={tmp_path}/export") == 0
    done = without_torch(tmp_path / "site", tmp_path / "export" / "predict.py", tmp_path / "images", tmp_path / "o.csv")
    assert done.returncode == 0, done.stderr
    exported = unstamped(pd.read_csv(tmp_path / "o.csv")).set_index("id").loc[rows["id"] + ".png"]
    np.testing.assert_allclose(exported["upper_angle"], rows["upper_angle"], atol=0.01)
