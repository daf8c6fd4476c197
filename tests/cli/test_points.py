"""Flows on a user's table or array of points."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from support import metrics, predictions, run

import uq_lightning as uq
from uq_lightning.data import Points

SHORT = ("model=flow", "data=points", "network.hidden=[16]", "trainer.max_steps=40", "trainer.val_check_interval=1.0")
SHORT += ("optimizer.lr=0.02", "trainer.accelerator=cpu")
CENTRE, SCALE = np.array([1e9, 0.0, 20.0]), np.array([1.0, 1e-5, 300.0])
COVARIANCE = np.array([[1, 0.6, 0], [0.6, 1, 0], [0, 0, 1]])


@pytest.fixture(scope="module")
def table():
    points = CENTRE + SCALE * np.random.default_rng(0).multivariate_normal(np.zeros(3), COVARIANCE, 600)
    return pd.DataFrame(points, columns=["mass", "pH", "depth (m)"])


def test_a_table_from_training_to_prediction_and_samples(table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table.to_csv("wine.csv", index=False)
    assert run("uq-train", *SHORT, "data.file=wine.csv", "output_dir=RUN") == 0

    new = table.iloc[:50, ::-1].assign(id=[f"n{number}" for number in range(50)], note="other columns are ignored")
    new.iloc[0, 0] += 20 * SCALE[2]
    new.iloc[1, 1] = np.nan
    new.to_csv("new.csv", index=False, sep=";", decimal=",")
    assert run("uq-predict", "checkpoint=RUN", "input=new.csv", "output_dir=new") == 0
    found, standard = predictions(tmp_path / "new"), (table[2:50] - CENTRE) / SCALE
    true = stats.multivariate_normal(cov=COVARIANCE).logpdf(standard) - np.log(SCALE).sum()
    assert found["id"].tolist() == new["id"].tolist()
    assert np.abs(found["log_prob"][2:] - true).mean() < 0.2
    assert found["refer"][:2].tolist() == [1, 1]
    assert found["log_prob"].isna().tolist()[:3] == [False, True, False]
    np.testing.assert_allclose(
        uq.load("RUN").log_prob(table[2:50].to_numpy()).detach(), found["log_prob"][2:], atol=1e-3
    )

    assert run("uq-sample", "checkpoint=RUN", "count=2000", "output_dir=drawn") == 0
    drawn = pd.read_csv("drawn/samples.csv")
    assert list(drawn) == list(table)
    np.testing.assert_allclose(((drawn - CENTRE) / SCALE).cov(), COVARIANCE, atol=0.25)


def test_an_array_and_a_users_field_in_two_processes(table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("wine.npy", table.to_numpy())
    field = ("network=module", "network._target_=flows.test_density.Field", "data.columns=[0,2]")
    settings = (*SHORT[:2], *SHORT[3:], *field, "data.file=wine.npy", "trainer.max_steps=4", "callbacks=[]")
    assert run("uq-train", *settings, "trainer.devices=2", "output_dir=two") == 0
    assert run("uq-eval", "checkpoint=two", "imports=[flows.test_density]", "output_dir=one") == 0
    ours, theirs = (metrics(tmp_path / name)["test/bits_per_dim"] for name in ("two", "one"))
    assert ours == pytest.approx(theirs, abs=1e-4)
    assert ours == pytest.approx(np.log2(2 * np.pi * np.e * 300) / 2, abs=0.5)  # a Gaussian's entropy


@pytest.mark.parametrize(
    "text",
    [
        "a,b\n1.5,2\n3,-4e3\n",
        "Wines of 2024\n\nA;B\n1,5;2\n\n3;-4e3\n",
        "id\ta\tb\tsplit\nx\t1.5\t2\ttrain\ny\t3\t-4000\ttest\n",
        ",a,b\n0,1.5,2\n1,3,-4000\n",  # pandas' index
    ],
)
def test_a_table_as_it_is_saved(text, tmp_path):
    (tmp_path / "points.csv").write_text(text)
    assert Points(tmp_path / "points.csv").read().pixels.tolist() == [[1.5, 2], [3, -4000]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2\n3,4\n", "header"),
        ("a,b\n1,red\n2,3\n", "holds text"),
        ("a,b\n1,\n2,3\n", "skip_incomplete"),
        ("a,A\n1,2\n", "several columns"),
        ("id,a,b\nx,1,2\nx,3,4\n", "earlier row"),
        ("a;b\n1,234;2\n3,456;4\n", "data.decimal"),
    ],
)
def test_a_table_in_doubt_is_refused(text, message, tmp_path):
    (tmp_path / "points.csv").write_text(text)
    with pytest.raises(uq.InputError, match=message):
        Points(tmp_path / "points.csv").read()


def test_a_pickled_array_and_a_constant_column_are_refused(table, tmp_path, capsys):
    np.save(tmp_path / "objects.npy", np.array([{"a": 1}]))
    with pytest.raises(uq.InputError, match="not a NumPy array of numbers"):
        Points(tmp_path / "objects.npy").read()
    table.assign(year=2024).to_csv(tmp_path / "wine.csv", index=False)
    assert run("uq-train", *SHORT, f"data.file={tmp_path}/wine.csv", f"output_dir={tmp_path}/run") == 2
    assert "no density" in capsys.readouterr().err


def dataset():
    return torch.utils.data.TensorDataset(torch.randn(100, 4, generator=torch.Generator().manual_seed(0)) * 50)


def test_a_dataset_of_points(tmp_path):
    data = ("data=dataset", "data._target_=cli.test_points.dataset", "preprocessing=vectors", "network=flow_mlp")
    settings = ("model=flow", *data, "trainer.max_steps=1", "callbacks=[]", "evaluations=[density]")
    assert run("uq-train", *settings, f"output_dir={tmp_path}") == 0
    assert metrics(tmp_path)["test/bits_per_dim"] == pytest.approx(np.log2(2 * np.pi * np.e * 2500) / 2, abs=0.3)
