"""A run fits its steps on no training image, and on images as files will give them."""

import shutil

import numpy as np
import pandas as pd
import pytest
from support import BARE, run, save_image

import uq_lightning as uq

SMALL = ("network=small", "network.widths=[4]", "preprocessing.size=8", "trainer.max_steps=1", "callbacks=[]")
SMALL += ("evaluations=[]", "predictor=one_pass", "familiarity=none")


@pytest.fixture
def images(tmp_path):
    for row in range(100):
        save_image(
            tmp_path / f"images/c{row % 10}/x{row}x.png", np.random.default_rng(row).integers(256, size=(8, 8, 3))
        )
    return tmp_path / "images"


def test_no_temperature_is_fitted_on_training_images(images, tmp_path, capsys):
    rows = pd.DataFrame({"image": [f"c{row % 10}/x{row}x.png" for row in range(100)], "label": np.arange(100) % 2})
    splits = np.repeat(["train", "val", "calibration", "test"], [40, 20, 20, 20])
    rows.assign(split=splits).to_csv(tmp_path / "first.csv", index=False)
    shutil.copy(images / rows.image[0], images / rows.image[40])
    data = ("data=table", f"data.images={images}", "data.independent=true")
    assert run("uq-train", *SMALL, *data, f"data.labels={tmp_path}/first.csv", f"output_dir={tmp_path}/run") == 0
    assert len(fitted := pd.read_csv(tmp_path / "run/val_predictions.csv")) == 19
    assert not fitted.id.str.contains("x40x").any()

    rows.assign(split=np.repeat(["val", "train", "calibration", "test"], [40, 20, 30, 10])).to_csv(
        tmp_path / "second.csv", index=False
    )
    refit = ("model=refit", f"checkpoint={tmp_path}/run", *data, f"data.labels={tmp_path}/second.csv")
    assert run("uq-train", *refit, f"output_dir={tmp_path}/refit") == 2
    assert "40 of the 40 val images" in capsys.readouterr().err


def test_a_transform_that_files_would_not_get_is_refused(images, tmp_path, capsys):
    data = ("data=dataset", "data._target_=torchvision.datasets.ImageFolder", f"+data.root={images}")
    crop = "+data.transform={_target_:torchvision.transforms.CenterCrop,size:4}"
    assert run("uq-train", *SMALL, *data, crop, f"output_dir={tmp_path}/cropped") == 2
    assert "would not repeat" in capsys.readouterr().err
    assert run("uq-train", *SMALL, *data, f"output_dir={tmp_path}/run") == 0
    assert len(uq.load(tmp_path / "run", imports=["torchvision.datasets.folder"]).classes) == 10


def test_a_refit_draws_batches_of_the_size_that_trained_it(tmp_path):
    assert run("uq-train", *BARE, "batch_size=12", f"output_dir={tmp_path}/run") == 0
    refit = ("model=refit", f"checkpoint={tmp_path}/run", "predictor=batch_norm", "predictor.draws=2", "evaluations=[]")
    assert run("uq-train", *refit, f"output_dir={tmp_path}/refit") == 0
    assert uq.load(tmp_path / "refit").predictor.batch_size == 12
