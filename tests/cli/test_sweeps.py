"""Sweeps, searches, and comparing their runs."""

import shutil
import statistics
import time

import hydra
import pandas as pd
import pytest
import yaml
from shortcuts import blank_charts
from support import BARE, metrics, run

from uq_lightning.report.comparison import Comparison
from uq_lightning.report.runs import find_runs
from uq_lightning.runs import run as one_run

GRID = ("-m", *BARE, "optimizer.lr=1e30,0.01,0.001", "seed=0,1")


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    with pytest.MonkeyPatch.context() as patch:
        blank_charts(patch)
        assert run("uq-train", *GRID, f"output_dir={folder}") == 2
    return folder


def test_failed_jobs_are_reported_and_a_second_sweep_does_only_what_is_left(sweep, tmp_path, capsys):
    shutil.copytree(sweep, tmp_path, dirs_exist_ok=True)
    (tmp_path / "3" / "metrics.json").unlink()
    assert run("uq-train", *GRID, f"output_dir={tmp_path}") == 2
    output, errors = capsys.readouterr()
    assert output.count("is finished already") == 3
    assert "Resuming at step 4" in output
    assert all(f"Error in job {job}: The loss became" in errors for job in (0, 1))
    assert metrics(tmp_path / "3")["val/nll"] == metrics(sweep / "3")["val/nll"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (("experiment=digits", "optimizer.lr=0.1,-1"), "Error in job 1: optimizer"),
        (("experiment=digits,digits_regression", "sets=aps"), "Error in job 1: ConformalSets cannot be used"),
        (("experiment=digits,digits_heat,digits_flow", "checkpoint={}"), "Error in job 2: "),
        (("experiment=digits", "network=small", "model=classifier,refit"), "Error in job 1: model=refit starts from"),
    ],
)
def test_no_job_is_launched_until_all_their_settings_are_right(settings, message, digits_run, tmp_path, capsys):
    assert run("uq-train", "-m", *(each.format(digits_run) for each in settings), f"output_dir={tmp_path}/sweep") == 2
    errors = capsys.readouterr().err
    assert (message in errors, errors.count("Error in job"), (tmp_path / "sweep").exists()) == (True, 1, False)


def test_a_teachers_time_counts_towards_max_time(tmp_path, monkeypatch):
    job = ("uq-train", "experiment=digits_heat", "network.widths=[8]", "teacher.max_steps=10", "trainer.max_steps=4")
    train, now = one_run.run_once, time.monotonic

    def take_an_hour(*given):
        results, later = train(*given), lambda: now() + 3600
        monkeypatch.setattr(time, "monotonic", later)
        return results

    monkeypatch.setattr(one_run, "run_once", take_an_hour)
    assert run(*job, "callbacks=[]", "+trainer.max_time='00:00:30:00'", f"output_dir={tmp_path}") == 143
    assert (tmp_path / "teacher" / "model.pt").exists()


def test_a_smoothing_job_trains_its_teacher_once_on_its_own_splits(tmp_path, capsys):
    job = ("uq-train", "experiment=digits_heat", "network.widths=[8]", "teacher.max_steps=30", "trainer.max_steps=2")
    job += ("split.seed=3", "callbacks=[]", "evaluations=[]", f"output_dir={tmp_path}")
    assert run(*job) == 0
    found = metrics(tmp_path)
    assert found["val/accuracy"] > 0.5
    assert (found["test/images"], found["test/left_out_images"], metrics(tmp_path / "teacher")["run/steps"]) == (
        359,
        0,
        30,
    )
    (tmp_path / "metrics.json").unlink()
    assert run(*job) == 0
    assert capsys.readouterr().out.count("Training the teacher") == 1


def test_compare_fits_a_terminal_with_a_table_for_each_kind(sweep, flow_run, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "70")
    assert run("uq-compare", sweep, flow_run, f"output_dir={tmp_path}") == 0
    lines = capsys.readouterr().out.splitlines()[:-3]
    assert max(map(len, lines)) <= 70
    assert "val/nll" in lines[lines.index("Classifiers") + 1]
    assert "bits_per_dim" in lines[lines.index("Flows") + 1]
    assert f"{metrics(flow_run)['test/bits_per_dim']:.4g}" in lines[lines.index("Flows") + 2]


def test_an_ensemble_does_not_pass_over_a_failed_job(sweep, tmp_path, capsys):
    assert run("uq-train", "model=refit", f"checkpoint={sweep}", f"output_dir={tmp_path}") == 2
    assert "Job 0, 1 of" in capsys.readouterr().err


def test_compare_groups_the_seeds_and_lists_unfinished_jobs(sweep, tmp_path, capsys):
    assert run("uq-compare", sweep, sweep / "2", f"output_dir={tmp_path}") == 0
    table = pd.read_csv(tmp_path / "comparison.csv").dropna(subset="val/nll")
    assert list(table)[:4] == ["group", "runs", "finished", "optimizer.lr"]
    assert table[["finished", "optimizer.lr"]].to_numpy().tolist() == [["2 of 2", 0.01], ["2 of 2", 0.001]]
    values = [metrics(sweep / job)["val/nll"] for job in "45"]
    assert [*table.iloc[1][["val/nll", "val/nll_sd"]]] == pytest.approx(
        [statistics.mean(values), statistics.stdev(values)]
    )
    assert "Unfinished, and left out of the metrics: 0, 1." in capsys.readouterr().out
    assert f"{statistics.mean(values):.4g} ±" in (tmp_path / "comparison.html").read_text()


def test_compare_draws_a_line_for_each_group_and_a_band_over_its_seeds(sweep):
    charts = (chart for section in Comparison(find_runs([sweep])).sections() for chart in section.charts.values())
    (chart,) = (chart for chart in charts if chart.title == "NLL")
    best = [min(metrics(sweep / job)["val/nll"] for job in jobs) for jobs in ("23", "45")]
    assert [min(line.band[0]) for line in chart.series] == pytest.approx(best)
    assert [line.colour for line in chart.series] == [1, 2]


def test_compare_warns_of_a_repeated_seed_and_of_other_test_images(sweep, tmp_path):
    shutil.copytree(sweep / "2", tmp_path, dirs_exist_ok=True)
    (seeds,) = Comparison(find_runs([sweep / "2", tmp_path])).warnings()
    assert "seed more than once" in seeds
    (tmp_path / "predictions.csv").write_text("id\nanother\n")
    (images,) = Comparison(find_runs([sweep / "2", tmp_path])).warnings()
    assert "same images" in images


def test_compare_keeps_runs_apart_that_learnt_from_other_labels(sweep, tmp_path):
    shutil.copytree(sweep / "3", tmp_path, dirs_exist_ok=True)
    (tmp_path / "environment.json").write_text("{}")  # as the first release left it
    assert len(Comparison(find_runs([sweep / "2", tmp_path])).groups) == 1
    (tmp_path / "environment.json").write_text('{"data": "other"}')
    comparison = Comparison(find_runs([sweep / "2", tmp_path]))
    assert len(comparison.groups) == 2
    assert "other images or labels" in comparison.warnings()[0]


@pytest.mark.parametrize(
    ("words", "message"), [("nowhere", "neither a run"), ("{} metrics=[nll]", "No finished run has")]
)
def test_mistakes_in_compare(sweep, tmp_path, capsys, words, message):
    assert run("uq-compare", *words.format(sweep).split(), f"output_dir={tmp_path}") == 2
    assert message in capsys.readouterr().err


def test_a_search_optimises_the_monitored_figure_and_resumes_after_a_failed_trial(tmp_path, capsys):
    search = ("-m", *BARE, "hydra/sweeper=search", "optimizer.lr=tag(log,interval(1e-4,1e-1))")
    search += ("hydra.sweeper.n_trials=3", "hydra.sweeper.sampler.n_startup_trials=2")
    (tmp_path / "1").mkdir()
    (tmp_path / "1" / "predictions.csv").write_text("in the way")
    assert run("uq-train", *search, f"output_dir={tmp_path}") == 0
    (tmp_path / "1" / "predictions.csv").unlink()
    assert run("uq-train", *search, f"output_dir={tmp_path}") == 0
    assert capsys.readouterr().out.count("is finished already") == 2
    best = yaml.safe_load((tmp_path / "optimization_results.yaml").read_text())
    job = min("012", key=lambda job: metrics(tmp_path / job)["val/nll"])
    assert best["best_value"] == metrics(tmp_path / job)["val/nll"]
    used = yaml.safe_load((tmp_path / job / "config.yaml").read_text())["optimizer"]["lr"]
    assert best["best_params"] == {"optimizer.lr": used}
    assert len(find_runs([tmp_path])) == 3
    assert run("uq-train", *search, "monitor.metric=val/accuracy", f"output_dir={tmp_path}/other") == 2
    assert "direction=maximize" in capsys.readouterr().err


@pytest.mark.parametrize(("accelerator", "gpus"), [("auto", 4), ("cpu", None)])
def test_slurms_resources_follow_the_trainer(sweep, accelerator, gpus):
    settings = [
        "hydra/launcher=slurm",
        "trainer.devices=4",
        "trainer.num_nodes=3",
        f"trainer.accelerator={accelerator}",
    ]
    with hydra.initialize_config_module("uq_lightning.conf", version_base="1.3"):
        asked = hydra.compose("train", settings, return_hydra_config=True).hydra.launcher
    assert (asked.nodes, asked.tasks_per_node, asked.gpus_per_node) == (3, 4, gpus)
