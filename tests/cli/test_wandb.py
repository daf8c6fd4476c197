"""The real client, offline, with each run read back from its file."""

import json
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import psutil
import pytest
import wandb
from support import BARE, QUICK, metrics, run, save_image
from wandb_workspaces.workspaces import Workspace

from uq_lightning.training import ClassifierModule


def records(folder):
    return sorted(folder.glob("wandb/offline-run-*/*.wandb"))


def read(record):
    return json.loads(
        subprocess.check_output([Path(sys.executable).with_name("wandb"), "leet", "summary", record, "--keys", "*"])
    )


def test_every_panel_of_the_dashboard_has_its_key_logged(tmp_path):
    heat = ("experiment=digits_heat", f"checkpoint={tmp_path}/classifier", "evaluations.certified.draws=200")
    heat += ("evaluations.certified.max_images=8", "evaluations.attacks.steps=10", "evaluations.attacks.max_images=8")
    heat += ("callbacks.certified.max_images=8", "evaluations=[certified,attacks]")
    flow = ("experiment=digits_flow", "network.hidden=[8]", "logger.images=true")
    short = ("trainer.max_steps=2", "trainer.val_check_interval=1.0")
    logged = {}
    for name, settings in {"classifier": QUICK, "heat": heat + short, "flow": flow + short}.items():
        assert run("uq-train", *settings, "logger=wandb", f"output_dir={tmp_path}/{name}") == 0
        summary = read(*records(tmp_path / name))["summary"]
        figures = {key: value for key, value in metrics(tmp_path / name).items() if key.startswith("test/") and value}
        assert {key: summary[key] for key in figures} == pytest.approx(figures)
        assert any(
            key.endswith(("samples", "real_images", "certain", "mistakes")) and key != "test/most_uncertain"
            for key in summary
        ) == (name == "flow")
        (table,) = (tmp_path / name).glob("wandb/offline-run-*/files/media/table/test/*.json")
        assert ("image" in json.loads(table.read_text())["columns"]) == (name == "flow")
        logged |= summary

    with mock.patch.object(Workspace, "save", autospec=True) as save:
        assert run("uq-dashboard", "entity=team") == 0
    panels = [panel for section in save.call_args.args[0].sections for panel in section.panels]
    keys = {getattr(panel, "table_name", None) or panel.title for panel in panels} | {panels[0].x}
    assert len(keys) > 25
    assert keys - set(logged) == set()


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
