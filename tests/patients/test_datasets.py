"""A Dataset whose items may be several of one patient's is neither split nor scored on a guess."""

import pytest
import torch
from torch import nn

import uq_lightning as uq
from uq_lightning.data.datasets import GivenDataset

ITEMS = [{"image": torch.full((1, 2, 2), n / 200), "label": n % 2, "owner_id": f"A{n // 4:03}"} for n in range(200)]


def test_a_doubtful_grouping_is_refused_until_the_patients_are_named():
    with pytest.raises(uq.InputError, match=r"50 groups.*its `patient` in a dict"):
        GivenDataset(ITEMS).read()
    named = [item | {"patient": item["owner_id"]} for item in ITEMS]
    assert GivenDataset(named).read().rows["patient"].nunique() == 50

    network = nn.Sequential(nn.Flatten(), nn.Linear(4, 2))
    with pytest.raises(uq.InputError, match="patients="):
        uq.evaluate(network, ITEMS)
    assert uq.evaluate(network, ITEMS, patients=range(200))["test/images"] == 200
