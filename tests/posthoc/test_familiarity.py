from dataclasses import replace

import numpy as np
import pytest
import torch

from uq_lightning.data.blank import exposure
from uq_lightning.metrics.spectrum import Spectrum
from uq_lightning.posthoc import FeatureDistance
from uq_lightning.predictions import Predictions


def mahalanobis(train, rows, scale):
    centred = (train - train.mean(0)) / scale
    covariance = 0.9 * centred.T @ centred / 30 + 0.1 * np.eye(train.shape[1])
    rows = (rows - train.mean(0)) / scale
    return np.sqrt(np.einsum("nd,nd->n", rows, np.linalg.solve(covariance, rows.T).T) / train.shape[1])


@pytest.mark.parametrize("size", [5, 50])
def test_the_distance_is_mahalanobis_also_with_a_patient_left_out(size):
    train, new = (torch.randn(count, size) @ torch.ones(size, size).triu() for count in (30, 4))
    groups, scale = np.arange(30) % 11, train.double().numpy().std(0)
    check = FeatureDistance()
    spectrum = Spectrum.of(train)
    left_out = check.refer_to_all_but_each(spectrum, spectrum.projected(train), groups)
    values = train.double().numpy()
    assert check.distance(new).numpy() == pytest.approx(mahalanobis(values, new.numpy(), scale), rel=1e-3)
    for group in (0, 10):
        own = groups == group
        assert left_out[own] == pytest.approx(mahalanobis(values[~own], values[own], scale), rel=1e-3)


def test_the_false_alarm_rate_is_by_patient():
    random, groups = np.random.default_rng(0), np.repeat(range(99), 4)

    def distances():
        return random.normal(size=99)[groups] + random.normal(size=396)

    rates = [
        FeatureDistance(0.05).fit(distances(), groups).apply(distances()).reshape(99, 4).any(1).mean()
        for _ in range(400)
    ]
    assert np.mean(rates) == pytest.approx(0.05, abs=0.005)


def test_too_few_patients_still_flag_what_is_far_and_say_so():
    check = FeatureDistance(0.02).fit(np.linspace(1, 2, 19))
    assert check.apply([2.0, 2.1]).tolist() == [False, True]
    assert "takes 49" in check.warning()
    assert "5.0%" in check.warning()


@pytest.mark.parametrize(
    ("flagged", "count", "warned"), [(1, 1, False), (4, 100, False), (25, 100, True), (9, 10, True)]
)
def test_far_more_flags_than_the_rate_allows_point_to_another_site(flagged, count, warned):
    record = Predictions.of_probabilities(np.full((count, 2), 0.5))
    record = replace(record, scores={"distance": 2.0 * (np.arange(count) < flagged)})
    warnings = FeatureDistance(threshold=1.0, patients=300).revise(record).warnings
    assert ["model=refit" in text for text in warnings] == [True] * warned


def test_left_out_patients_keep_the_rate_with_features_that_are_seldom_on():
    offsets, rates = torch.cat([torch.zeros(120), torch.linspace(2, 3.5, 30)]), []
    for _ in range(30):
        train, new = ((torch.randn(count, 150) - offsets).relu() for count in (99, 400))
        check, spectrum = FeatureDistance(0.05), Spectrum.of(train)
        check.fit(check.refer_to_all_but_each(spectrum, spectrum.projected(train), np.arange(99)))
        rates.append(check.apply(check.distance(new)).mean())
    assert 0.02 < np.mean(rates) < 0.065


def test_an_image_that_is_lit_as_no_training_image_was_is_far_whatever_its_features():
    greys = torch.linspace(-2, -1, 101).exp()[:, None, None, None].expand(-1, 3, 4, 4)
    check = FeatureDistance().refer_to(torch.randn(200, 5)).refer_to_exposure(exposure(greys).numpy())
    # The outer percentiles are −1.99 and −1.01, and the step is its least, 0.05.
    new = torch.tensor([-1.5, -2.09, -0.96]).exp()[:, None, None, None].repeat(1, 3, 4, 4)
    half_white = torch.tensor([1.0] * 4 + [0.0] * 12).view(1, 1, 4, 4).expand(1, 3, 4, 4)
    features = torch.randn(4, 5)
    ratio = check.distance(features, exposure(torch.cat([new, half_white]))) / check.distance(features)
    assert ratio.tolist() == pytest.approx([1, 3, 2, 1 + 0.25 / 0.05], rel=1e-3)
