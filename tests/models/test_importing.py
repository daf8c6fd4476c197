"""Checkpoints as other training scripts save them."""

import argparse
import functools

import numpy as np
import pytest
import torch
from lightning.fabric.utilities import AttributeDict
from omegaconf import OmegaConf

from uq_lightning import InputError
from uq_lightning.models.importing import load_weights
from uq_lightning.nn import Timm


def network():
    return Timm("test_resnet", False).build(3, (3, 32, 32))


def same(one, state):
    return all(torch.equal(value, state[key]) for key, value in one.body.state_dict().items())


@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.filterwarnings("ignore:Detected pickle protocol")
def test_tensors_are_taken_from_among_other_objects_and_nothing_runs(tmp_path, protocol):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    state, other = network().to(memory_format=torch.channels_last).body.state_dict(keep_vars=True), network()
    settings = AttributeDict(optimizer=functools.partial(torch.optim.Adam), config=OmegaConf.create({"a": [1]}))
    objects = {"args": argparse.Namespace(lr=0.1), "best": np.float64(0.9), "seen": {np.int64(1)}, "trap": Trap()}
    content = {"state_dict": state, "hyper_parameters": settings, "empty": torch.empty(0), **objects}
    torch.save(content, tmp_path / "a.pth.tar", pickle_protocol=protocol)
    assert load_weights(other, tmp_path / "a.pth.tar") == []
    assert same(other, state)
    assert not (tmp_path / "sprung").exists()


def test_averaged_weights_are_named_and_can_be_chosen(tmp_path):
    plain, averaged, other = network().body.state_dict(), network().body.state_dict(), network()
    torch.save({"state_dict": plain, "state_dict_ema": averaged, "ema_decay": 0.9}, tmp_path / "a.pt")
    assert load_weights(other, tmp_path / "a.pt") == ["state_dict_ema"]
    assert same(other, plain)
    assert load_weights(other, tmp_path / "a.pt", "state_dict_ema") == ["state_dict"]
    assert same(other, averaged)
    both = {f"{name}.{key}": state[key] for name, state in {"net": plain, "ema": averaged}.items() for key in state}
    torch.save({"state_dict": both}, tmp_path / "b.pt")
    load_weights(other, tmp_path / "b.pt", "net")
    assert same(other, plain)
    with pytest.raises(InputError, match="no such network under 'swa'"):
        load_weights(other, tmp_path / "b.pt", "swa")


def test_a_whole_pickled_network_is_refused(tmp_path):
    torch.save(torch.nn.Linear(2, 2), tmp_path / "a.pt")
    with pytest.raises(InputError, match=r"Save network\.state_dict\(\)"):
        load_weights(network(), tmp_path / "a.pt")
