import subprocess
import sys

import pytest

# In a process of its own, since a fork server would outlive the test.
UNDER_NCCL = """
from dataclasses import replace
from unittest import mock

import numpy as np
import torch

from uq_lightning.data import gathering
from uq_lightning.data.image_set import ImageSet

images, batches = ImageSet.in_memory(torch.rand(6, 1, 4, 4)), [np.arange(3), np.arange(3, 6)]
with mock.patch.object(gathering, "distributed", **{"get_backend.return_value": "cpu:gloo,cuda:nccl"}):
    loader = gathering.loader(replace(images, workers=1), batches, torch.device("cpu"))
assert torch.equal(torch.cat([batch.images for batch in loader]), images[np.arange(6)].images)
print(loader.multiprocessing_context.get_start_method())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, workers are spawned")
def test_under_nccl_workers_are_not_forked_and_read_the_same_images():
    assert subprocess.check_output([sys.executable, "-c", UNDER_NCCL], text=True).strip() == "forkserver"
