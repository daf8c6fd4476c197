"""Precision, seeds and cores."""

import json
import subprocess
import sys
from contextlib import contextmanager
from unittest import mock

import pytest
import torch
from torch import nn

import uq_lightning as uq
from uq_lightning.core.hardware import choose_workers
from uq_lightning.core.runtime import reseed

SWITCHING = """
import json, torch
from uq_lightning.core.runtime import full_precision
b = torch.backends

def state():
    found = [each.fp32_precision for each in (b.cuda.matmul, b.cudnn.conv, b.cudnn.rnn, b.mkldnn.matmul, b.mkldnn.conv)]
    for older in (lambda: b.cuda.matmul.allow_tf32, lambda: b.cudnn.allow_tf32):
        try:
            found.append(older())
        except RuntimeError:
            found.append(None)
    return found

for line in {lines!r}:
    exec(line)
    before = state()
    with full_precision(torch.device("cpu")):
        inside = state()
    print(json.dumps([line, before, inside, state()]))
"""


def test_full_precision_turns_tf32_off_and_back_however_the_user_has_set_it():
    lines = ["b.fp32_precision = 'tf32'", "b.fp32_precision = 'ieee'", "b.fp32_precision = 'none'"]
    lines += ["torch.set_float32_matmul_precision('high')", "torch.set_float32_matmul_precision('medium')"]
    lines += ["b.cudnn.allow_tf32 = False", "b.cudnn.conv.fp32_precision = 'tf32'", "b.cuda.matmul.allow_tf32 = False"]
    # The switches belong to the whole process.
    output = subprocess.check_output([sys.executable, "-c", SWITCHING.format(lines=lines)], text=True)
    rows = [json.loads(row) for row in output.splitlines()]
    assert [row[0] for row in rows] == lines
    for line, before, inside, after in rows:
        assert inside[:5] == ["ieee"] * 5, line
        assert all(now is False or was is None for was, now in zip(before[5:], inside[5:], strict=True)), line
        assert after == before, line
    assert rows[1][1][:5] == ["ieee"] * 5  # a later setting still takes effect


class Watching(nn.Sequential):
    def forward(self, images):
        logits = super().forward(images)
        self.seen = {*getattr(self, "seen", ()), (logits.dtype, torch.backends.cuda.matmul.fp32_precision)}
        return logits


@pytest.mark.parametrize(
    "use",
    [
        lambda network, images: uq.smoothing.certify(network, images, 0.25, 50),
        lambda network, images: uq.smoothing.predict(network, images, 0.25, 50),
        lambda network, images: uq.predictors.OnePass(network)(images),
        lambda network, images: uq.predictors.TestTimeAugmentation(network, uq.data.Augmentation(), 2)(images),
        lambda network, images: uq.predictors.MonteCarloDropout(network, 2)(images),
    ],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_certificates_and_predictors_leave_autocast(use, dtype):
    network = Watching(nn.Flatten(), nn.Dropout(), nn.Linear(48, 3))
    with torch.autocast("cpu"):
        use(network, torch.rand(2, 3, 4, 4).to(dtype))
    assert network.seen == {(torch.float32, "ieee")}


def test_the_named_gpu_is_seeded_and_not_the_current_one():
    current, seeded = [0], []

    @contextmanager
    def switching(index):
        current.append(index)
        yield
        current.pop()

    with (
        mock.patch("torch.accelerator.device_index", switching),
        mock.patch("torch.cuda.manual_seed", side_effect=lambda seed: seeded.append(current[-1])),
    ):
        reseed(torch.device("cuda", 3), 0)
    assert seeded == [3]


@pytest.mark.parametrize(
    ("cores", "variables", "workers"),
    [
        (64, {}, 8),
        (24, {"TORCHELASTIC_RUN_ID": "a", "LOCAL_WORLD_SIZE": "4", "OMP_NUM_THREADS": "1"}, 6),
        (64, {"TORCHELASTIC_RUN_ID": "a", "LOCAL_WORLD_SIZE": "4", "SLURM_CPUS_PER_TASK": "12"}, 3),
        (4, {"SLURM_STEP_NUM_TASKS": "4", "LOCAL_WORLD_SIZE": "4", "SLURM_CPUS_PER_TASK": "4"}, 4),
        (2, {"LOCAL_WORLD_SIZE": "4"}, 1),
    ],
)
def test_a_gpu_gets_a_worker_for_each_of_its_cores(cores, variables, workers):
    with (
        mock.patch.dict("os.environ", variables, clear=True),
        mock.patch("os.sched_getaffinity", return_value=range(cores), create=True),
    ):
        assert choose_workers(None, torch.device("cuda")) == workers
