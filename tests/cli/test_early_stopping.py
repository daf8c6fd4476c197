"""Calibration, prediction and an export all see one predictor, however it draws and pools."""

import pandas as pd
import pytest
from support import metrics, run

import uq_lightning as uq


def test_a_model_keeps_its_way_of_drawing_and_exports_it(digits_run, tmp_path, capsys):
    drawing = ("predictor.draws=16", "predictor.pooling=mean", "predictor.uncertainty=onset5_iqr")
    settings = ("model=refit", f"checkpoint={digits_run}", "classes.ordered=true", "classes.onsets=[5]", *drawing)
    assert run("uq-train", *settings, "inference.adaptive=true", "evaluations=[]", f"output_dir={tmp_path}/run") == 0
    predictor, scores = uq.load(tmp_path / "run").predictor, pd.read_csv(tmp_path / "run" / "scores.csv")
    assert (predictor.sequence, predictor.pooling, predictor.tolerance) == ("sobol", "mean", 0.02)
    assert set(scores["draws"]) == {4, 8, 16}
    assert metrics(tmp_path / "run")["test/draws"] == pytest.approx(scores["draws"].mean())
    assert pd.read_csv(tmp_path / "run" / "predictions.csv")["uncertainty"].tolist() == scores["onset5_iqr"].tolist()
    assert run("uq-export", f"checkpoint={tmp_path}/run", f"output_dir={tmp_path}/export") == 0
    printed = capsys.readouterr()
    assert "every decision is the same" in printed.out
    assert "approximate" not in printed.err
