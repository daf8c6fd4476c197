import numpy as np
import pytest

from uq_lightning.posthoc import ReferByErrorBound, ReferByRate


@pytest.mark.parametrize("rate", [0, 0.2, 0.55, 1])
def test_the_rate_is_met(rate):
    uncertainty = np.random.default_rng(0).permutation(100)
    assert np.array_equal(ReferByRate(rate).fit(uncertainty).apply(uncertainty), uncertainty >= round(100 - 100 * rate))


def test_ties_that_defeat_the_rate_are_reported():
    assert "Too few" in ReferByRate(0.3).fit(np.zeros(50)).warning()


def test_the_bound_holds_over_repeats_and_is_not_idle():
    # An image of uniform uncertainty u is wrong with probability u / 2, so the error below a threshold t is t / 4.
    random, thresholds = np.random.default_rng(0), []
    for _ in range(1000):
        uncertainty = random.random(1000)
        rule = ReferByErrorBound(error=0.1, confidence=0.9).fit(uncertainty, random.random(1000) < uncertainty / 2)
        thresholds.append(rule.threshold)
    assert np.mean(np.array(thresholds) / 4 > 0.1) <= 0.1
    assert np.median(thresholds) > 0.15


def test_nothing_is_referred_when_all_is_well():
    assert not ReferByErrorBound(0.05).fit(np.arange(500), np.zeros(500)).apply([1e9]).any()


def test_many_images_of_few_patients_cannot_support_a_bound():
    rule = ReferByErrorBound(0.05).fit(np.arange(500), np.zeros(500), groups=np.arange(500) // 25)
    assert rule.best_bound == pytest.approx(1 - 0.05 ** (1 / 20))
    assert rule.apply([0]).all()
    assert "cannot support" in rule.warning()
