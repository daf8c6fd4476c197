"""What every task does through the commands. A new task needs only a row in `TASKS`."""

import re
from collections.abc import Callable
from contextlib import redirect_stderr
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from sklearn import metrics as sklearn
from support import LEARNS, metrics, run, save_image, unstamped, without_torch

import uq_lightning as uq

PIXELS = uq.data.Digits().read().pixels
FINDINGS = ("even", "large", "loop")


def multiclass(rows):
    probs = rows.filter(regex=r"^p_\d")
    return {
        "accuracy": (rows["label"] == probs.to_numpy().argmax(1)).mean(),
        "nll": sklearn.log_loss(rows["label"], probs),
    }


def multilabel(rows):
    figures = {}
    for name in FINDINGS:
        ill, probs = rows[f"label_{name}"] == 1, rows[f"p_{name}"]
        figures[f"{name}/auc"] = sklearn.roc_auc_score(ill, probs)
        figures[f"{name}/brier"] = ((probs - ill) ** 2).mean()
        figures[f"{name}/screening/sensitivity"] = rows[f"positive_{name}"][ill].mean()
        figures[f"{name}/referred"] = ((rows[f"refer_{name}"] == 1) | (rows["reason"] == "unfamiliar")).mean()
    figures["referred"] = rows["refer"].mean()
    return {"auc": np.mean([figures[f"{name}/auc"] for name in FINDINGS])} | figures


def regression(rows):
    return {
        "mae": (rows["label"] - rows["prediction"]).abs().mean(),
        "mae_constant": (rows["label"] - rows["label"].median()).abs().mean(),
        "nll": -stats.norm.logpdf(rows["label"], rows["prediction"], rows["uncertainty"]).mean(),
        "interval_coverage": rows["label"].between(rows["lower"], rows["upper"]).mean(),
    }


def density(rows):
    return {"bits_per_dim": rows["bits_per_dim"].mean()}


class Case(NamedTuple):
    training: str | tuple[str, ...]  # the fixture of a shared run, or the settings of one
    figures: Callable  # from predictions.csv, by their definitions; the report opens with the first
    bounds: dict[str, tuple[float, float]]  # which only a model that has learnt, with rules that hold, is within
    referred: float  # the share that its rules ask for
    column: str
    noise: float  # what rounding the digits to a file's 256 levels may move the column by
    exports: bool = True


MEASURED = "evaluations=[discrimination,calibration,referral,sets]"
TASKS = {
    "multiclass": Case("digits_run", multiclass, {"accuracy": (0.6, 1)}, 0.2, "confidence", 0.02),
    "multilabel": Case(
        (
            "experiment=digits_multilabel",
            *LEARNS,
            MEASURED,
            "screening=sensitivity",
            "trainer.devices=2",
            "batch_size=32",
        ),
        multilabel,
        {"auc": (0.95, 1), "set_missed": (0, 0.17)}
        | {f"{name}/brier": (0, 0.08) for name in FINDINGS}
        | {f"{name}/screening/sensitivity": (0.75, 1) for name in FINDINGS},
        0.2,
        "p_loop",
        0.02,
    ),
    "regression": Case(
        ("experiment=digits_regression", *LEARNS, MEASURED),
        regression,
        {"mae": (0, 1.25), "interval_coverage": (0.82, 0.97)},
        0.2,
        "upper",
        0.1,
    ),
    "density": Case("flow_run", density, {"bits_per_dim": (2, 3.5)}, 0.05, "bits_per_dim", 1e-3, exports=False),
}


def table(folder):
    return unstamped(pd.read_csv(folder / "predictions.csv"))


@pytest.fixture(scope="module", params=TASKS)
def case(request):
    return TASKS[request.param]


@pytest.fixture(scope="module")
def trained(case, request, tmp_path_factory):
    if isinstance(case.training, str):
        return request.getfixturevalue(case.training)
    folder = tmp_path_factory.mktemp("trained")
    assert run("uq-train", *case.training, f"output_dir={folder}") == 0
    return folder


@pytest.fixture(scope="module")
def predicted(trained, tmp_path_factory):
    """What uq-predict says of twelve test images as files, and of a file that is no picture."""
    folder = tmp_path_factory.mktemp("predicted")
    for number in table(trained)["id"][:12]:
        save_image(folder / "images" / f"{number}.png", (PIXELS[number, 0] * (255 / 16)).round())
    (folder / "images" / "sub").mkdir()
    (folder / "images" / "sub" / "broken.jpg").write_bytes(b"\xff\xd8")
    with (folder / "stderr").open("w", encoding="utf-8") as errors, redirect_stderr(errors):
        assert run("uq-predict", f"checkpoint={trained}", f"input={folder}/images", f"output_dir={folder}") == 0
    return folder


def test_it_learns_and_its_figures_are_those_of_its_table(case, trained):
    rows, found = table(trained), metrics(trained)
    expected = case.figures(rows)
    assert {key: found[f"test/{key}"] for key in expected} == pytest.approx(expected, rel=1e-5)
    for key, (least, most) in case.bounds.items():
        assert least <= found[f"test/{key}"] <= most, key
    assert (len(rows), found["test/images"], found["test/seen_images"]) == (359, 359, 0)
    assert rows["refer"].mean() == pytest.approx(case.referred, rel=0.5, abs=0.04)
    assert rows["refer"].astype(bool).equals(rows["reason"].notna())


def test_evaluation_repeats_the_runs_test(trained, tmp_path):
    assert run("uq-eval", f"checkpoint={trained}/model.pt", f"output_dir={tmp_path}") == 0
    again, first = ({k: v for k, v in metrics(each).items() if k.startswith("test/")} for each in (tmp_path, trained))
    # On two processes the batches differ, and so does their rounding.
    tolerance = 1e-5 * (metrics(trained)["run/processes"] - 1)
    assert again["test/flow/analysed/images"] == 359
    again = {key: value for key, value in again.items() if not key.startswith("test/flow/")}
    assert again == pytest.approx(first, abs=tolerance)
    pd.testing.assert_frame_equal(table(tmp_path), table(trained), atol=tolerance, rtol=0)


def test_prediction_agrees_with_the_test_and_keeps_a_row_for_an_unreadable_image(case, trained, predicted):
    tested, rows = table(trained).head(12), table(predicted).set_index("id")
    assert list(rows) == [name for name in tested if name != "id" and not name.startswith("label")]
    names = [f"{number}.png" for number in tested["id"]]
    assert rows[case.column][names].tolist() == pytest.approx(tested[case.column].tolist(), abs=case.noise)
    assert rows.loc["sub/broken.jpg", ["refer", "reason"]].tolist() == [1, "unreadable"]
    assert "broken.jpg" in (predicted / "stderr").read_text(encoding="utf-8")
    assert rows.index[rows[case.column].isna()].tolist() == ["sub/broken.jpg"]


def test_the_reopened_model_gives_the_runs_table(trained):
    model, tested = uq.load(trained), table(trained).head(12)
    rows = model.table(model.predict(torch.from_numpy(PIXELS[tested["id"]] / 16).float()))
    numbers = [name for name in rows.select_dtypes("number") if name != "id"]
    np.testing.assert_allclose(rows[numbers].astype(float), tested[numbers], atol=1e-4)


def test_the_report_gives_the_main_figure_with_its_interval(case, trained):
    text, found = re.sub("<[^>]+>", " ", (trained / "report.html").read_text(encoding="utf-8")), metrics(trained)
    key = next(iter(case.figures(table(trained))))
    written = {"accuracy": "{:.1%}", "mae": "{:.4g}"}.get(key, "{:.3f}")
    value, low, high = (re.escape(written.format(found[f"test/{key}{end}"])) for end in ("", "_low", "_high"))
    assert re.search(rf"{value}\W+{low} to {high}", text)


def test_an_export_decides_as_uq_predict_does_or_is_refused(case, trained, predicted, tmp_path, capsys):
    status = run("uq-export", f"checkpoint={trained}", f"output_dir={tmp_path}/export")
    if not case.exports:
        assert (status, "cannot be exported" in capsys.readouterr().err) == (2, True)
        return
    assert status == 0
    program = tmp_path / "export" / "predict.py"
    done = without_torch(tmp_path / "site", program, predicted / "images", tmp_path / "predictions.csv")
    assert done.returncode == 0, done.stderr
    pd.testing.assert_frame_equal(table(tmp_path), table(predicted), check_like=True, atol=2e-4)
