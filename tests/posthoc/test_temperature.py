import numpy as np
import pytest
import torch
from scipy.optimize import minimize_scalar

from uq_lightning.posthoc import TemperatureScaling


def test_closed_form():
    # Right 3 times in 4 at a logit gap of 6: the optimum has sigmoid(6 / T) = 3 / 4.
    logits = torch.tensor([[6.0, 0, -torch.inf]] * 4)
    step = TemperatureScaling().fit(logits.log_softmax(1), torch.tensor([0, 0, 0, 1]))
    assert step.temperature == pytest.approx(6 / np.log(3))
    assert step.apply(logits)[0].exp().tolist() == pytest.approx([0.75, 0.25, 0])


@pytest.mark.parametrize("scale", [0.05, 3.12, 40])
def test_reaches_the_likelihoods_optimum(scale):
    logits = 2 * torch.randn(2000, 5).double()
    labels = torch.distributions.Categorical(logits=logits).sample()
    best = minimize_scalar(lambda t: torch.nn.functional.cross_entropy(logits / np.exp(t), labels).item()).x
    fitted = TemperatureScaling().fit((scale * logits).log_softmax(1), labels).temperature
    assert fitted == pytest.approx(scale * np.exp(best), rel=1e-5)


def test_without_a_mistake_the_temperature_stays_and_says_so():
    step = TemperatureScaling().fit(torch.eye(3).log_softmax(1), torch.arange(3))
    assert step.temperature == 1
    assert "no mistake" in step.explain()


def test_worse_than_chance_warns():
    assert "chance" in TemperatureScaling().fit(torch.eye(2).log_softmax(1), [1, 0]).warning()
