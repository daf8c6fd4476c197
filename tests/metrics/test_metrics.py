from itertools import permutations

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn import metrics as sklearn

from uq_lightning import InputError, metrics
from uq_lightning.metrics.calibration import calibrated_errors
from uq_lightning.metrics.referral import retained, retained_error

TIED = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 1)), min_size=1, max_size=6).map(lambda r: np.array(r).T)


def test_confidence_of_one_is_in_the_last_bin():
    assert metrics.expected_calibration_error([[0.95, 0.05], [1, 0]], [0, 1]) == pytest.approx(0.475)


def test_ece_by_hand():
    probs, labels = [[p, 1 - p] for p in (0.6, 0.7, 0.8, 0.9)], [0, 0, 1, 0]
    assert metrics.expected_calibration_error(probs, labels, bins=1) == pytest.approx(0)
    assert metrics.expected_calibration_error(probs, labels, bins=2, binning="mass") == pytest.approx(0.35)
    assert metrics.expected_calibration_error(probs, labels, bins=100) == pytest.approx((0.4 + 0.3 + 0.8 + 0.1) / 4)


def test_the_floor_is_the_mean_deviation_of_a_binomial():
    floor = calibrated_errors(np.full(400, 0.8), 15, "width", repeats=3000).mean()
    assert floor == pytest.approx(np.sqrt(2 / np.pi * 0.8 * 0.2 / 400), rel=0.05)


def test_scores_match_scikit_learn():
    probs, labels = torch.randn(50, 4).double().softmax(1), torch.randint(4, (50,))
    before = probs.clone()
    assert metrics.negative_log_likelihood(probs.log(), labels) == pytest.approx(sklearn.log_loss(labels, probs))
    by_class = [sklearn.brier_score_loss(labels == number, column) for number, column in enumerate(probs.T)]
    assert metrics.brier_score(probs, labels) == pytest.approx(sum(by_class))
    assert metrics.brier_score(probs.bfloat16(), labels) == pytest.approx(metrics.brier_score(probs, labels), abs=0.01)
    assert torch.equal(probs, before)


@pytest.mark.parametrize(
    ("probs", "labels"), [([[2.0, -1.0]], [0]), ([[0.5, np.nan]], [0]), ([[0.5, 0.5]], [2]), ([[0.5, 0.5]], [0, 1])]
)
def test_bad_input_is_refused(probs, labels):
    with pytest.raises(InputError):
        metrics.expected_calibration_error(probs, labels)


@given(TIED, st.sampled_from([0, 0.3]))
def test_auc_matches_scikit_learn(columns, referred):
    scores, positive = columns
    weights = retained(np.arange(len(scores)) % 3, referred)
    assume(len(set(positive[weights > 0])) == 2)
    expected = sklearn.roc_auc_score(positive, scores, sample_weight=weights)
    assert metrics.area_under_roc(scores, positive, weights) == pytest.approx(expected)


@given(TIED)
def test_kappa_matches_scikit_learn(columns):
    assume(len(np.unique(columns)) > 1)
    expected = sklearn.cohen_kappa_score(*columns, labels=range(4), weights="quadratic")
    assert metrics.quadratic_kappa(*columns) == pytest.approx(expected)


@given(TIED)
def test_ties_count_as_the_mean_over_their_orders(columns):
    uncertainty, errors = columns
    count = len(errors)
    orders = [list(order) for order in permutations(range(count)) if (np.diff(uncertainty[list(order)]) >= 0).all()]
    risks = np.mean([errors[order].cumsum() / np.arange(1, count + 1) for order in orders], axis=0)
    assert metrics.area_under_risk_coverage(uncertainty, errors) == pytest.approx(risks.mean())
    assert [retained_error(uncertainty, errors, 1 - k / count) for k in range(1, count + 1)] == pytest.approx(risks)
