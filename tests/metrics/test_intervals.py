import numpy as np
import pytest
from scipy.stats import binomtest, norm, ttest_rel

from uq_lightning.metrics import area_under_risk_coverage, area_under_roc
from uq_lightning.metrics.discrimination import average_precision
from uq_lightning.metrics.influence import mean_over_findings, of_auc, of_mean, of_proportion
from uq_lightning.metrics.intervals import (
    bootstrap_interval,
    difference_interval,
    half_sample_interval,
    interval_of,
    proportion_interval,
    proportion_lower_bound,
    proportion_upper_bound,
    ranking_interval,
)
from uq_lightning.metrics.patients import patient_weights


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


def test_lots_of_many_patients_give_a_mean_its_normal_interval():
    random, groups, halves = np.random.default_rng(0), np.arange(2000).repeat(3), []
    for _ in range(20):
        values = random.normal(size=2000)[groups]
        low, high = half_sample_interval(np.mean, [values], groups, 1000)
        assert (low, high) == interval_of(np.mean, [values], groups, 1000)
        assert (low + high) / 2 == pytest.approx(values.mean(), abs=0.004)
        halves.append((high - low) / 2)
    assert np.mean(halves) == pytest.approx(1.96 / np.sqrt(2000), rel=0.05)


def test_lots_cover_a_risk_coverage_area():
    # With a chance u of a mistake at uniform uncertainty u, the risk at coverage c is c / 2.
    random, groups, covered = np.random.default_rng(0), np.arange(1000).repeat(2), []
    for _ in range(200):
        doubt, luck = (norm.cdf(alike(random, groups, 0.6)) for _ in range(2))
        low, high = half_sample_interval(area_under_risk_coverage, [doubt, luck < doubt], groups, 1000)
        covered.append(low < 1 / 4 < high)
    assert 0.92 < np.mean(covered) < 0.99


@pytest.mark.parametrize(
    ("statistic", "values"),
    [(np.mean, np.arange(3000) < 4), (np.median, np.arange(3000) < 1480), (np.sum, np.arange(3000))],
    ids=["rare", "step", "total"],
)
def test_the_bootstrap_stands_in_where_the_effects_of_lots_do_not_add_up(statistic, values):
    given = statistic, [values.astype(float)], np.arange(3000), 300
    assert half_sample_interval(*given) is None
    assert interval_of(*given) == bootstrap_interval(*given) is not None


def test_no_interval_where_nothing_varies():
    assert bootstrap_interval(np.mean, [np.ones(9)], np.arange(9), 100) is None


def alike(random, groups, correlation):
    own, shared = random.normal(size=len(groups)), random.normal(size=groups.max() + 1)
    return np.sqrt(correlation) * shared[groups] + np.sqrt(1 - correlation) * own


def test_a_weighted_proportion_is_worth_its_patients():
    # Each patient's images agree, so by patient this is 20 hits in 100 trials, however many images each has.
    groups = np.arange(100).repeat(np.where(np.arange(100) < 20, 8, 2))
    interval = proportion_interval(groups < 20, groups, patient_weights(groups))
    assert interval == pytest.approx(tuple(binomtest(20, 100).proportion_ci()), abs=0.005)


@pytest.mark.parametrize(("diseased", "auc"), [(24, 0.65), (24, 0.9), (5, 0.9)])
@pytest.mark.parametrize("hidden", [False, True], ids=["normal", "plain or invisible"])
def test_an_aucs_interval_covers_at_sixty_patients(diseased, auc, hidden):
    random, groups, covered = np.random.default_rng(0), np.arange(60).repeat(4), []
    for _ in range(800):
        signal = 20 * (random.random(60) > 2 * (1 - auc))[groups] if hidden else np.sqrt(2) * norm.ppf(auc)
        positive = groups < diseased
        low, high = ranking_interval(of_auc(alike(random, groups, 0.6) + signal * positive, positive), groups)
        covered.append(low <= auc <= high)
    assert np.mean(covered) >= 0.94


@pytest.mark.parametrize(("diseased", "auc"), [(24, 0.85), (24, 0.99), (5, 0.99)])
def test_an_average_precisions_interval_covers_at_sixty_patients(diseased, auc):
    random, groups, signal = np.random.default_rng(0), np.arange(60).repeat(4), np.sqrt(2) * norm.ppf(auc)
    positive, share = groups < diseased, diseased / 60
    # The precision at each quantile of the diseased images' scores.
    recall = (np.arange(10_000) + 0.5) / 10_000
    truth = np.mean(share * recall / (share * recall + (1 - share) * norm.sf(signal + norm.isf(recall))))
    samples = ((alike(random, groups, 0.6) + signal * positive, positive) for _ in range(400))
    low, high = np.transpose([interval_of(average_precision, columns, groups, 1000) for columns in samples])
    assert np.mean((low <= truth) & (truth <= high)) >= 0.94


@pytest.mark.parametrize(("statistic", "within"), [(area_under_roc, 0.004), (average_precision, 0.008)])
def test_with_many_patients_a_rankings_interval_is_as_wide_as_the_bootstraps(statistic, within):
    random, groups = np.random.default_rng(0), np.arange(600).repeat(3)
    positive = alike(random, groups, 0.7) > 0.5
    columns = (alike(random, groups, 0.6) + positive).round(1), positive
    closed = interval_of(statistic, columns, groups, 1000)
    assert closed == pytest.approx(bootstrap_interval(statistic, columns, groups, 1000), abs=within)


@pytest.mark.parametrize("diseased", [1, 5, 30])
def test_an_auc_of_one_is_as_unsure_as_its_patients_are_few(diseased):
    # At an AUC of θ, a model may see a share 2θ − 1 of patients and take the rest for healthy. At the very worst it
    # sees a share θ, and ranks the rest below all the healthy.
    groups = np.arange(60).repeat(4)
    low, high = ranking_interval(of_auc(-groups, groups < diseased), groups)
    assert high == 1
    assert max(2 * low - 1, 0) ** diseased < 0.025
    assert low > 0.025 ** (1 / diseased) - 0.03


def test_images_without_weight_do_not_count_in_an_aucs_interval():
    random, groups = np.random.default_rng(0), np.arange(80).repeat(2)
    scores, positive, kept = random.normal(size=160) + (groups < 30), groups < 30, random.random(160) < 0.5
    alone = ranking_interval(of_auc(scores[kept], positive[kept]), groups[kept])
    assert ranking_interval(of_auc(scores, positive, kept), groups) == pytest.approx(alone)


@pytest.mark.parametrize("gain", [0.05, 0.2])
def test_a_paired_difference_covers_when_few_patients_differ(gain):
    random, groups, covered = np.random.default_rng(0), np.arange(30).repeat(4), []
    for _ in range(600):
        luck = random.random(30)[groups]
        low, high = difference_interval(of_proportion(luck < 0.7 + gain) - of_proportion(luck < 0.7), groups)
        covered.append(low <= gain <= high)
    assert np.mean(covered) >= 0.94


def test_a_paired_difference_of_mean_aucs_covers():
    random, groups, intervals = np.random.default_rng(0), np.arange(60).repeat(2), []
    for _ in range(300):
        labels = [random.permutation(60)[groups] < diseased for diseased in (6, 12, 30)]
        common, means = alike(random, groups, 0.6), []
        for auc in (0.8, 0.9):
            scores = [(common + alike(random, groups, 0.6)) / 2 + norm.ppf(auc) * each for each in labels]
            means.append(mean_over_findings([*map(of_auc, scores, labels)]))
        intervals.append(difference_interval(means[1] - means[0], groups))
    low, high = np.transpose(intervals)
    assert np.mean((low <= 0.1) & (high >= 0.1)) >= 0.94
    assert np.mean(high - low) < 0.22


def test_a_paired_difference_of_means_is_students():
    first, second = np.random.default_rng(0).uniform(size=(2, 50))
    difference = of_mean(second.repeat(3)) - of_mean(first.repeat(3))
    expected = tuple(ttest_rel(second, first).confidence_interval())
    assert difference_interval(difference, np.arange(50).repeat(3)) == pytest.approx(expected, abs=1e-3)
    assert difference_interval(difference, np.zeros(150)) is None
