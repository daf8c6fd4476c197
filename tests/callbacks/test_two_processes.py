"""The manual's example under Lightning's own launcher and padded sampler. Each process runs this file."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from stock import Stock, Stream, examples, loader, network, three, validated
from support import finish
from torch.utils.data import DataLoader

import uq_lightning as uq

ROOT = Path(__file__).parents[2]


def manual(devices):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "lightning.md").read_text(encoding="utf-8"), re.S)
    (code,) = (block for block in blocks if "class Stock" in block)
    names = {"__name__": "manual"}
    exec(code.replace("devices=1", f"devices={devices}, accelerator='cpu'"), names)
    return names


def other_cases(rank, devices):
    """Sets of an odd size, and one with fewer images than processes."""
    attacks = uq.callbacks.Evaluate([uq.evaluations.Attacks(methods=["ddn"], steps=5)])
    stream = DataLoader(Stream(*(each[rank::devices] for each in examples())), 4)
    cases = {
        "sample": (Stock(), loader(), *three(max_images=7)),
        "loaders": (Stock(), [loader(*examples(1)), loader(*examples(9))], *three(), attacks),
        "iterable": (Stock(), stream, *three()),
        "our module": (uq.training.ClassifierModule(network()), loader(), *three()),
    }
    return {name: validated(*case, devices=devices) for name, case in cases.items()}


def refusal():
    """Only the second process finds a fault."""

    class Uneven(Stock):
        def validation_step(self, batch, batch_idx):
            return torch.nn.functional.cross_entropy(self(batch[0]) * (1 + self.global_rank), batch[1])

    with pytest.raises(uq.InputError) as caught:
        validated(Uneven(), loader(), *three(), devices=2)
    return str(caught.value)


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(ROOT / "tests"))
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        finish(subprocess.Popen([sys.executable, __file__], cwd=folder, **output))
    first, second = (torch.load(folder / f"{rank}.pt") for rank in (0, 1))
    assert first["figures"] == second["figures"]
    return first


def test_the_manuals_example_on_two_processes_gives_the_figures_of_one(two, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = manual(1)
    assert {"val/ece", "val/tta_aurc", "val/certified_accuracy@0.25"} <= set(names["trainer"].callback_metrics)
    assert len(names["val"].dataset) % 2
    module = names["Stock"]()
    module.load_state_dict(two["weights"])
    # A matrix product may round otherwise in a batch of another size.
    assert two["figures"]["manual"] == pytest.approx(validated(module, names["val"], *names["callbacks"][:3]), rel=1e-5)


def test_so_do_samples_several_loaders_and_iterable_data(two):
    for name, figures in other_cases(0, 1).items():
        assert two["figures"][name] == pytest.approx(figures, rel=1e-5, abs=1e-7), name


def test_one_process_refuses_for_both(two):
    assert "network=" in two["figures"]["refusal"]


if __name__ == "__main__":
    fit = manual(2)["trainer"]
    figures = {"manual": {key: value.item() for key, value in fit.callback_metrics.items()}}
    figures |= other_cases(fit.global_rank, 2) | {"refusal": refusal()}
    torch.save({"figures": figures, "weights": fit.lightning_module.state_dict()}, f"{fit.global_rank}.pt")
    fit.strategy.barrier()
