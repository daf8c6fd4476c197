"""What the commands ask of Slurm, and make of its variables. `scripts/try_slurm` has the real one."""

import os
import signal
from unittest import mock

import pytest
import torch
from hydra import compose, initialize_config_module
from lightning.pytorch.utilities import rank_zero_only
from support import BARE, run

from uq_lightning.cli import launch
from uq_lightning.training import ClassifierModule
from uq_lightning.training.trainer import TrainerOptions, make_trainer


@pytest.mark.parametrize(
    ("shown", "requeued"),
    [
        ("JobState=RUNNING Requeue=1 PreemptTime=2026-01-02T03:04:05", True),
        ("JobState=RUNNING Requeue=1 PreemptTime=None", False),
        ("JobState=RUNNING Requeue=0 PreemptTime=2026-01-02T03:04:05", False),
        ("JobState=COMPLETING Requeue=1 PreemptTime=2026-01-02T03:04:05", False),
    ],
)
def test_after_sigterm_a_job_requeues_itself_only_in_its_grace_time(tmp_path, monkeypatch, shown, requeued):
    scontrol = tmp_path / "scontrol"
    scontrol.write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/asked\necho "JobId=7 {shown} "\n')
    scontrol.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setattr(ClassifierModule, "on_train_batch_start", lambda *_: signal.raise_signal(signal.SIGTERM))
    assert run("uq-train", *BARE, f"output_dir={tmp_path}/run") == 143
    assert (tmp_path / "asked").read_text().splitlines() == ["show job 7"] + ["requeue 7"] * requeued


def test_tasks_that_each_see_one_gpu_keep_their_ranks(tmp_path, monkeypatch):
    monkeypatch.setattr(rank_zero_only, "rank", 0)  # a Trainer sets it for the whole process
    step = {"JOB_ID": 7, "STEP_ID": 0, "STEP_NUM_TASKS": 8, "STEP_NUM_NODES": 2, "STEP_TASKS_PER_NODE": "4(x2)"}
    step |= {"STEP_NODELIST": "node[1-2]", "PROCID": 6, "NODEID": 1, "LOCALID": 2}
    options = {"accelerator": "gpu", "devices": 4, "num_nodes": 2, "precision": 32, "max_steps": 1}
    options |= {"val_check_interval": 1, "log_every_n_steps": 1, "accumulate_grad_batches": 1}
    with mock.patch.dict("os.environ", {f"SLURM_{name}": str(value) for name, value in step.items()}):
        with (
            mock.patch("torch.cuda.is_available", return_value=True),
            mock.patch("torch.cuda.device_count", return_value=1),
            mock.patch.object(launch, "_join"),
        ):
            launch.launch(print, options)
            assert launch.choose_device("gpu") == torch.device("cuda", 0)
        with mock.patch("uq_lightning.training.trainer.rank_and_world", return_value=(6, 8)):
            trainer = make_trainer(
                TrainerOptions(**options), torch.nn.Identity(), torch.device("cpu"), [], None, tmp_path
            )
        assert (trainer.global_rank, trainer.world_size, trainer.local_rank) == (6, 8, 0)


@pytest.mark.parametrize(("settings", "per_node"), [([], 4), (["hydra.launcher.gpus_per_task=1"], None)])
def test_the_launcher_asks_for_gpus_once(settings, per_node):
    assert run("uq-train", "--help") == 0  # which registers the resolvers
    with initialize_config_module("uq_lightning.conf", version_base="1.3"):
        config = compose("train", ["hydra/launcher=slurm", "trainer.devices=4", *settings], return_hydra_config=True)
    assert config.hydra.launcher.gpus_per_node == per_node
