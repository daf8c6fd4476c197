"""What must hold for any probabilities, including ties and exact zeros and ones."""

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics as sklearn
from sklearn.calibration import calibration_curve

from uq_lightning import metrics, posthoc
from uq_lightning.metrics.calibration import reliability
from uq_lightning.metrics.discrimination import average_precision
from uq_lightning.metrics.intervals import proportion_lower_bound, proportion_upper_bound

ROW = st.tuples(st.lists(st.sampled_from([0, 0, 1, 2, 97]), min_size=3, max_size=3).filter(any), st.integers(0, 2))


@st.composite
def predictions(draw):
    """Probabilities, labels, and another order of the rows."""
    weights, labels = map(np.array, zip(*draw(st.lists(ROW, min_size=1, max_size=30)), strict=True))
    return weights / weights.sum(1, keepdims=True), labels, np.array(draw(st.permutations(range(len(labels)))))


def log(probs):
    return torch.from_numpy(probs).log()


@given(predictions())
def test_metrics_ignore_the_order_of_rows(case):
    probs, labels, order = case
    figures = {
        lambda p, y: metrics.expected_calibration_error(p, y): 1,
        lambda p, y: metrics.expected_calibration_error(p, y, 4, "mass"): 1,
        metrics.brier_score: 2,
        lambda p, y: metrics.negative_log_likelihood(log(p), y): np.inf,
        lambda p, y: metrics.area_under_risk_coverage(-p.max(1), p.argmax(1) != y): 1,
    }
    for figure, most in figures.items():
        assert 0 <= figure(probs, labels) <= most + 1e-12
        assert figure(probs[order], labels[order]) == pytest.approx(figure(probs, labels))


@given(predictions())
def test_metrics_match_scikit_learn(case):
    probs, labels, _ = case
    by_class = [sklearn.brier_score_loss(labels == number, column) for number, column in enumerate(probs.T)]
    assert metrics.brier_score(probs, labels) == pytest.approx(sum(by_class))
    assume(0 < (labels == 0).sum() < len(labels))
    ours, theirs = reliability(probs[:, 0], labels == 0, 8), calibration_curve(labels == 0, probs[:, 0], n_bins=8)
    np.testing.assert_allclose((ours.accuracy, ours.confidence), theirs)
    expected = sklearn.average_precision_score(labels == 0, probs[:, 0])
    assert average_precision(probs[:, 0], labels == 0) == pytest.approx(expected)


@given(st.integers(0, 50), st.integers(0, 50))
def test_bounds_on_a_proportion_match_scipy(hits, misses):
    assume(hits + misses)
    ours = [bound(hits, hits + misses, 0.025) for bound in (proportion_lower_bound, proportion_upper_bound)]
    assert ours == pytest.approx(list(stats.binomtest(hits, hits + misses).proportion_ci()), abs=1e-9)


@given(predictions(), st.sampled_from([torch.float16, torch.bfloat16]))
def test_half_precision_input_counts_as_its_exact_value(case, dtype):
    probs, labels = torch.from_numpy(case[0]).to(dtype), case[1]
    for figure in (metrics.expected_calibration_error, metrics.brier_score):
        assert figure(probs, labels) == figure(probs.double(), labels)
    for step in (posthoc.Binning(), posthoc.ConformalSets(0.5, "aps")):
        assert torch.equal(step.fit(probs.log(), labels).apply(probs.log()), step.apply(probs.log().double()))
    assert posthoc.TemperatureScaling(2).apply(probs.log()).exp().sum(1).numpy() == pytest.approx(1, abs=1e-6)


@given(predictions())
def test_calibration_keeps_the_class_and_ignores_the_order_of_rows(case):
    probs, labels, order = case
    fits = [
        lambda rows, y: posthoc.Binning(4).fit(rows, y),
        lambda rows, y: posthoc.ShiftCalibration(many=True).fit([rows, rows / 3], y),
        lambda rows, y: posthoc.TemperatureScaling().fit(rows.clamp(min=-30), y),
    ]
    for fit in fits:
        found, again = (fit(log(probs[rows]), labels[rows]).calibrated(log(probs)).exp() for rows in (..., order))
        assert found.sum(1).numpy() == pytest.approx(1)
        assert found.argmax(1).tolist() == probs.argmax(1).tolist()
        torch.testing.assert_close(found, again, atol=1e-6, rtol=0)


@given(predictions(), st.sampled_from(["threshold", "aps", "raps"]), st.booleans())
def test_sets_cover_what_they_were_fitted_on_and_grow_with_the_level(case, score, per_class):
    probs, labels, order = case

    def sets(level, rows):
        return posthoc.ConformalSets(level, score, per_class).fit(log(probs[rows]), labels[rows]).apply(log(probs))

    assert sets(0.7, ...)[range(len(labels)), labels].double().mean() >= 0.7
    assert torch.equal(sets(0.7, ...), sets(0.7, order))
    assert (sets(0.7, ...) <= sets(0.9, ...)).all()


@given(predictions(), st.sampled_from([0, 0.3, 1]))
def test_referral_takes_the_least_certain_and_never_parts_a_tie(case, rate):
    probs, _, order = case
    doubt = 1 - probs.max(1)
    refer = posthoc.ReferByRate(rate).fit(doubt[order]).apply(doubt)
    assert doubt[refer].min(initial=np.inf) > doubt[~refer].max(initial=-np.inf)
    possible = [0, *((doubt >= value).mean() for value in doubt)]
    assert abs(refer.mean() - rate) == pytest.approx(min(abs(share - rate) for share in possible))
