import subprocess
import sys

import pytest

# In a process of its own, since a fork server would outlive the test.
UNDER_NCCL = """
import os
import subprocess
import time
from dataclasses import replace
from unittest import mock

import numpy as np
import torch

from uq_lightning.core.stopping import SIGNALS, on_stop
from uq_lightning.data import gathering
from uq_lightning.data.image_set import ImageSet

received = []
on_stop(received.append)
images, batches = ImageSet.in_memory(torch.rand(12, 1, 4, 4)), np.arange(12).reshape(12, 1)
with mock.patch.object(gathering, "distributed", **{"get_backend.return_value": "cpu:gloo,cuda:nccl"}):
    loader = gathering.loader(replace(images, workers=1), list(batches), torch.device("cpu"))
read, signals = [], list(SIGNALS)
for batch in loader:
    read.append(batch.images)
    if signals:  # from another process to the whole group, as Slurm sends them
        subprocess.run(f"kill -{signals.pop().value} -{os.getpid()}", shell=True)
        time.sleep(0.1)
assert torch.equal(torch.cat(read), images[np.arange(12)].images)
print(loader.multiprocessing_context.get_start_method(), len(set(received)))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, workers are spawned")
def test_under_nccl_workers_are_not_forked_and_outlive_each_stop_signal():
    said = subprocess.check_output([sys.executable, "-c", UNDER_NCCL], text=True, start_new_session=True)
    assert said.split() == ["forkserver", "4"]
