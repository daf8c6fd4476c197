"""Which runs are seeds of one another, and paired differences, on folders that are written here."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from scipy.special import softmax
from scipy.stats import ttest_rel
from sklearn.metrics import cohen_kappa_score, roc_auc_score
from support import metrics, run

import uq_lightning as uq
from uq_lightning.core.errors import InputError
from uq_lightning.data import Classes
from uq_lightning.evaluations.recording import context_of_record
from uq_lightning.report.comparison import Comparison
from uq_lightning.report.results import Results
from uq_lightning.report.runs import find_runs
from uq_lightning.report.tables import write_csv
from uq_lightning.runs.evaluate import OF_A_RECORD
from uq_lightning.tasks.multiclass.prediction_file import PredictionTable

PATIENTS = np.arange(80).repeat(3)


def predicted(seed, signal=1.0, names=("0", "1", "2"), patients=True):
    """A patient's three images are alike in all but their names. The rows come in a random order."""
    random, labels, names = np.random.default_rng(seed), PATIENTS % len(names), np.array(names)
    probs = softmax(signal * np.eye(len(names))[labels] + random.normal(size=(80, len(names)))[PATIENTS], 1)
    rows = pd.DataFrame({"id": [f"{row:03}" for row in range(240)], "label": names[labels]})
    rows = rows.assign(prediction=names[probs.argmax(1)], uncertainty=1 - probs.max(1))
    if patients:
        rows["patient"] = PATIENTS
    return rows.assign(**{f"p_{name}": column for name, column in zip(names, probs.T, strict=True)}).sample(
        frac=1, random_state=seed
    )


def write(folder, rows, settings=None, **others):
    for name, table in ({"predictions": rows} | others).items():
        write_csv(table, folder / f"{name}.csv")
    (folder / "metrics.json").write_text(json.dumps({"test/accuracy": (rows["label"] == rows["prediction"]).mean()}))
    if settings:
        (folder / "config.yaml").write_text(yaml.safe_dump(settings))
    return folder


def paired(*folders):
    return Comparison(find_runs(folders)).paired.table().set_index("figure")


def losses(rows):
    by_patient = rows.sort_index().iloc[::3]
    return np.array([-np.log(row[f"p_{row['label']}"]) for _, row in by_patient.iterrows()])


@pytest.mark.parametrize(
    ("change", "respect"),
    [
        (lambda rows: rows.assign(label=rows["label"].mask(rows["id"] == "000", "1")), "labels"),
        (lambda rows: rows.assign(p_3=0.0), "classes"),
        (lambda rows: rows.iloc[1:], "test images"),
    ],
)
def test_runs_that_were_tested_otherwise_are_not_seeds(tmp_path, change, respect):
    tables = [predicted(0), predicted(1, patients=False), change(predicted(2))]
    folders = [write(tmp_path / str(seed), rows, {"seed": seed}) for seed, rows in enumerate(tables)]
    (write(tmp_path / "3", predicted(3), {"seed": 3}) / "metrics.json").unlink()
    comparison = Comparison(find_runs([*folders, tmp_path / "3"]))
    assert comparison.table()["finished"].tolist() == ["2 of 3", "1 of 1"]
    assert f"Group 2 has other {respect}" in comparison.warnings()[-1]
    assert bool(comparison.paired.differences) == (respect == "classes")


def test_groups_are_paired_by_patient_on_the_mean_over_their_seeds(tmp_path):
    tables = {(signal, seed): predicted(10 * signal + seed, signal) for signal in (1, 2) for seed in (0, 1)}
    for number, ((signal, seed), rows) in enumerate(tables.items()):
        write(tmp_path / str(number), rows, {"signal": signal, "seed": seed, "classes": {"ordered": True}})
    found = paired(tmp_path)
    better, worse = (np.mean([losses(tables[signal, seed]) for seed in (0, 1)], 0) for signal in (2, 1))
    expected = ((better - worse).mean(), *ttest_rel(better, worse).confidence_interval())
    assert [*found.loc["test/nll", ["difference", "low", "high"]]] == pytest.approx(expected, abs=0.005)
    kappas = [cohen_kappa_score(rows["label"], rows["prediction"], weights="quadratic") for rows in tables.values()]
    assert found.loc["test/kappa", "difference"] == pytest.approx(np.dot(kappas, [-0.5, -0.5, 0.5, 0.5]))
    assert set(found["patients"]) == {80}


def test_patients_come_from_any_folder_that_names_them(tmp_path):
    named = [write(tmp_path / f"named{seed}", predicted(seed)) for seed in (0, 1)]
    unnamed = [write(tmp_path / f"unnamed{seed}", predicted(seed, patients=False)) for seed in (0, 1)]
    pd.testing.assert_frame_equal(paired(unnamed[0], named[1]).replace("unnamed0", "named0"), paired(*named))
    wide, narrow = (paired(*folders).eval("high - low")["test/nll"] for folders in (named, unnamed))
    assert wide / narrow == pytest.approx(np.sqrt(3), rel=0.05)
    assert "each image is taken for a patient" in str(Comparison(find_runs(unnamed)).paired.section().notes)
    assert "each image is taken for a patient" not in str(Comparison(find_runs(named)).paired.section().notes)


@pytest.mark.parametrize("names", [("0", "1", "2"), ("negative", "positive")])
def test_screening_is_paired_by_image_and_by_patient(tmp_path, names):
    expected = []
    for seed in (0, 1):
        rows = predicted(seed, names=names)
        rows = rows.assign(p_positive=rows[f"p_{names[-1]}"]).eval("positive = 1 * (p_positive > 0.4)")
        known = rows.assign(has_disease=1 * (rows["label"] == names[-1]))
        patients = known.drop_duplicates("patient").query("patient < 50")
        columns = ["patient", "p_positive", "positive", "has_disease"]
        write(tmp_path / str(seed), rows, scores=known[["id", "has_disease"]], patients=patients[columns])
        expected.append({"test/nll": losses(rows).mean()})
        for unit, table in (("screening", known), ("patient", patients)):
            called = table.groupby("has_disease")["positive"].mean()
            expected[-1] |= {
                f"test/{unit}/auc": roc_auc_score(table["has_disease"], table["p_positive"]),
                f"test/{unit}/sensitivity": called[1],
                f"test/{unit}/specificity": 1 - called[0],
            }
    found = paired(tmp_path)
    for key in expected[0]:
        assert found.loc[key, "difference"] == pytest.approx(expected[1][key] - expected[0][key]), key
    assert found.loc[["test/screening/auc", "test/patient/auc"], "patients"].tolist() == [80, 50]


def test_an_infinite_loss_is_undefined_and_a_damaged_file_is_named(tmp_path):
    first, sure = write(tmp_path / "0", predicted(0)), predicted(1).assign(p_0=1.0, p_1=0.0, p_2=0.0)
    found = paired(first, write(tmp_path / "1", sure))
    assert found["difference"].isna().to_dict() == {
        f"test/{key}": key == "nll" for key in ("accuracy", "nll", "brier", "aurc")
    }
    with pytest.raises(InputError, match="2 are damaged"):
        paired(first, write(tmp_path / "2", sure.assign(p_0="many")))


@pytest.mark.parametrize(
    ("classes", "more"),
    [
        (Classes(("=1+1", "NA")), {"test/class_NA/auc"}),
        (Classes(("0", "2", "5"), True, (2,)), {"test/kappa", "test/auc_onset2"}),
    ],
)
def test_the_differences_are_those_of_the_runs_own_figures(tmp_path, capsys, monkeypatch, classes, more):
    monkeypatch.setattr("uq_lightning.report.results.page", lambda *_: "")  # its charts are slow to draw
    folders = [tmp_path / "first", tmp_path / "second"]
    for seed, folder in enumerate(folders):
        predicted(seed, 1 + seed, classes.names).to_csv(tmp_path / "given.csv", index=False)
        context = replace(
            context_of_record(PredictionTable(classes=classes).read(tmp_path / "given.csv")[1]), resamples=0
        )
        Results.of(context, OF_A_RECORD, np.empty(0), []).write(folder)
        (folder / "curves.csv").unlink()
    assert run("uq-compare", *folders, f"output_dir={tmp_path}/out") == 0
    found = pd.read_csv(tmp_path / "out" / "differences.csv", index_col="figure")
    first, second = map(metrics, folders)
    keys = {"test/accuracy", "test/nll", "test/brier", "test/aurc"} | more
    assert found["difference"].to_dict() == pytest.approx({key: second[key] - first[key] for key in keys})
    interval = "{low:+.4f} to {high:+.4f}".format(**found.loc["test/nll"])
    assert interval in capsys.readouterr().out
    assert interval in (tmp_path / "out" / "comparison.html").read_text()


def evaluated(folder, task, outputs, labels):
    """The figures of a network that gives these outputs, which are also written to `folder`."""
    data = torch.utils.data.TensorDataset(torch.tensor(outputs).float()[:, None, None], torch.tensor(labels))
    with pytest.warns(UserWarning, match="not in"):
        return uq.evaluate(torch.nn.Flatten(), data, folder, task=task, patients=PATIENTS)


def test_findings_are_paired_where_their_labels_are_not_masked(tmp_path):
    random, task = np.random.default_rng(0), uq.tasks.Multilabel(("a", "b", "never"))
    labels = random.integers(-1, 2, (240, 3)) * [1, 1, 0]
    noise = random.normal(size=(2, 240, 3))
    first, second = (evaluated(tmp_path / str(each), task, each * labels + noise[each], labels) for each in (0, 1))
    found, keys = paired(tmp_path / "0", tmp_path / "1").dropna(), ("test/a/auc", "test/b/auc", "test/auc")
    assert found["difference"].to_dict() == pytest.approx({key: second[key] - first[key] for key in keys})
    assert found.eval("0 < low < difference < high and patients == 80").all()

    labels[0, 0] = 1 - labels[0, 0].clip(0)
    evaluated(tmp_path / "2", task, noise[0], labels)
    comparison = Comparison(find_runs([tmp_path / "0", tmp_path / "2"]))
    assert "Group 2 has other labels" in comparison.warnings()[-1]
    assert {each.key for each in comparison.paired.differences} == {"test/b/auc", "test/never/auc"}


def test_numbers_are_paired(tmp_path):
    random, errors, figures = np.random.default_rng(0), [], []
    labels = random.normal(size=80)
    for number, spread in enumerate((1, 0.5)):
        errors.append(spread * random.normal(size=80))
        outputs = np.c_[labels + errors[-1], np.full(80, -number)][PATIENTS]
        figures.append(evaluated(tmp_path / str(number), uq.tasks.Regression(), outputs, labels[PATIENTS]))
        rows = pd.read_csv(path := tmp_path / str(number) / "predictions.csv")
        write_csv(rows.assign(lower=rows["prediction"] - spread, upper=rows["prediction"] + 1), path)
        covered = (errors[-1] >= -1) & (errors[-1] <= spread)
        figures[-1] |= {"test/interval_width": spread + 1, "test/interval_coverage": covered.mean()}
    found, keys = paired(tmp_path / "0", tmp_path / "1"), ("mae", "nll", "interval_coverage", "interval_width")
    expected = {f"test/{key}": figures[1][f"test/{key}"] - figures[0][f"test/{key}"] for key in keys}
    assert found["difference"].to_dict() == pytest.approx(expected)
    interval = ttest_rel(*np.abs(errors[::-1])).confidence_interval()
    assert [*found.loc["test/mae", ["low", "high"]]] == pytest.approx(tuple(interval), abs=0.005)


def test_other_data_is_shown_without_its_path(tmp_path, capsys):
    settings = [{"seed": 0, "data": {"images": name, "labels": f"/{name}.csv"}} for name in ("ward-7", "ward-8")]
    folders = [write(tmp_path / "ward-7" / f"run{n}", predicted(n), each) for n, each in enumerate(settings)]
    assert run("uq-compare", *folders, f"output_dir={tmp_path}/out") == 0
    assert "ward-" not in capsys.readouterr().out + "".join(path.read_text() for path in tmp_path.glob("out/*"))
    table = pd.read_csv(tmp_path / "out" / "comparison.csv")
    assert table[["runs", "data.images"]].to_numpy().tolist() == [["run0", "withheld 1"], ["run1", "withheld 2"]]


def test_repeats_of_a_seed_do_not_shrink_the_spread(tmp_path):
    folders = [write(tmp_path / str(n), predicted(seed), {"seed": seed}) for n, seed in enumerate((0, 0, 0, 1))]
    first, last = (metrics(folders[n])["test/accuracy"] for n in (0, 3))
    figures = Comparison(find_runs(folders)).statistics["Group 1"]["test/accuracy"]
    assert figures.tolist() == pytest.approx([(first + last) / 2, abs(first - last) / 2**0.5, 2])
