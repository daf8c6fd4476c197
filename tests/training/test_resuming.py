import errno
import multiprocessing
import os
import signal
import time
from unittest import mock

import pytest
import torch
from support import PLAIN, metrics, run

import uq_lightning as uq
from uq_lightning.training import ClassifierModule

SHORT = (*PLAIN, "callbacks=[calibration]")


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    assert run("uq-train", *SHORT, f"output_dir={folder}") == 0
    return folder


def interrupt(monkeypatch, step, action):
    original = ClassifierModule.loss

    def interrupted(module, *arguments):
        loss = original(module, *arguments)
        return action(loss) or loss if module.global_step + 1 == step else loss

    monkeypatch.setattr(ClassifierModule, "loss", interrupted)


def same_run(first, second):
    weights = (torch.load(folder / "model.pt")["weights"] for folder in (first, second))
    torch.testing.assert_close(*weights, atol=0, rtol=0)
    assert metrics(first) | {"run/training_seconds": 0} == metrics(second) | {"run/training_seconds": 0}
    assert len({str(torch.load(folder / "checkpoints" / "last.ckpt")["logs"]) for folder in (first, second)}) == 1


@pytest.mark.parametrize("step", [7, 15, 29, 30])
def test_sigterm_saves_and_the_resumed_run_is_exact(whole, tmp_path, monkeypatch, capsys, step):
    with monkeypatch.context() as patch:
        interrupt(patch, step, lambda _: signal.raise_signal(signal.SIGTERM))
        assert run("uq-train", *SHORT, f"output_dir={tmp_path}") == 143
    assert not (tmp_path / "metrics.json").exists()
    assert run("uq-train", *SHORT, f"output_dir={tmp_path}") == 0
    assert f"Resuming at step {step}\n" in capsys.readouterr().out
    same_run(tmp_path, whole)


def test_loader_workers_outlive_a_signal_to_the_whole_job(whole, tmp_path, monkeypatch):
    def signal_all(_):
        workers = multiprocessing.active_children()
        assert workers
        for pid in (*(worker.pid for worker in workers), os.getpid()):
            os.kill(pid, signal.SIGTERM)
        time.sleep(0.5)

    with monkeypatch.context() as patch:
        interrupt(patch, 7, signal_all)
        assert run("uq-train", *SHORT, "workers=1", f"output_dir={tmp_path}") == 143
    assert run("uq-train", *SHORT, f"output_dir={tmp_path}") == 0
    same_run(tmp_path, whole)


@pytest.mark.parametrize(
    ("number", "requeued"), [(signal.SIGUSR1, True), (signal.SIGUSR2, True), (signal.SIGTERM, False)]
)
def test_slurms_warning_saves_and_requeues(tmp_path, monkeypatch, number, requeued):
    for name, value in {"JOB_ID": "42", "ARRAY_JOB_ID": "42", "ARRAY_TASK_ID": "3"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    monkeypatch.setattr("uq_lightning.cli.slurm.subprocess", asked := mock.Mock())
    monkeypatch.setattr("uq_lightning.cli.slurm.shutil.which", lambda _: None)  # so no grace time is asked about
    interrupt(monkeypatch, 3, lambda _: signal.raise_signal(number))
    assert run("uq-train", *SHORT, f"output_dir={tmp_path}") == 128 + number
    assert torch.load(tmp_path / "checkpoints" / "last.ckpt")["global_step"] == 3
    assert [call.args[0] for call in asked.run.mock_calls] == [["scontrol", "requeue", "42_3"]] * requeued


def test_a_job_that_saved_nothing_new_is_not_requeued(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("SLURM_JOB_ID", "42")
    monkeypatch.setattr("uq_lightning.cli.slurm.subprocess", asked := mock.Mock())
    monkeypatch.setattr(ClassifierModule, "check", lambda *_: signal.raise_signal(signal.SIGUSR1))
    assert run("uq-train", *SHORT, f"output_dir={tmp_path}") == 128 + signal.SIGUSR1
    assert "Not requeued" in capsys.readouterr().err
    assert not asked.mock_calls


def test_a_full_disk_is_named_and_keeps_the_last_checkpoint(tmp_path, monkeypatch, capsys):
    full = mock.Mock(side_effect=OSError(errno.ENOSPC, "No space left on device"))
    interrupt(monkeypatch, 20, lambda _: monkeypatch.setattr(os, "fsync", full))
    assert run("uq-train", *SHORT, f"output_dir={tmp_path}") == 2
    assert "last.ckpt could not be written: No space left" in capsys.readouterr().err
    (kept,) = (tmp_path / "checkpoints").iterdir()
    assert torch.load(kept)["global_step"] == 15


def test_a_nan_loss_stops_and_keeps_the_last_checkpoint(whole, tmp_path, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        interrupt(patch, 20, lambda loss: loss * torch.nan)
        assert run("uq-train", *SHORT, f"output_dir={tmp_path}") == 2
    assert "The loss became nan at step 20" in capsys.readouterr().err
    assert run("uq-train", *SHORT, f"output_dir={tmp_path}") == 0
    assert "Resuming at step 15\n" in capsys.readouterr().out
    same_run(tmp_path, whole)


def test_swag_has_the_same_snapshots_after_resuming(tmp_path, monkeypatch):
    swag = (*SHORT, "randomness=swag", "randomness.count=4", "predictor=one_pass")
    assert run("uq-train", *swag, f"output_dir={tmp_path}/whole") == 0
    with monkeypatch.context() as patch:
        interrupt(patch, 24, lambda _: signal.raise_signal(signal.SIGTERM))
        assert run("uq-train", *swag, f"output_dir={tmp_path}/parts") == 143
    assert torch.load(tmp_path / "parts" / "checkpoints" / "last.ckpt")["global_step"] == 24  # a snapshot's step
    assert run("uq-train", *swag, f"output_dir={tmp_path}/parts") == 0
    whole, parts = (uq.load(tmp_path / name).network.snapshots.rows for name in ("whole", "parts"))
    assert whole.abs().sum(1).all()
    assert torch.equal(whole, parts)
