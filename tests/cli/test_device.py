"""A command names its device and precision, and does not fall back on the CPU when it was given GPUs."""

import pytest
import torch
from support import BARE, run, save_image

from uq_lightning.core.errors import InputError
from uq_lightning.core.hardware import _GPU_LISTS, choose_device, hardware_note

OLD_DRIVER = "The NVIDIA driver on your system is too old"


@pytest.fixture(autouse=True)
def _no_usable_gpu(monkeypatch):
    def init():
        raise RuntimeError(OLD_DRIVER)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.cuda, "init", init)
    for name in _GPU_LISTS:
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    ("variables", "listed", "stops"),
    [
        ({}, 0, False),
        ({}, 2, True),
        ({"CUDA_VISIBLE_DEVICES": "0"}, 0, True),
        ({"SLURM_JOB_GPUS": "0,1"}, 0, True),
        ({"CUDA_VISIBLE_DEVICES": "", "SLURM_JOB_GPUS": "0,1"}, 0, False),
        ({"CUDA_VISIBLE_DEVICES": "-1"}, 0, False),
    ],
)
def test_the_cpu_is_taken_only_without_gpus_or_when_asked_for(monkeypatch, variables, listed, stops):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: listed)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert choose_device("cpu").type == "cpu"
    if stops:
        with pytest.raises(InputError, match=OLD_DRIVER):
            choose_device()
    else:
        assert choose_device().type == "cpu"
    with pytest.raises(InputError, match="accelerator=gpu"):
        choose_device("gpu")


def test_a_gpu_is_named_with_the_number_of_processes(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: f"Card {device.index}")
    monkeypatch.setattr("uq_lightning.core.hardware.rank_and_world", lambda: (1, 4))
    note = hardware_note(torch.device("cuda", 1), "16-mixed")
    assert note == "Device: cuda (Card 1), in 4 processes. Precision: 16-mixed."


@pytest.mark.parametrize("command", ["uq-train", "uq-eval", "uq-predict", "uq-sample"])
def test_a_command_stops_or_says_where_it_runs(command, digits_run, flow_run, tmp_path, monkeypatch, capsys):
    save_image(tmp_path / "a.png", torch.arange(64).view(8, 8))
    half = (f"checkpoint={digits_run}", "inference.precision=bfloat16")
    settings, precision = {
        "uq-train": ((*BARE, "trainer.accelerator=auto", "trainer.precision=16-mixed"), "bf16-mixed"),
        "uq-eval": ((f"checkpoint={flow_run}", "repeat=false"), "float32"),
        "uq-predict": ((*half, f"input={tmp_path}/a.png"), "bfloat16"),
        "uq-sample": ((f"checkpoint={flow_run}", "count=1"), "float32"),
    }[command]
    with monkeypatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", "0")
        assert run(command, *settings, f"output_dir={tmp_path}/out") == 2
    assert OLD_DRIVER in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
    assert run(command, *settings, f"output_dir={tmp_path}/out") == 0
    assert f"Device: cpu. Precision: {precision}." in capsys.readouterr().out


def test_the_report_says_so_too(digits_run):
    assert "Device: cpu. Precision: 32-true." in (digits_run / "report.html").read_text(encoding="utf-8")
