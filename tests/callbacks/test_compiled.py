"""The callbacks on modules that are compiled whole, where a break in the graph or many compilations are errors."""

import pytest
import torch
from stock import Stock, among, by_hand, examples, loader, network, three, trainer, validated
from torch.nn import functional as F

import uq_lightning as uq

IMAGES, LABELS = examples(24)


class Scoring(Stock):
    temperature = 1.0

    def validation_step(self, batch, batch_idx):
        return F.cross_entropy(self(batch[0]) / self.temperature, batch[1])


def in_place(module, **options):
    module.compile(**options)
    return module


def inner(module, **options):
    module.model = torch.compile(module.model, **options)
    return module


@pytest.fixture(autouse=True)
def _fresh():
    torch.compiler.reset()


@pytest.mark.parametrize("compiled", [in_place, torch.compile, inner])
def test_the_figures_are_the_same_and_nothing_is_compiled_again_at_each_validation(compiled):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward

    data, module = loader(IMAGES, LABELS), compiled(Scoring(), fullgraph=True, backend=backend)
    assert validated(module, data, *three()) == pytest.approx(validated(Scoring(), data, *three()), rel=1e-5)
    fit = trainer(uq.callbacks.Calibration(), max_epochs=4, limit_train_batches=1)
    fit.fit(module, data, data)
    assert 0 < len(graphs) <= 4
    with torch.compiler.set_stance("force_eager"):
        expected = by_hand(module.eval()(IMAGES), LABELS)
    assert among(fit.callback_metrics, expected) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("compiled", [in_place, inner])
def test_calibration_takes_the_compiled_networks_outputs(compiled, monkeypatch):
    monkeypatch.setattr(uq.nn.Normalised, "forward", lambda *_: pytest.fail("The callback has run the network."))
    module = compiled(Scoring(), fullgraph=True, backend="eager")
    expected = by_hand(network().eval()(IMAGES), LABELS)
    found = validated(module, loader(IMAGES, LABELS), uq.callbacks.Calibration())
    assert among(found, expected) == pytest.approx(expected, rel=1e-5)


def test_our_module_takes_a_compiled_network():
    compiled = torch.compile(network(), fullgraph=True, backend="eager")
    found, expected = (
        validated(uq.training.ClassifierModule(each), loader(), *three()) for each in (compiled, network())
    )
    assert found == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("compiled", [in_place, torch.compile, inner])
def test_a_temperature_is_still_refused(compiled):
    module = Scoring()
    module.temperature = 2.0
    with pytest.raises(uq.InputError, match="network="):
        validated(compiled(module, fullgraph=True, backend="eager"), loader(), uq.callbacks.Calibration())
