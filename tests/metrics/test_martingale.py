import numpy as np
from scipy.stats import kstest

from uq_lightning.metrics.martingale import LARGE_RISE, MORE_MARKS, conformal_p_values, watch


def test_a_p_value_is_the_rank_among_all_earlier_values():
    values = np.random.default_rng(0).normal(size=137)
    ranks = [(values[:position] < values[position]).sum() for position in range(20, 137)]
    assert np.floor(conformal_p_values(values[:20], values[20:]) * np.arange(21, 138)).tolist() == ranks


def test_p_values_are_uniform_despite_ties_and_stay_as_the_stream_grows():
    marks = np.random.default_rng(0).random(3000) < 0.1
    found = conformal_p_values(marks[:50], marks[50:])
    assert kstest(found, "uniform").pvalue > 0.01
    assert (conformal_p_values(marks[:50], marks[50:700]) == found[:650]).all()


def test_false_alarms_keep_their_lifetime_rate_and_come_near_it():
    random = np.random.default_rng(0)
    alarms = [watch(*np.split(random.exponential(size=530), [30]), 0.2).alarm is not None for _ in range(400)]
    assert 0.07 < np.mean(alarms) <= 0.2


def test_a_late_change_is_found_and_dated_in_either_direction():
    values = np.random.default_rng(0).normal(size=3200)
    for sign in (-1, 1):
        found = watch(values[:1000], values[1000:] + sign * (np.arange(2200) >= 2000), 0.01)
        assert 2000 < found.alarm < 2060
        assert abs(found.since - 2000) < 15


def test_bets_on_a_large_rise_lose_on_a_slight_one():
    values = np.random.default_rng(0).normal(size=10_000)
    reference, stream = values[:5000], values[5000:] + 0.2
    assert watch(reference, stream, 0.01).alarm is not None
    assert watch(reference, stream, 0.01, LARGE_RISE).alarm is None


def test_streams_of_yes_and_no_keep_the_rate_since_each_breaks_its_ties_afresh():
    streams = 1.0 * (np.random.default_rng(0).random((150, 1400)) < 0.02)
    assert np.mean([watch(each[:500], each[500:], 0.02).alarm is not None for each in streams]) <= 0.04


def test_equal_values_raise_no_alarm_and_more_marks_do():
    assert all(watch(np.zeros(30), np.zeros(100), 0.9, seed=seed).alarm is None for seed in range(20))
    assert watch(np.zeros(300), 1.0 * (np.arange(200) % 4 == 0), 0.004, MORE_MARKS).alarm < 60
