"""Noticing a second site, validating there, adapting to it and watching it, through the commands."""

import hashlib
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from support import BARE, LEARNS, metrics, retina, run, save_image, without_torch

import uq_lightning as uq
from uq_lightning.nn.backbone import Trunk

PROBE = ("experiment=fundus_screening", "network.name=test_resnet", "network.pretrained=false", "preprocessing.size=32")
PROBE += ("trainer.accelerator=cpu", "evaluations=[]", "logger=none", "split.folds=2")


def write_site(folder, patients, seed, *, is_second):
    """A spot grows with the grade. The second site's camera draws stripes, and its graders overlook small spots."""
    random, rows = np.random.default_rng(seed), []
    for patient in range(patients):
        for eye in ("left", "right"):
            pixels, grade = retina() * random.uniform(0.85, 1.15), patient % 5
            side = max(0, round(5 * grade + 7 * is_second + random.normal(0, 2)))
            pixels[20 : 20 + side, 34 : 34 + side] = 230
            pixels[:, np.arange(96) % 10 < 5] *= 1 - 0.3 * is_second
            save_image(
                folder / "images" / f"{seed}x{patient}{eye[0]}.png", pixels + random.integers(0, 9, pixels.shape)
            )
            rows.append((f"{seed}x{patient}{eye[0]}", grade, f"p{seed}x{patient}", eye, 20 + patient))
    pd.DataFrame(rows, columns=["image", "grade", "patient", "eye", "age"]).to_csv(folder / "labels.csv", index=False)


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    root = tmp_path_factory.mktemp("sites")
    for seed, (name, count) in enumerate({"home": 100, "later": 40, "away": 70, "next": 40}.items()):
        write_site(root / name, count, seed, is_second=seed > 1)
    assert run("uq-train", *PROBE, *data(root, "home")[1:], f"output_dir={root}/run") == 0
    for name in ("later", "next"):
        assert predict(root, "run", name, root / f"{name}_results") == 0
    return root


def data(root, name, labels=None):
    labels = labels or root / name / "labels.csv"
    return "data=table", f"data.images={root}/{name}/images", f"data.labels={labels}", f"cache={root}/cache"


def predict(root, model, name, output):
    given = f"input={root}/{name}/images", f"table={root}/{name}/labels.csv"
    return run("uq-predict", f"checkpoint={root / model}", *given, f"output_dir={output}")


def patients(folder):
    return pd.read_csv(folder / "patients.csv", keep_default_na=False)


def relabelled(sites, path, change):
    table = pd.read_csv(sites / "away" / "labels.csv")
    table.assign(grade=change(table["grade"])).to_csv(path, index=False)
    return data(sites, "away", path)


@pytest.fixture(scope="module")
def validated(sites):
    settings = "screening.prevalence=0.1", "by=[age:55]", f"output_dir={sites}/Second clinic"
    assert run("uq-eval", f"checkpoint={sites}/run", *data(sites, "away"), *settings) == 0
    return sites / "Second clinic"


@pytest.fixture(scope="module")
def adapted(sites, validated):
    """Without the first site's images, and without running the backbone again."""
    (sites / "home").rename(sites / "elsewhere")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("uq_lightning.models.feature_store.FeatureStore._compute", None)
        status = run("uq-adapt", f"checkpoint={sites}/run", *data(sites, "away"), "site=B", f"output_dir={sites}/local")
    (sites / "elsewhere").rename(sites / "home")
    assert status == 0
    return sites / "local"


def test_no_one_is_negative_at_the_second_site_and_each_row_names_its_model(sites):
    home, away = (patients(sites / f"{name}_results") for name in ("later", "next"))
    assert "site" not in set(home["reason"])
    assert "negative" in set(home["decision"]) - set(away["decision"])
    name = "sha256:" + hashlib.sha256((sites / "run" / "model.pt").read_bytes()).hexdigest()[:12]
    for table in (home, patients(sites / "run"), pd.read_csv(sites / "next_results" / "predictions.csv")):
        assert set(table["model"]) == {name}
        assert (pd.Timestamp.now("UTC") - pd.to_datetime(table["time"])).max() < pd.Timedelta(hours=1)


def test_a_validation_opens_with_its_verdict_and_agrees_with_its_table(sites, validated):
    found, table = metrics(validated), patients(validated)
    assert found["test/site/distance"] > 10 > metrics(sites / "run")["test/site/distance"]
    assert found["test/patient/target_met"] == (None if found["test/patient/sensitivity_low"] < 0.9 else 1)
    page = (validated / "report.html").read_text(encoding="utf-8")
    assert page.index("Target ") < page.index("uq-adapt") < page.index("Decision curve at a prevalence of 10%")
    called, ill = table["p_positive"] >= 0.1, table["has_disease"] == 1
    assert found["test/patient/net_benefit@0.1"] == pytest.approx((called & ill).mean() - (called & ~ill).mean() / 9)
    assert found["test/patient/calibration_intercept"] < 0
    young, old = (found[f"test/by/age={band}/patient/auc"] for band in ("under 55", "55 or more"))
    assert found["test/by/age=55 or more/patient/auc_difference"] == pytest.approx(old - young)


def test_a_sites_own_scale_is_mapped_and_its_flow_is_counted(sites, validated, tmp_path):
    names = {0: "R0", 1: "R1", 2: "NPDR", 3: "NPDR", 4: "PDR"}
    given = relabelled(sites, tmp_path / "own.csv", lambda grades: grades.map(names).where(grades.index > 2, "U"))
    scale = "data.label_map={r0:0,R1:1,NPDR:2,PDR:4,U:null}"
    assert run("uq-eval", f"checkpoint={sites}/run", *given, scale, f"output_dir={tmp_path}/out") == 0
    found = metrics(tmp_path / "out")
    flow = [
        found[f"test/flow/{stage}/{unit}"]
        for stage in ("enrolled", "unlabelled", "analysed")
        for unit in ("images", "patients")
    ]
    assert flow == [140, 70, 3, 1, 137, 69]
    assert found["test/patient/sensitivity"] == metrics(validated)["test/patient/sensitivity"]


def test_labels_of_0_and_1_are_taken_only_once_their_meaning_is_said(sites, validated, tmp_path, capsys):
    given = (
        *relabelled(sites, tmp_path / "own.csv", lambda grades: (grades >= 2).astype(int)),
        f"output_dir={tmp_path}/out",
    )
    assert run("uq-eval", f"checkpoint={sites}/run", *given) == run("uq-train", *PROBE, *given) == 2
    assert capsys.readouterr().err.count("data.label_map={0:no,1:yes}") == 2
    given = f"checkpoint={sites}/run", *given, "data.label_map={0:no,1:yes}"
    assert run("uq-eval", *given) == run("uq-adapt", *given, f"output_dir={tmp_path}/local") == 0
    found, graded, local = metrics(tmp_path / "out"), metrics(validated), metrics(tmp_path / "local")
    assert all(found[key] == pytest.approx(graded[key]) for key in found if key.startswith("test/patient/"))
    assert local["test/patient/specificity"] > graded["test/patient/specificity"] + 0.2


def test_adapting_wins_back_the_specificity_on_new_patients(sites, validated, adapted, tmp_path):
    found = metrics(adapted)
    assert found["test/before/patient/specificity"] == metrics(validated)["test/patient/specificity"]
    change = found["test/patient/specificity"] - found["test/before/patient/specificity"]
    assert (
        0
        < found["test/change/patient/specificity_low"]
        < found["test/change/patient/specificity"]
        == pytest.approx(change)
    )
    assert predict(sites, "local", "next", tmp_path / "next") == 0
    table = patients(tmp_path / "next")
    ill = table["patient"].str.split("x").str[1].astype(int) % 5 >= 2
    assert (table["decision"][ill] == "positive").mean() > 0.75 < (table["decision"][~ill] == "negative").mean()
    assert roc_auc_score(ill, table["p_positive"]) > 0.95
    # Its threshold would miss disease at the first site.
    assert "negative" not in set(uq.load(adapted).predict(sites / "later" / "images").patients()["decision"])


def test_too_few_patients_are_told_how_many_more_and_get_no_model(sites, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(Trunk, "forward", lambda self, images, forward=Trunk.forward: forward(self, images[:1]))
    assert run("uq-adapt", f"checkpoint={sites}/run", *data(sites, "next"), f"output_dir={tmp_path}/local") == 2
    assert "Grade about 20 more" in capsys.readouterr().err
    assert not (tmp_path / "local").exists()


def test_the_monitor_is_quiet_at_home_and_dates_the_change_of_images(sites, tmp_path):
    given = f"checkpoint={sites}/run", f"output_dir={tmp_path}"
    assert run("uq-monitor", *given, f"results=[{sites}/later_results,{sites}/later_results]") == 0
    assert json.loads((tmp_path / "monitor.json").read_text())["monitor/patients"] == 40
    returned = pd.read_csv(sites / "later" / "labels.csv")[["patient", "grade"]]
    returned.to_csv(tmp_path / "back.csv", index=False, sep=";")
    results = f"results=[{sites}/later_results,{sites}/next_results]"
    assert run("uq-monitor", *given, results, f"labels={tmp_path}/back.csv") == 3
    found = json.loads((tmp_path / "monitor.json").read_text())
    assert 36 < found["monitor/since"] < 44 < found["monitor/alarm_at"] + 2 < 58
    assert (found["monitor/images_moved"], found["monitor/all/labelled"]) == (1, 0.5)


def test_the_export_notices_the_site_lists_its_validations_and_is_watched(sites, validated, adapted, tmp_path, capsys):
    export = f"output_dir={tmp_path}/export", f"validations=['{validated}']", "count=6"
    assert run("uq-export", f"checkpoint={adapted}", *export) == 2
    assert "another model" in capsys.readouterr().err
    assert run("uq-export", f"checkpoint={sites}/run", *export) == 0
    described = json.loads((tmp_path / "export" / "model.json").read_text(), parse_constant=pytest.fail)
    assert [(each["site"], each["patients"]) for each in described["validated_at"]] == [
        ("Where it was trained", 100),
        ("Second clinic", 70),
    ]
    assert described["model"] in (tmp_path / "export" / "MODEL_CARD.md").read_text(encoding="utf-8")

    given = sites / "next" / "images", tmp_path / "calls" / "all.csv", "--table", sites / "next" / "labels.csv"
    assert "uq-adapt" in without_torch(tmp_path / "site", tmp_path / "export" / "predict.py", *given).stderr
    theirs, ours = (
        pd.read_csv(tmp_path / "calls" / "all_patients.csv", keep_default_na=False),
        patients(sites / "next_results"),
    )
    pd.testing.assert_frame_equal(theirs.drop(columns="time"), ours.drop(columns="time"), check_like=True, atol=1e-4)
    for number in range(14):  # as if each had been a call of its own
        for name in ("all_patients", "all_site_features"):
            table = pd.read_csv(tmp_path / "calls" / f"{name}.csv").query(f"patient == 'p3x{number}'")
            table.to_csv(tmp_path / f"call{number}{name[3:]}.csv", index=False)
    shutil.rmtree(tmp_path / "calls")
    assert run("uq-monitor", f"checkpoint={sites}/run", f"results={tmp_path}", f"output_dir={tmp_path}/page") == 3
    assert json.loads((tmp_path / "page" / "monitor.json").read_text())["monitor/images_moved"] == 1


@pytest.mark.parametrize(
    ("training", "changed"),
    [
        ((*BARE, "sets=threshold"), "test/set_coverage"),
        (("experiment=digits_regression", *LEARNS, "trainer.max_steps=4"), "test/interval_coverage"),
    ],
    ids=["a finetuned classifier", "a regressor"],
)
def test_any_model_is_adapted(training, changed, tmp_path):
    random, rows = np.random.default_rng(0), []
    for number in range(60):
        save_image(tmp_path / "images" / f"{number}.png", random.integers(0, 120, (8, 8)) + 12 * (number % 10))
        rows.append(f"{number},{number % 10}\n")
    (tmp_path / "labels.csv").write_text("image,label\n" + "".join(rows))
    assert run("uq-train", *training, "evaluations=[sets]", f"output_dir={tmp_path}/run") == 0
    local = f"data.images={tmp_path}/images", f"data.labels={tmp_path}/labels.csv", f"output_dir={tmp_path}/local"
    assert run("uq-adapt", f"checkpoint={tmp_path}/run", *local) == 0
    assert metrics(tmp_path / "local")[changed] >= 0.85
    old, new = (uq.load(tmp_path / name).predict(tmp_path / "images") for name in ("run", "local"))
    assert (old.another_site.all(), new.another_site.any()) == (True, False)
