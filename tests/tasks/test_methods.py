"""The methods that findings and numbers have their own forms of, through the commands."""

import numpy as np
import pandas as pd
import pytest
import torch
from support import LEARNS, clinic, metrics, run

import uq_lightning as uq

PROBE = ("model=probe", "network.name=test_resnet", "network.pretrained=false", "preprocessing.size=32", "data=table")


def table(folder, name="predictions.csv"):
    return pd.read_csv(folder / name)


def test_a_regressor_with_swag_then_laplace(tmp_path):
    swag = (
        "randomness=swag",
        "predictor=swag",
        "predictor.batches=2",
        "schedule=level",
        "evaluations=[discrimination,sets]",
    )
    assert run("uq-train", "experiment=digits_regression", *LEARNS, *swag, f"output_dir={tmp_path}/a") == 0
    rows, found, parts = table(tmp_path / "a"), metrics(tmp_path / "a"), table(tmp_path / "a", "scores.csv")
    assert found["test/mae"] < found["test/mae_constant"] / 2
    assert 0.82 < found["test/interval_coverage"] < 0.97
    np.testing.assert_allclose(parts["noise_variance"] + parts["draws_variance"], rows["uncertainty"] ** 2, rtol=1e-6)
    assert parts["draws_variance"].min() > 0

    images = torch.from_numpy(uq.data.Digits().read().pixels[rows["id"][:5]] / 16).float()
    mean, log_variance = uq.load(tmp_path / "a")(images).T
    np.testing.assert_allclose(
        np.c_[mean, (log_variance / 2).exp()], rows[["prediction", "uncertainty"]][:5], atol=1e-4
    )

    refit = (
        "model=refit",
        f"checkpoint={tmp_path}/a",
        "task=regression",
        "predictor=laplace",
        "evaluations=[calibration]",
    )
    assert run("uq-train", *refit, f"output_dir={tmp_path}/b") == 0
    assert 0 < metrics(tmp_path / "b")["test/draws_variance"] < metrics(tmp_path / "b")["test/noise_variance"]


@pytest.mark.parametrize(
    ("settings", "key", "column"),
    [
        (("task=regression", "data.label_column=size", "sets.coverage=0.8"), "mae", "upper"),
        (
            ("task=multilabel", "data.label_column=[grade,odd]", "+task.onsets.grade=2", "screening=sensitivity"),
            "grade/auc",
            "p_odd",
        ),
    ],
)
def test_a_probe_with_folds_and_subgroups_then_new_images(tmp_path, settings, key, column):
    data, labels = clinic(tmp_path, 20), pd.read_csv(tmp_path / "labels.csv")
    sizes = [f"{1000 + 100 * grade},5" for grade in labels["grade"]]
    labels.assign(
        size=sizes, odd=(labels["grade"] % 2).where(labels.index % 7 > 0, -1), site=labels["patient"] % 2
    ).to_csv(tmp_path / "labels.csv", sep=";", index=False)
    more = ("split.folds=2", "by=[site]", "familiarity=distance", "evaluations=[discrimination,referral,few_examples]")
    assert (
        run("uq-train", *PROBE, *data, *settings, *more, "evaluations.examples.count=1", f"output_dir={tmp_path}/run")
        == 0
    )
    found = metrics(tmp_path / "run")
    for figure in (found[f"test/{key}"], found[f"test/by/site=1/{key}"], found[f"test/folds/0/{key}"]):
        assert figure < 20 if key == "mae" else figure > 0.95

    (tmp_path / "images" / "broken.png").write_text("no picture")
    assert (
        run("uq-predict", f"checkpoint={tmp_path}/run", f"input={tmp_path}/images", f"output_dir={tmp_path}/new") == 0
    )
    rows = table(tmp_path / "new").set_index("id")
    assert rows.loc["broken.png", ["refer", "reason"]].tolist() == [1, "unreadable"]
    assert rows[column].isna().sum() == 1
    if key == "mae":
        assert rows.loc["4a.png", "prediction"] == pytest.approx(1400.5, abs=20)
    else:
        assert table(tmp_path / "new", "patients.csv")["finding"].value_counts().tolist() == [41, 41]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (["evaluations=certified"], "CertifiedAccuracy cannot be used with a regressor"),
        (["screening=sensitivity"], "ScreeningRule cannot be used"),
        (["perturbation=adversarial"], "no perturbation but noise"),
        (["predictor.uncertainty=margin"], "one uncertainty for this task"),
        (["randomness=swag", "monitor.metric=val/nll"], "no earlier step"),
    ],
)
def test_what_has_no_meaning_is_refused_before_training(tmp_path, capsys, settings, cause):
    assert run("uq-train", "experiment=digits_regression", *settings, f"output_dir={tmp_path}") == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "checkpoints").exists()
