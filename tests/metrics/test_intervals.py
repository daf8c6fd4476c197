import numpy as np
import pytest
from scipy.stats import binomtest

from uq_lightning.metrics.intervals import (
    bootstrap_interval,
    proportion_interval,
    proportion_lower_bound,
    proportion_upper_bound,
)


@pytest.mark.parametrize("successes", [0, 1, 7, 20])
def test_clopper_pearson_matches_scipy(successes):
    bounds = proportion_lower_bound(successes, 20, 0.025), proportion_upper_bound(successes, 20, 0.025)
    assert bounds == pytest.approx(tuple(binomtest(successes, 20).proportion_ci()))


def test_a_proportion_of_independent_images_has_the_exact_interval():
    assert proportion_interval(np.arange(20) > 0, np.arange(20)) == pytest.approx(
        tuple(binomtest(19, 20).proportion_ci())
    )


@pytest.mark.parametrize("rate", [0.04, 0.4])
def test_a_proportions_interval_covers_when_patients_differ(rate):
    random, groups = np.random.default_rng(0), np.arange(50).repeat(4)
    samples = (random.random(200) < random.beta(rate, 1 - rate, 50)[groups] for _ in range(2000))
    low, high = np.array([proportion_interval(hits, groups) for hits in samples]).T
    assert 0.94 < np.mean((low <= rate) & (rate <= high)) < 0.995


def test_one_mistake_does_not_look_safer_than_none():
    none, one = (proportion_interval(np.arange(200) < count, np.arange(200) // 4)[1] for count in (0, 1))
    assert none == pytest.approx(binomtest(0, 50).proportion_ci().high, rel=0.05)
    assert one > 0.95 * none


def test_copies_of_a_patient_do_not_narrow_the_interval():
    values = np.random.default_rng(0).normal(size=200)
    low, high = bootstrap_interval(np.mean, [values.repeat(4)], np.arange(200).repeat(4), 2000)
    assert high - low == pytest.approx(2 * 1.96 * values.std() / np.sqrt(200), rel=0.08)


def test_no_interval_where_nothing_varies():
    assert bootstrap_interval(np.mean, [np.ones(9)], np.arange(9), 100) is None
