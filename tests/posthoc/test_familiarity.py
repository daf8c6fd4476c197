import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA

from uq_lightning.core.errors import InputError
from uq_lightning.core.settings import describe, rebuild
from uq_lightning.data.blank import exposure
from uq_lightning.flows import FeatureFlow
from uq_lightning.metrics import area_under_roc
from uq_lightning.models.model import Model
from uq_lightning.posthoc import FeatureDistance
from uq_lightning.posthoc.pca import ProbabilisticPCA, patient_folds
from uq_lightning.tasks import Multiclass


def clinic(patients, size=200, images=4):
    """Features like a backbone's: a patient's are alike, and some patients lie further out than others."""
    groups = np.repeat(range(patients), images)
    rows = torch.randn(patients, size)[groups] + 0.5 * torch.randn(len(groups), size)
    mixing = (
        torch.randn(size, size, generator=torch.Generator().manual_seed(0)) / torch.arange(1, size + 1)[:, None] ** 0.6
    )
    return (0.15 * torch.randn(patients, 1)).exp()[groups] * rows @ mixing, groups


def photographs(count, colour=(0.6, 0.35, 0.2), variety=0.08):
    """Brighter in the middle."""
    across = torch.linspace(-1, 1, 12).square()
    light = (1 - 0.35 * (across + across[:, None])) * (0.15 * torch.randn(count, 1, 1, 1)).exp()
    tint = torch.tensor(colour)[:, None, None] * (variety * torch.randn(count, len(colour), 1, 1)).exp()
    return (light * tint + 0.02 * torch.randn(count, len(colour), 12, 12)).clamp(0, 1)


def flagged_by_pixels(train, held_out):
    """The share of some images that a check flags, whose features say nothing of them."""
    check = FeatureDistance().fit_reference(torch.randn(len(train), 30)).fit_exposure(exposure(train).numpy())

    def distance(images):
        return check.distance(torch.randn(len(images), 30), exposure(images))

    check.fit(distance(held_out))
    return lambda images: check.apply(distance(images)).mean()


def told_apart(check, train, new):
    return area_under_roc(check.distance(torch.cat([train, new])), np.arange(len(train) + len(new)) >= len(train))


def test_the_distance_is_that_of_probabilistic_pca():
    features, _ = clinic(300, size=12, images=1)
    train, new = features[:290], features[290:]
    rows, others = (((each - train.mean(0)) / train.std(0, correction=0)).double().numpy() for each in (train, new))
    found = ProbabilisticPCA.of(train, np.arange(290), 5, shrinkage=0.1).distances(new, [2, 5])
    check = FeatureDistance().fit_reference(train)
    for count, distances in ((2, found[:, 0]), (5, found[:, 1]), (len(check.reference[2]), check.distance(new))):
        covariance = 0.9 * PCA(count).fit(rows).get_covariance() * 289 / 290 + 0.1 * np.eye(12)
        expected = np.sqrt((others * np.linalg.solve(covariance, others.T).T).mean(1))
        assert distances.numpy() == pytest.approx(expected, rel=1e-3)


def test_a_left_out_distance_owes_nothing_to_its_patient():
    (features, groups), measures = clinic(9), exposure(photographs(36)).numpy()
    measures[0, 0] -= 2
    left_out = FeatureDistance().fit_reference_leaving_out(features, groups, measures)
    for out in patient_folds(groups):
        others = FeatureDistance().fit_reference(features[~out], groups[~out]).fit_exposure(measures[~out])
        others.edge = FeatureDistance().fit_reference(features, groups).edge
        assert len(set(groups[out]) & set(groups[~out])) == 0
        assert left_out[out] == pytest.approx(others.distance(features[out], torch.tensor(measures[out])), rel=1e-4)


@pytest.mark.parametrize("patients", [60, 100, 300])
def test_the_distance_does_not_tell_who_was_in_the_training_set(patients):
    (train, groups), (new, _) = clinic(patients), clinic(300)
    check = FeatureDistance().fit_reference(train, groups)
    assert 0 < len(check.reference[2]) <= patients / 10
    assert told_apart(check, train, new) < 0.68
    assert told_apart(check, new, new + new.std(0) * torch.randn_like(new)) > 0.95


def test_nor_does_a_flow():
    (train, groups), (new, _) = clinic(60, size=6, images=1), clinic(200, size=6, images=1)
    flow, plain = (
        told_apart(each.fit_reference(train, groups), train, new)
        for each in (FeatureFlow(steps=150), FeatureDistance())
    )
    assert flow < plain + 0.03 < 0.68


def test_nothing_that_is_stored_is_one_images_own():
    (features, groups), measures = clinic(101, images=1), exposure(photographs(101)).numpy()
    features[0] += 3 * features.std(0) * torch.randn(200)
    check = FeatureDistance().fit_reference(features, groups).fit_exposure(measures)
    centre, scale, directions, _ = check.reference
    rows = torch.nn.functional.normalize((features - centre) / scale)
    assert (rows[0] @ directions.T).norm() < 0.5
    assert all(each.untyped_storage().nbytes() == each.nbytes for each in check.reference)
    assert not np.isin(np.float32(check.limits), measures[measures != 0]).any()


@pytest.mark.parametrize("make", [FeatureDistance, lambda: FeatureFlow(steps=2)])
@pytest.mark.parametrize(
    "features",
    [torch.eye(1, 5), torch.eye(2, 5), torch.ones(30, 5), torch.arange(30.0)[:, None], torch.eye(12, 20_000)],
)
def test_tiny_and_degenerate_training_sets(make, features):
    measures = exposure(features)
    check = rebuild(describe(make().fit_reference(features).fit_exposure(measures.numpy())))
    check.fit(check.distance(features, measures))
    assert check.apply(check.distance(torch.cat([features[:1], features[:1] + 100]))).tolist() == [False, True]


def test_features_that_are_not_finite_are_refused():
    with pytest.raises(InputError, match="finite"):
        FeatureDistance().fit_reference(torch.full((3, 2), torch.inf))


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
    record = Multiclass().record_of(np.full((count, 2), 0.5))
    model = Model.around(torch.nn.Identity(), Multiclass())
    model.posthoc = (FeatureDistance(threshold=1.0, patients=300),)
    record = model.apply_steps(record.updated(distance=2.0 * (np.arange(count) < flagged)))
    warnings = record.warnings
    assert set(record.another_site) == {warned}
    assert ["uq-adapt" in text for text in warnings] == [True] * warned


def test_left_out_patients_keep_the_rate_with_features_that_are_seldom_on():
    offsets, rates = torch.cat([torch.zeros(120), torch.linspace(2, 3.5, 30)]), []
    for _ in range(30):
        train, new = ((torch.randn(count, 150) - offsets).relu() for count in (99, 400))
        check = FeatureDistance(0.05)
        check.fit(check.fit_reference_leaving_out(train, np.arange(99)))
        rates.append(check.apply(check.distance(new)).mean())
    assert 0.02 < np.mean(rates) < 0.065


def test_left_out_patients_keep_the_rate_with_light_and_colour():
    (features, groups), measures, rates = clinic(1000, size=40, images=2), exposure(photographs(2000)), []
    for seed in range(40):
        own = np.random.default_rng(seed).permutation(1000)[groups] < 99
        check = FeatureDistance()
        check.fit(check.fit_reference_leaving_out(features[own], groups[own], measures[own].numpy()), groups[own])
        rates.append(check.apply(check.distance(features[~own], measures[~own])).reshape(-1, 2).any(1).mean())
    assert np.mean(rates) == pytest.approx(0.02, abs=0.007)


SPOILT = {
    "dark": lambda images: 0.2 * images,
    "washed out": lambda images: (5 * images).clamp(max=1),
    "hazy": lambda images: 0.2 * images + 0.7,
    "inverted": lambda images: 1 - images,
}
MISCOLOURED = {
    "red and blue swapped": lambda images: images.flip(1),
    "red and green swapped": lambda images: images[:, [1, 0, 2]],
    "green and blue swapped": lambda images: images[:, [0, 2, 1]],
    "grey": lambda images: images.mean(1, keepdim=True).expand_as(images),
    "blue cast": lambda images: images * torch.tensor([1, 1, 2.2])[:, None, None],
    "red cast": lambda images: images * torch.tensor([1, 0.45, 0.45])[:, None, None],
}


@pytest.mark.parametrize(("colour", "changes"), [((0.6, 0.35, 0.2), SPOILT | MISCOLOURED), ((0.66,), SPOILT)])
def test_light_and_colour_that_no_training_image_had_are_flagged_whatever_the_features(colour, changes):
    train, held_out, new = (photographs(count, colour) for count in (200, 500, 300))
    flagged = flagged_by_pixels(train, held_out)
    assert flagged(new) < 0.05
    assert [name for name, change in changes.items() if flagged(change(new)) < 0.9] == []


def test_where_every_colour_is_familiar_swapped_ones_are_and_the_features_still_count():
    train, held_out, new = (photographs(count, (0.4, 0.4, 0.4), variety=0.6) for count in (200, 500, 300))
    assert flagged_by_pixels(train, held_out)(new.flip(1)) < 0.05
    check, features = FeatureDistance().fit_reference(torch.randn(200, 30)), torch.randn(500, 30)
    alone = check.fit(check.distance(features)).threshold
    check.fit_exposure(exposure(train).numpy()).fit(check.distance(features, exposure(held_out)))
    assert check.threshold < 1.15 * alone


def test_a_check_of_release_0_1_keeps_its_distances():
    reference = (torch.zeros(2), torch.ones(2), torch.tensor([[1.0, 0.0]]), torch.tensor([4.0]))
    check = FeatureDistance(reference=reference, exposures=((-1.99, 0), (-1.95, 0), (-1.05, 0), (-1.01, 0)))
    new = torch.tensor([-1.5, -2.09, -0.96]).exp()[:, None, None, None].repeat(1, 3, 4, 4)
    half_white = torch.tensor([1.0] * 4 + [0.0] * 12).view(1, 1, 4, 4).expand(1, 3, 4, 4)
    distances = check.distance(torch.tensor([[2.0, 1.0]] * 4), exposure(torch.cat([new, half_white])))
    # Each step beyond an outer percentile is its least, 0.05.
    assert distances / np.sqrt((4 / 4 + 1 / 0.1) / 2) == pytest.approx([1, 3, 2, 1 + 0.25 / 0.05], rel=1e-3)
