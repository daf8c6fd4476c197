from dataclasses import replace

import numpy as np
import pytest

from uq_lightning.core.record import Record
from uq_lightning.posthoc import FlagByFalseAlarms, Novelty
from uq_lightning.posthoc.applying import fit_step
from uq_lightning.tasks import DensityEstimation


def test_too_likely_is_as_novel_as_too_unlikely():
    assert Novelty().fit([2.0, 4.0]).apply([1.0, 3.0, 5.0]).tolist() == [2, 0, 2]


def test_the_false_alarm_rate_holds_with_few_images():
    # On uniform scores the rate is 1 − threshold. The plain 95% quantile of 19 would give 0.095.
    random = np.random.default_rng(0)
    rates = [1 - FlagByFalseAlarms(0.05).fit(random.random(19)).threshold for _ in range(3000)]
    assert np.mean(rates) == pytest.approx(0.05, abs=0.003)


def test_the_false_alarm_rate_holds_by_patient():
    # With each patient's eight images taken as eight examples, the rate would be 2 / 26.
    random, groups, rule, rates = np.random.default_rng(0), np.arange(25).repeat(8), FlagByFalseAlarms(0.05), []
    for _ in range(1000):
        novelty = random.random(25)[groups]
        fit_step(rule, replace(Record.numbered(DensityEstimation(), novelty=novelty), groups=groups))
        rates.append(1 - rule.threshold)
    assert np.mean(rates) == pytest.approx(1 / 26, abs=0.004)


def test_few_patients_flag_what_lies_beyond_them_all():
    rule = FlagByFalseAlarms(0.05).fit(np.arange(100) % 5, np.arange(100) % 5)
    assert rule.apply([4.0, 4.1]).tolist() == [False, True]
    assert "false alarms for 17%" in rule.warning()
    assert "19 calibration patients" in rule.warning()
    assert FlagByFalseAlarms(0.05).fit(np.arange(19)).warning() is None


def test_a_record_without_patients_counts_each_image():
    rule, novelty = FlagByFalseAlarms(0.05), np.arange(39.0)
    fit_step(rule, Record.numbered(DensityEstimation(), novelty=novelty))
    assert rule.threshold == 37
