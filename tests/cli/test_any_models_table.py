"""`uq-eval predictions=` and `uq-monitor` on a vendor's scores."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from support import metrics, run

from uq_lightning.monitoring.sections import trend_section

COLUMNS = "label_column=malignant", "probability_column=Pred 1", "patient_column=id"


def vendor(path, count, seed, shift=0.0):
    """Two views of each case."""
    random = np.random.default_rng(seed)
    ill = (random.random(count) < 0.3).repeat(2)
    logits = 3 * ill - 2 + shift + random.normal(size=count).repeat(2) + random.normal(size=2 * count) / 2
    columns = {"malignant": ill, "pred_1": expit(logits), "z0": -logits / 2, "z1": logits / 2}
    table = pd.DataFrame(columns | {"id": [f"{path.stem}{row // 2}" for row in range(2 * count)]})
    table.to_csv(path, index=False)
    return table


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_threshold_is_given_or_set_on_the_reference_and_scores_stay_as_they_are(tmp_path):
    home, away = vendor(tmp_path / "home.csv", 300, 0), vendor(tmp_path / "away.csv", 300, 1, shift=-1.5)
    given = "predictions=away.csv", "screening=sensitivity", "repeat=false"
    assert run("uq-eval", *given, *COLUMNS, "reference=home.csv", "output_dir=set") == 0
    ill = np.sort(home[home["malignant"]].groupby("id")["pred_1"].mean())
    threshold, cases = ill[(len(ill) + 1) // 10 - 1], away.groupby("id")[["malignant", "pred_1"]].mean()
    found = metrics(tmp_path / "set")
    assert found["test/patient/sensitivity"] == (cases.query("malignant == 1")["pred_1"] >= threshold).mean()
    assert (found["test/patient/target_met"], found["test/patient/count"]) == (0, 300)
    written = pd.read_csv("set/patients.csv", index_col="patient")["p_positive"]
    assert written[cases.index].to_numpy() == pytest.approx(cases["pred_1"].to_numpy())

    logits = COLUMNS[0], COLUMNS[2], "logit_column=[z0,z1]", f"screening.threshold={threshold}"
    assert run("uq-eval", *given, *logits, "output_dir=given") == 0
    assert metrics(tmp_path / "given")["test/patient/specificity"] == found["test/patient/specificity"]
    assert run("uq-eval", *given, *COLUMNS, "output_dir=local") == 0
    assert 0.85 < metrics(tmp_path / "local")["test/patient/sensitivity"] < 0.95


def test_the_monitor_dates_a_change_and_takes_no_sorting_for_one(tmp_path):
    vendor(tmp_path / "home.csv", 500, 0)
    later, away = vendor(tmp_path / "later.csv", 300, 1), vendor(tmp_path / "away.csv", 200, 2, shift=1.5)
    pd.concat([later, away]).to_csv("both.csv", index=False)
    later.sort_values("malignant", kind="stable").to_csv("later.csv", index=False)
    given = "reference=home.csv", *COLUMNS, "screening=sensitivity", "output_dir=page"
    assert run("uq-monitor", *given, "results=later.csv") == 0
    assert run("uq-monitor", *given, "results=[both.csv]") == 3
    found = json.loads((tmp_path / "page" / "monitor.json").read_text())
    assert 280 < found["monitor/since"] < found["monitor/alarm_at"] < 370
    assert found["monitor/images_moved"] is None
    assert found["monitor/period_12/positive_low"] > found["monitor/reference/positive"]


def test_sensitivity_allows_for_labels_that_come_back_mostly_for_positives():
    """Of 100 positives 80 are ill, and of 900 others 20 by a sample of one in twenty: taken at its word, 80 of 81."""
    diseased = np.repeat([1, 0, 1, 0, np.nan], [80, 20, 1, 44, 855])
    cases = pd.DataFrame({"positive": 1.0 * (np.arange(1000) < 100), "diseased": diseased, "patient": range(1000)})
    cases = cases.assign(score=0.5, reviewed=0.0, time=pd.NaT, source="file")
    sensitivity = trend_section(cases, cases, "").cells["all/sensitivity"].metric
    assert sensitivity.value == pytest.approx(0.8)
    assert sensitivity.interval[0] < 0.5
    only_positives = cases.assign(diseased=cases["diseased"].where(cases["positive"] == 1))
    assert "all/sensitivity" not in trend_section(cases, only_positives, "").cells


@pytest.mark.parametrize(
    ("command", "settings", "message"),
    [
        ("uq-eval", ("probability_column=z1", COLUMNS[0]), "logit_column"),
        ("uq-eval", (*COLUMNS, "screening.prevalence=0.1"), "needs a rule"),
        ("uq-eval", (*COLUMNS, "reference=home.csv"), "would do nothing"),
        ("uq-eval", COLUMNS[:2], "patient_column=id"),
        ("uq-monitor", COLUMNS[:2], "patient_column=id"),
        ("uq-monitor", (*COLUMNS, "time_column=seen"), "no column 'seen'"),
        ("uq-monitor", ("probability_column=score",), "'score'"),
        ("uq-monitor", ("label_column=cancer", *COLUMNS[1:]), "cancer"),
    ],
)
def test_mistakes_are_named(command, settings, message, tmp_path, capsys):
    vendor(tmp_path / "home.csv", 30, 0)
    files = ["predictions=home.csv"] if command == "uq-eval" else ["reference=home.csv", "results=home.csv"]
    assert run(command, *files, *settings, "output_dir=out") == 2
    assert message in capsys.readouterr().err


def test_patients_without_a_score_count_against_the_rule_or_stop_the_command(tmp_path, capsys):
    ill = np.arange(200) % 2
    score = np.where(np.arange(200) < 50, np.nan, 0.1 + 0.7 * ill)
    pd.DataFrame({"label": ill, "score": score, "sex": np.arange(200) // 100}).to_csv("theirs.csv", index=False)
    given = "predictions=theirs.csv", "probability_column=score"
    rule = "screening=sensitivity", "screening.threshold=0.3", "by=sex"
    assert run("uq-eval", *given, *rule, "output_dir=rule") == 0
    found = metrics(tmp_path / "rule")
    keys = "sensitivity", "specificity", "unscored", "target_met"
    assert [found[f"test/patient/{key}"] for key in keys] == [0.75, 0.75, 0.25, 0]
    written = pd.read_csv("rule/predictions.csv")
    assert written["prediction"].isna().tolist() == np.isnan(score).tolist()
    assert (pd.read_csv("rule/patients.csv")["decision"] == "review").sum() == 50
    assert run("uq-eval", *given, "output_dir=plain") == 2
    assert "skip_unscored=true" in capsys.readouterr().err
    assert run("uq-eval", *given, "skip_unscored=true", "repeat=false", "output_dir=plain") == 0
    assert metrics(tmp_path / "plain")["test/flow/unpredicted/images"] == 50


def test_two_tables_are_compared_patient_by_patient(tmp_path):
    first = vendor(tmp_path / "first.csv", 40, 0)
    second = first.assign(pred_1=first["pred_1"] ** 2)
    second.sample(frac=1, random_state=0).to_csv("second.csv", index=False, sep=";")
    assert run("uq-compare", "first.csv", "second.csv", *COLUMNS, "output_dir=out") == 0
    found = pd.read_csv("out/differences.csv", index_col="figure").loc["test/accuracy"]
    before, after = (((each["pred_1"] > 0.5) == each["malignant"]).mean() for each in (first, second))
    assert (found["difference"], found["patients"]) == (pytest.approx(after - before), 40)
