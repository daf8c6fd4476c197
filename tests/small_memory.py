"""A device with little memory. It is apart from its tests so that a job's other processes can import it."""

import os
from contextlib import contextmanager

import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_pre_hook


@contextmanager
def room_for(rows):
    """Every convolution and linear layer fails on more rows, as on a small GPU. Gives the batches that failed."""
    failed = []

    def allocate(layer, inputs):
        if isinstance(layer, nn.Conv2d | nn.Linear) and len(inputs[0]) > rows:
            failed.append(len(inputs[0]))
            raise torch.OutOfMemoryError("CUDA out of memory.")

    with register_module_forward_pre_hook(allocate):
        yield failed
    assert failed


def short_on_the_second_process(work):
    if os.environ["RANK"] == "0":
        return work()
    with room_for(7):
        return work()
