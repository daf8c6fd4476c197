"""Noticing another site, on features that are made to have disease, patients and cameras."""

import numpy as np
import pytest
import torch
from scipy.optimize import minimize

from uq_lightning.patients.sites import KnownSites, nearest_mixture
from uq_lightning.posthoc.sites import SiteMap

SIZE = 200
DISEASE, SECOND, THIRD = np.random.default_rng(0).normal(size=(3, SIZE))


def patients(count, seed, camera=0.0, ill=None):
    """Two images of each. Disease moves the features three times as far as a camera does."""
    random = np.random.default_rng(seed)
    labels = (random.integers(2, size=count) if ill is None else np.full(count, ill)).repeat(2)
    features = random.normal(size=(count, SIZE)).repeat(2, 0) + random.normal(size=(2 * count, SIZE))
    return torch.tensor(features + 4 * labels[:, None] * DISEASE + 1.3 * camera).float(), labels


def learnt(*parts):
    features, labels = (np.concatenate(each) for each in zip(*parts, strict=True))
    return SiteMap.of(torch.from_numpy(features), np.arange(len(labels)) // 2, labels)


def noticed(found, count, repeats=100, **kind):
    sites, groups = KnownSites(**found.sites), np.arange(2 * count) // 2
    samples = (found.coordinates(patients(count, 100 + seed, **kind)[0]).numpy() for seed in range(repeats))
    return np.mean([test.distance > test.limit for test in (sites.test(x, groups, are_named=True) for x in samples)])


@pytest.fixture(scope="module")
def home():
    return learnt(patients(300, 0))


def test_another_camera_is_noticed_in_five_patients(home):
    assert noticed(home, 5, camera=SECOND) == 1


@pytest.mark.parametrize("ill", [None, 0, 1])
def test_more_or_less_disease_is_no_other_site(home, ill):
    assert noticed(home, 2, ill=ill) <= 0.01
    assert noticed(home, 5, ill=ill) == noticed(home, 1000, 2, ill=ill) == 0


def test_a_small_unnamed_site_in_training_is_known_and_a_third_is_not():
    both = learnt(patients(400, 0), patients(30, 1, SECOND))
    assert noticed(both, 5, camera=SECOND) <= 0.01
    assert noticed(both, 300, 2, camera=SECOND) == noticed(both, 300, 2) == 0
    assert noticed(both, 5, camera=THIRD) == 1


def test_one_patients_images_cannot_tell_whether_or_not_they_are_named(home):
    sites, coordinates = KnownSites(**home.sites), home.coordinates(patients(1, 5, SECOND)[0]).numpy()
    assert sites.test(coordinates, np.zeros(2), are_named=True) is None
    assert sites.test(coordinates, np.arange(2), are_named=False) is None


def test_only_high_numbers_or_one_finding_are_no_other_site():
    random = np.random.default_rng(0)
    numbers, findings = random.random(1500), random.integers(2, size=(1500, 2))
    for labels, moves, chosen in (
        (numbers, np.outer(numbers, DISEASE) + np.outer(numbers**2, SECOND), numbers > 0.8),
        (findings, findings @ [DISEASE, SECOND], (findings == [1, 0]).all(1)),
    ):
        features, new = torch.tensor(random.normal(size=(1500, SIZE)) + 5 * moves), np.arange(1500) >= 500
        found = SiteMap.of(features[~new], np.arange(500), labels[~new])
        coordinates = found.coordinates(features[new & chosen]).numpy()
        test = KnownSites(**found.sites).test(coordinates, np.arange(len(coordinates)), are_named=True)
        assert test.distance < test.limit / 2


def test_the_nearest_mixture_is_scipys():
    random = np.random.default_rng(0)
    centres, point = random.normal(size=(7, 10)), random.normal(size=10)
    constraints = {"bounds": [(0, 1)] * 7, "constraints": {"type": "eq", "fun": lambda weights: weights.sum() - 1}}
    weights = minimize(lambda each: np.square(each @ centres - point).sum(), np.ones(7) / 7, tol=1e-12, **constraints).x
    assert nearest_mixture(centres, point) @ centres == pytest.approx(weights @ centres, abs=1e-4)
