"""The four studies, with their work cut down: each job trains what its name says, and the page has the figures."""

import re

import pandas as pd
import pytest
import yaml
from shortened import MOST, shorten
from support import metrics, run

from uq_lightning.cli.smoothing import with_teacher

SMALL = {
    "tta": ("split.test=0.1",),
    "shift": ("split.test=0.05", "split.val=0.7", "evaluations.shift.types=[contrast]"),
    "heat": ("split.test=0.02", "evaluations.attacks.steps=2", "evaluations.timing.repeats=1"),
    "rnode": ("split.test=0.02", "split.val=0.05", "model.likelihood.solver.tolerance=0.01"),
}


@pytest.fixture
def study(tmp_path, monkeypatch, capsys):
    """Runs one, and gives its jobs' configs by name and the labels of each chart's lines."""

    def ran(name):
        shorten(monkeypatch, keeps_figures=True)
        monkeypatch.setitem(MOST, "max_images", 8)
        assert run("uq-train", "-m", f"study={name}", *SMALL[name], f"output_dir={tmp_path}") == 0
        assert f"Comparison: {tmp_path / 'comparison.html'}" in capsys.readouterr().out
        for page in tmp_path.rglob("*.html"):
            assert "patient" not in re.sub(r'src=".*?"', "", page.read_text(encoding="utf-8")).lower(), page
        configs = [yaml.safe_load(path.read_bytes()) for path in sorted(tmp_path.glob("*/config.yaml"))]
        lines = pd.read_csv(tmp_path / "curves.csv").dropna(subset="series").groupby("chart")["series"].agg(set)
        return {config["name"]: config for config in configs}, lines.to_dict()

    return ran


def test_the_study_of_draws(study, tmp_path):
    jobs, lines = study("tta")
    drawn = [(job["predictor"]["_target_"].split(".")[-1], job["network"]["batch_renorm"]) for job in jobs.values()]
    assert drawn == [
        ("TestTimeAugmentation", True),
        ("TestTimeAugmentation", False),
        ("MonteCarloDropout", True),
        ("MonteCarloBatchNorm", False),
    ]
    assert all(lines[f"Uncertainty of predictions: {name}"] >= {"Wrong"} for name in jobs)
    assert "<h3>Augmentation, BatchRenorm</h3>" in (tmp_path / "comparison.html").read_text(encoding="utf-8")


def test_the_study_of_shift_calibrates_one_network_in_five_ways(study, tmp_path):
    jobs, lines = study("shift")
    assert len(jobs) == len({repr(job["calibration"]) for job in jobs.values()}) == 5
    assert len({metrics(tmp_path / str(job))["test/shift/ece_uncalibrated"] for job in range(5)}) == 1
    assert lines["ECE by severity"] == lines["Spread of ECE over corruptions"] == set(jobs)


def test_the_study_of_heat_smoothing(study, tmp_path):
    jobs, lines = study("heat")
    taught = {name for name, job in jobs.items() if job["teacher"]}
    assert taught == {"Heat-smoothed", "Gradient penalty alone", "Lipschitz student"}
    assert lines["Certified accuracy"] >= lines["Images broken against distance"] == set(jobs)
    assert lines["Certified accuracy less that of Heat-smoothed"] == set(jobs) - {"Heat-smoothed"}
    assert "Lipschitz student: “One pass" in (tmp_path / "comparison.html").read_text(encoding="utf-8")
    assert [*pd.read_csv(tmp_path / "2" / "scores.csv").filter(like="certified_radius")] == [
        "smoothed_certified_radius"
    ]
    paired = pd.read_csv(tmp_path / "differences.csv").set_index(["group", "figure"])["difference"]
    first, last = (metrics(tmp_path / job)["test/certified_accuracy@0"] for job in "05")
    assert paired["Undefended", "test/certified_accuracy@0"] == pytest.approx(last - first)


def test_the_study_of_the_flows_penalties(study, tmp_path, capsys):
    jobs, lines = study("rnode")
    more = ("seed=0,1", "study.kinetic=0.1", *SMALL["rnode"], f"output_dir={tmp_path}")
    assert run("uq-train", "-m", "study=rnode", *more) == 2  # its job 1 would be another, and so none is launched
    assert "1 holds a run with other settings" in capsys.readouterr().err
    assert not (tmp_path / "4").exists()
    weights = [(job["model"]["kinetic"], job["model"]["jacobian"]) for job in jobs.values()]
    assert weights == [(0.1, 0.1), (0.1, 0), (0, 0.1), (0, 0)]
    assert lines["Bits/dim against time"] == lines["The accurate solver's work"] == set(jobs)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["model.kinetic=0.5"], "variant=rnode sets model.kinetic"),
        (["variant=rnode_jacobian", "study.kinetic=5", "study.jacobian=1"], "variants uses study.kinetic."),
    ],
)
def test_a_setting_that_would_not_take_effect_is_refused_before_any_job(settings, message, tmp_path, capsys):
    assert run("uq-train", "-m", "study=rnode", *settings, f"output_dir={tmp_path}") == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.glob("*/config.yaml"))


def test_a_pretrained_network_is_trained_on_the_data_before_it_teaches_in_a_study():
    config = {"model": {"loss": {}}, "network": {"pretrained": True}, "checkpoint": None, "split": {}}
    config |= {"teacher": {"max_steps": 5}}
    assert with_teacher(config, [])["teacher"] is None
    assert with_teacher(config | {"study": {}}, [])["teacher"] == {"max_steps": 5}
