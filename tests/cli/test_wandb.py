"""The real client, offline, with each run read back from its file."""

import json
import signal
import struct
import subprocess
import sys
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pandas as pd
import psutil
import pytest
import torch
import wandb
from lightning.pytorch.loggers import WandbLogger
from omegaconf import OmegaConf
from support import BARE, QUICK, metrics, run, save_image
from wandb.proto.wandb_internal_pb2 import Record
from wandb_workspaces.reports.v2 import CustomChart
from wandb_workspaces.workspaces import Workspace

from uq_lightning.callbacks.loggers import log_charts
from uq_lightning.cli import command
from uq_lightning.evaluations.section import Lines, ReportSection, Series
from uq_lightning.tasks.density.evaluations import _plane
from uq_lightning.training import ClassifierModule


def records(folder):
    return sorted(folder.glob("wandb/offline-run-*/*.wandb"))


@cache
def read(record):
    return json.loads(
        subprocess.check_output([Path(sys.executable).with_name("wandb"), "leet", "summary", record, "--keys", "*"])
    )


def written(record, kind):
    """The records of one kind. The file has a header of 7 bytes, and then pieces that never span a block's end."""
    content, place, whole = record.read_bytes(), 7, b""
    while place < len(content):
        length, piece = struct.unpack_from("<HB", content, place + 4)
        whole, place = whole + content[place + 7 : place + 7 + length], place + 7 + length
        place += left if (left := -place % 2**15) < 7 else 0
        if piece in (1, 4):  # a whole record, or the last piece of one
            found, whole = Record.FromString(whole), b""
            if found.HasField(kind):
                yield getattr(found, kind)


def as_on_the_server(record):
    """What `wandb.Api` gives of a run."""
    items = [item for change in written(record, "config") for item in change.update]
    charts = {item.nested_key[2]: json.loads(item.value_json) for item in items if "visualize" in item.nested_key}
    return SimpleNamespace(summary_metrics=read(record)["summary"], rawconfig={"_wandb": {"visualize": charts}})


def dashboard(runs, *settings):
    """The exit status, and the panels of each section."""
    with mock.patch.object(wandb, "Api") as api, mock.patch.object(Workspace, "save", autospec=True) as save:
        api.return_value.runs.return_value = runs
        if status := run("uq-dashboard", "entity=team", *settings):
            return status, None
    save.call_args.args[0]._to_model()  # what it would send
    return status, {section.name: section.panels for section in save.call_args.args[0].sections}


def shown_key(panel):
    if isinstance(panel, CustomChart):
        return panel.query["summaryTable"]["tableKey"]
    return getattr(panel, "table_name", None) or panel.title


def table_of(record, key):
    content = json.loads((record.parent / "files" / read(record)["summary"][key]["path"]).read_text())
    return pd.DataFrame(content["data"], columns=content["columns"])


@pytest.fixture(scope="module")
def logged(tmp_path_factory):
    """The record of one run of each module."""
    folder = tmp_path_factory.mktemp("logged")
    heat = ("experiment=digits_heat", f"checkpoint={folder}/classifier", "evaluations.certified.draws=200")
    heat += ("evaluations.certified.max_images=8", "evaluations.attacks.steps=10", "evaluations.attacks.max_images=8")
    heat += ("callbacks.certified.max_images=8", "evaluations=[certified,attacks]", "radii=[0,0.1]")
    flow = ("experiment=digits_flow", "network.hidden=[8]", "logger.images=true")
    short = ("trainer.max_steps=2", "trainer.val_check_interval=1.0")
    runs = {"classifier": QUICK, "heat": heat + short, "flow": flow + short}
    for name, settings in runs.items():
        assert run("uq-train", *settings, "logger=wandb", f"output_dir={folder}/{name}") == 0
    return {name: records(folder / name)[0] for name in runs}


@pytest.mark.parametrize("name", ["classifier", "heat", "flow"])
def test_final_metrics_are_in_the_summary_alone_and_images_are_sent_if_asked_for(logged, name):
    record = logged[name]
    summary, final = read(record)["summary"], metrics(record.parents[2])
    figures = {key: value for key, value in final.items() if key.startswith(("test/", "posthoc/")) and value}
    assert {key: summary[key] for key in figures} == pytest.approx(figures)
    history = {item.key or item.nested_key[0] for row in written(record, "history") for item in row.item}
    assert "train/loss" in history
    assert history.isdisjoint(figures)
    galleries = [key for key in summary if key.endswith(("samples", "real_images", "_certain", "mistakes"))]
    assert bool(galleries) == ("image" in table_of(record, "test/most_uncertain")) == (name == "flow")


def test_the_dashboard_shows_what_the_runs_have_logged(logged):
    runs = {name: as_on_the_server(record) for name, record in logged.items()}
    _, sections = dashboard(list(runs.values()))
    assert list(sections) == ["Training", "Classifier", "Augmentation", "Smoothing", "Flow", "Other"]
    keys = [shown_key(panel) for panels in sections.values() for panel in panels]
    assert len(keys) == len(set(keys)) > 30
    assert {*keys, sections["Training"][0].x} <= {key for each in runs.values() for key in each.summary_metrics}
    assert [key for key in keys if key.startswith("test_certified")] == [
        "test_certified_accuracy_at_0",
        "test_certified_accuracy_at_0_1",
    ]
    (curves,) = [panel for panel in sections["Smoothing"] if "test/certified" in shown_key(panel)]
    assert set(curves.chart_fields.values()) == set(table_of(logged["heat"], shown_key(curves)))
    assert list(dashboard([runs["flow"]])[1]) == ["Training", "Flow", "Other"]


def test_a_dashboard_of_what_no_run_has_logged_is_refused(logged, capsys):
    runs = [as_on_the_server(logged["heat"])]
    assert dashboard(runs, "sections.Smoothing.bars=[test_certified_accuracy_at_0_1]")[0] == 0
    assert dashboard(runs, "sections.Smoothing.bars=[test_certified_accuracy_at_0_25]")[0] == 2
    assert "no run logs test_certified_accuracy_at_0_25" in capsys.readouterr().err
    assert dashboard([])[0] == 2
    assert "team/uq-lightning has no runs" in capsys.readouterr().err


@pytest.mark.parametrize("images", [False, True])
def test_curves_are_sent_as_their_points_and_those_of_single_images_only_if_asked_for(tmp_path, images):
    charts = {
        "plain": [
            Series("", (0, 1), (0, 1), "guide"),
            Series("", (1, 2, 3), (4, np.nan, 6)),
            Series("", [1], [1], "points"),
        ],
        "marked": [Series("A", (0, 2), (1, 3), "steps"), Series("", [1], [1]), Series("B", [0], [5], "guide")],
        "boxes": [Series("", (0, 1, 1, 1), (1, 1, 2, 9), "boxes")],
        "long": [Series("", np.arange(5000), np.arange(5000))],
    }
    section = ReportSection("", charts={name: Lines("", "", "x", "y", series) for name, series in charts.items()})
    section.charts["bundle"] = Lines("", "", "x", "y", [Series("", (0, 1), (0, each)) for each in range(3)])
    points = torch.randn(8, 2, generator=torch.Generator().manual_seed(0))
    flow = SimpleNamespace(preprocessing=None, log_prob=lambda x: -x.square().sum(1), sample=lambda *_: points)
    flow.paths = lambda x: torch.stack([x, x / 2])
    _plane(flow, points, 1.0, section)
    try:
        log_charts([WandbLogger(save_dir=tmp_path, offline=True)], section, "test/{}", 0, images=images)
    finally:
        wandb.finish()
    (record,) = records(tmp_path)
    sent = {name: table_of(record, f"Custom Chart Tables/charts/test/{name}_table").values.tolist() for name in charts}
    assert sent["plain"] == [[1, "y", 4], [3, "y", 6]]
    assert sent["marked"] == [[0, "A", 1], [2, "A", 1], [2, "A", 3], [0, "B", 5]]
    assert sent["boxes"] == [[0, "y", 1], [1, "y", 2]]
    assert (len(sent["long"]), sent["long"][-1]) == (200, [4999, "y", 4999])
    others = {key for key in read(record)["summary"] if "charts/" in key and not any(name in key for name in charts)}
    assert others == {f"charts/test/{name}" for name in ("density", *("samples", "paths", "bundle") * images)}


def test_a_sweep_is_a_group_and_a_resumed_job_continues_its_run(tmp_path, monkeypatch):
    sweep = ("uq-train", "-m", *BARE, "seed=0,1", "logger=wandb", "logger.model=true", f"output_dir={tmp_path}/rates")
    with monkeypatch.context() as patch:
        patch.setattr(ClassifierModule, "on_train_batch_start", lambda *_: signal.raise_signal(signal.SIGTERM))
        assert run(*sweep) == 143
    with mock.patch.object(wandb, "init", wraps=wandb.init) as init:
        assert run(*sweep) == 0
    assert [call.kwargs["group"] for call in init.call_args_list] == ["rates", "rates"]
    assert [call.kwargs["name"] for call in init.call_args_list] == ["seed=0", "seed=1"]
    assert (init.call_args.kwargs["job_type"], init.call_args.kwargs["tags"][0]) == ("classifier", "experiment=digits")
    (before, after), (other,) = (records(tmp_path / "rates" / job) for job in "01")
    assert before.name == after.name != other.name
    assert read(after)["summary"]["val/nll"] == metrics(tmp_path / "rates" / "0")["val/nll"]
    assert b"model-" + after.stem.removeprefix("run-").encode() in after.read_bytes()


@pytest.mark.parametrize(
    ("name", "typed", "swept", "expected"),
    [
        (None, "seed=1 network=small", "seed,network", "seed=1 network=small"),
        (None, "data.images=ward/7", "data.images", "job=3"),
        ("Mine", "name=Mine seed=1", "name", "Mine"),
        ("Mine", "name=Mine network=small", "network", "Mine network=small"),
        ("Undefended", "seed=1 variant=heat_undefended", "seed,variant", "Undefended seed=1"),
    ],
)
def test_the_jobs_of_a_sweep_have_names_of_their_own(monkeypatch, name, typed, swept, expected):
    job = {"overrides": {"task": typed.split()}, "runtime": {"choices": {"network": "small"}}, "job": {"num": 3}}
    monkeypatch.setattr(command.HydraConfig, "get", lambda: OmegaConf.create(job))
    monkeypatch.setattr(command, "sweeping", lambda: True)
    monkeypatch.setenv(command.SWEPT, swept)
    assert command.job_name(name) == expected


def test_without_a_login_the_run_is_kept_offline(tmp_path, monkeypatch, capsys):
    for name in ("WANDB_MODE", "WANDB_API_KEY", "WANDB_IDENTITY_TOKEN_FILE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("NETRC", str(tmp_path / "absent"))
    monkeypatch.setenv("WANDB_BASE_URL", "http://127.0.0.1:9")
    wandb.teardown()
    try:
        assert run("uq-train", *BARE, "logger=wandb", f"output_dir={tmp_path}") == 0
    finally:
        wandb.teardown()
    assert "No W&B login" in capsys.readouterr().err
    assert read(*records(tmp_path))["summary"]["val/nll"] == metrics(tmp_path)["val/nll"]


def kill_its_process():
    """As a scheduler's SIGTERM does, which goes to every process of a job."""
    (service,) = [child for child in psutil.Process().children() if "wandb-core" in child.name()]
    service.terminate()
    service.wait(30)


def test_a_stop_that_also_ends_wandb_still_saves_and_without_one_the_run_ends(tmp_path, monkeypatch, capsys):
    job = ("uq-train", *BARE, "callbacks=[calibration]", "logger=wandb", f"output_dir={tmp_path}")
    wandb.teardown()
    with monkeypatch.context() as patch:
        stop = lambda *_: (kill_its_process(), signal.raise_signal(signal.SIGTERM))  # noqa: E731
        patch.setattr(ClassifierModule, "on_validation_epoch_start", stop)
        assert run(*job) == 143
    assert (tmp_path / "checkpoints" / "last.ckpt").exists()
    monkeypatch.setattr(ClassifierModule, "on_validation_epoch_start", lambda *_: kill_its_process())
    assert run(*job) == 0
    output = capsys.readouterr()
    assert "Resuming at step 2" in output.out
    assert output.err.count("WeightsAndBiases failed") == 2
    assert metrics(tmp_path)["run/steps"] == 4


def test_a_server_that_does_not_answer_leaves_the_run_offline(tmp_path, monkeypatch, capsys):
    begin = wandb.init

    def init(**options):
        if options.get("mode") != "offline":
            raise wandb.errors.CommError("timed out")
        return begin(**options)

    monkeypatch.setattr(wandb, "init", init)
    assert run("uq-train", *BARE, "logger=wandb", f"output_dir={tmp_path}") == 0
    assert "timed out" in capsys.readouterr().err
    assert read(*records(tmp_path))["summary"]["val/nll"] == metrics(tmp_path)["val/nll"]


def test_nothing_that_names_a_patient_an_image_or_a_path_is_sent(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [(f"scan-{number}.png", number % 2, f"MRN-{number}", "AB"[number // 30]) for number in range(60)]
    for (name, *_), pixels in zip(rows, np.random.default_rng(0).integers(0, 256, (60, 8, 8)), strict=True):
        save_image(Path("ward-7", name), pixels)
    pd.DataFrame(rows, columns=["image", "label", "patient", "site"]).to_csv("ward-7.csv", index=False)
    data = ("data=table", "data.images=ward-7", f"data.labels={tmp_path}/ward-7.csv", "by=[patient,site]")
    assert run("uq-train", *BARE, *data, "logger=wandb", f"output_dir={tmp_path}/run") == 0
    sent = b"".join(
        path.read_bytes() for path in Path("run/wandb").glob("offline-run-*/**/*.*") if "logs" not in path.parts
    )
    assert [word for word in (b"scan-", b"MRN-", b"ward-7", bytes(tmp_path)) if word in sent] == []
    assert all(word in sent for word in (b"test/by/site=A/images", b"label_smoothing", b'"confidence"'))
