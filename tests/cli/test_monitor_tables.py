"""What `uq-monitor` takes for a case, for its time and for its label, and that the rates it states hold."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from support import run

import uq_lightning as uq
from uq_lightning.core.files import stamp
from uq_lightning.monitoring.alarms import Alarms
from uq_lightning.monitoring.any_model import of_tables
from uq_lightning.monitoring.cases import Cases
from uq_lightning.monitoring.own_results import read_own
from uq_lightning.monitoring.returned_labels import ReturnedLabels
from uq_lightning.monitoring.sections import trend_section
from uq_lightning.report.tables import patient_files
from uq_lightning.tasks.multiclass.prediction_file import PredictionTable

CLASSES = uq.data.Classes(("0", "1"))
RULE = uq.posthoc.ScreeningRule(sensitivity=0.9).for_classes(CLASSES)
VENDOR = "reference=reference.csv", "probability_column=score", "output_dir=page"


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def scores(count, shift=0.0, seed=0):
    return expit(np.random.default_rng(seed).normal(shift - 1.5, 1.2, count))


def write(name, **columns):
    Path(name).parent.mkdir(exist_ok=True)
    pd.DataFrame(columns).to_csv(name, index=False)
    return Path(name)


def stream(*paths, **settings):
    reader = PredictionTable(probability_column="score", **settings)
    records = {path: reader.read(path, needs_labels=False, needs_times=True)[1] for path in paths}
    return of_tables(records, None, independent=reader.independent)


def figures():
    return {
        key.removeprefix("monitor/"): each for key, each in json.loads(Path("page/monitor.json").read_text()).items()
    }


@pytest.mark.parametrize(
    "style", ["%Y-%m-%dT%H:%M+00:00", "%Y%m%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y %I:%M %p", "%B %d, %Y"]
)
def test_order_comes_from_times_in_any_spelling_that_has_one_meaning(style):
    days = pd.to_datetime(["2025-03-02", "2024-12-25", "2025-02-03"], utc=True)
    found = stream(write("a.csv", score=[0.3, 0.1, 0.2], **{"Exam Date": days.strftime(style)})).table
    assert (found["score"].round(6).tolist(), found["time"].tolist()) == ([0.1, 0.2, 0.3], sorted(days))


def test_a_day_and_a_time_of_day_are_one_time():
    path = write("a.csv", score=[0.2, 0.1], date="2025-01-01", time=["1:30 PM", "9:00"])
    assert stream(path).table["time"].dt.hour.tolist() == [9, 13]


@pytest.mark.parametrize(
    ("dates", "style"), [(["02/03/2025", "03/02/2025"], "%d/%m/%Y"), (["2.3.25", "3.2.25"], "%d.%m.%y")]
)
def test_dates_of_several_meanings_wait_for_their_setting(dates, style):
    path = write("a.csv", score=[0.2, 0.1], date=dates)
    with pytest.raises(uq.InputError, match="time_format="):
        stream(path)
    assert stream(path, time_format=style).table["time"].dt.month.tolist() == [2, 3]
    assert stream(path, time_column="none").table["score"].round(6).tolist() == [0.2, 0.1]


def test_running_numbers_are_no_repeats_and_an_export_of_all_so_far_is():
    days = [write(f"{day}.csv", id=[1, 2], score=[0.1, 0.2], date=f"2025-01-0{day}") for day in (1, 2)]
    assert stream(*days).table["person"].nunique() == 4
    so_far = [write(f"{count}.csv", id=range(count), score=scores(count)) for count in (3, 5)]
    with pytest.raises(uq.InputError, match=r"patient_column=id.*independent=true"):
        stream(*so_far)
    assert [len(stream(*so_far, **each).table) for each in ({"patient_column": "id"}, {"independent": True})] == [5, 8]


def test_a_second_round_is_watched_and_a_patients_many_visits_raise_no_alarm():
    reference, days = stream(write("reference.csv", score=scores(300))), pd.date_range("2025-01-01", periods=400)
    twice = write("a.csv", score=np.r_[scores(200, seed=1), scores(200, 2, 2)], patient=np.arange(400) % 200, date=days)
    assert 190 < Alarms.of(reference, stream(twice), 0.01).first.since < 210
    often = write("b.csv", score=scores(20, seed=1).repeat(20), patient=np.arange(400) // 20, date=days)
    assert Alarms.of(reference, stream(often), 0.01).first is None


def test_missing_scores_raise_an_alarm_that_another_model_does_not_replace(capsys):
    write("reference.csv", id=range(300), score=scores(300))
    write(
        "later.csv",
        id=range(300),
        score=np.where((np.arange(300) >= 100) & (np.arange(300) % 2), np.nan, scores(300, seed=1)),
    )
    assert run("uq-monitor", *VENDOR, "results=later.csv") == 3
    found = figures()
    assert (found["patients"], found["all/unscored"], found["scores_moved"]) == (300, pytest.approx(1 / 3), 0)
    assert 90 < found["since"] < found["alarm_at"] < 150
    write("reference.csv", id=range(300), score=scores(300, seed=2))
    assert run("uq-monitor", *VENDOR, "results=reference.csv") == 2
    assert "another model" in capsys.readouterr().err
    assert figures() == found


def test_each_table_of_a_folder_is_used_in_order_or_left_out_by_a_setting(capsys):
    write("reference.csv", score=scores(300))
    for week in (2, 9, 10):
        write(f"later/week{week}.csv", score=scores(50, 3 * (week == 10), week))
    write("later/staff.csv", who=["A"])
    assert run("uq-monitor", *VENDOR, "results=later") == 2
    assert "skip=staff.csv" in capsys.readouterr().err
    assert run("uq-monitor", *VENDOR, "results=later", "skip=staff*") == 3
    assert 90 < figures()["since"] < 110
    assert "3 of 4 used" in capsys.readouterr().out


def test_own_results_are_known_by_their_mark_and_not_by_their_headers():
    columns = {"id": range(30), "refer": 0, "uncertainty": 0.5, "p_0": 0.75, "p_1": 0.25}
    for name, mark, score in (("theirs", {}, 0.25), ("ours", stamp("sha256:0123456789ab"), 0.5)):
        write(f"{name}.csv", **columns, **mark)
        assert run("uq-monitor", f"reference={name}.csv", f"results={name}.csv", "output_dir=page") == 0
        assert figures()["all/score"] == pytest.approx(score)
        write("patients.csv", p_positive=[0.5], decision="negative", **mark)
        assert patient_files(Path(), []) == ["patients.csv"] * bool(mark)


def test_the_visits_of_one_call_are_in_the_order_of_their_dates_and_each_gets_its_label():
    columns = {"patient": "A", "visit": ["2025-03-01", "2024-03-01"], "p_positive": [0.9, 0.1], "positive": [1, 0]}
    cases = read_own([[write("patients.csv", **columns, decision="review", reason="")]])
    assert cases.table["score"].tolist() == [0.1, 0.9]
    assert returned(cases, patient="A", date=["1 Mar 2025"], label=1) == [-1, 1]


def returned(cases, skip_unmatched=False, **columns):
    labels = ReturnedLabels(write("back.csv", **columns), PredictionTable(), {}, skip_unmatched)
    return labels.joined_to(cases, CLASSES, RULE).table["diseased"].fillna(-1).tolist()


def test_a_label_belongs_to_its_own_visit():
    cases = stream(
        write("a.csv", id=["x", "y", "z"], score=0.5, patient=[7, 7, 8], date=pd.date_range("2025-01-13", periods=3))
    )
    assert returned(cases, image=["x.png"], label=1) == [1, -1, -1]
    assert returned(cases, patient=["007", "7"], date=["14.01.2025", "13.01.2025"], label=[0, 1]) == [1, 0, -1]
    assert returned(cases, patient=[8], label=0) == [-1, -1, 0]
    with pytest.raises(uq.InputError, match="which visit"):
        returned(cases, patient=[7], label=1)
    stranger = {"patient": [8, 8], "date": ["2025-01-15", "2024-01-15"], "label": [0, 1]}
    with pytest.raises(uq.InputError, match="skip_unmatched=true"):
        returned(cases, **stranger)
    assert returned(cases, True, **stranger) == [-1, -1, 0]


@pytest.mark.parametrize(
    ("results", "labelled"),
    [
        (["day1/A.png", "day2/b.png"], ["a", "b.PNG"]),
        (["day1/001.png", "day2/001.png"], ["day1/001.png", "day2\\001"]),
        (["1.2.840.1", "1.2.840.2"], ["1.2.840.1", "1.2.840.2"]),
    ],
)
def test_a_label_comes_back_to_its_own_image(results, labelled):
    assert returned(stream(write("a.csv", id=results, score=0.5)), image=labelled, label=[1, 0]) == [1, 0]


def test_a_label_for_a_name_that_two_images_have_is_refused():
    cases = stream(write("a.csv", id=["day1/001.png", "day2/001.png"], score=0.5))
    with pytest.raises(uq.InputError, match="share a name"):
        returned(cases, image=["001.png", "002.png"], label=[1, 0])


def test_specificity_of_a_rare_disease_keeps_its_coverage_and_counts_the_unscored():
    random, covered = np.random.default_rng(0), []
    for _ in range(40):
        ill, is_scored = random.random(39) < 0.02, random.random(39) < 0.9
        positive = np.where(is_scored, random.random(39) < np.where(ill, 0.9, 0.15), np.nan)
        diseased = np.where((positive == 1) | (random.random(39) < 0.5), ill, np.nan)
        table = Cases.of(pd.DataFrame({"patient": range(39), "positive": positive, "diseased": diseased})).table
        low, high = trend_section(table[:1], table, "").cells["all/specificity"].metric.interval
        covered.append(low <= 0.9 * 0.85 <= high < 1)
    assert np.mean(covered) >= 0.92
