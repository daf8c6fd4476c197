"""Figures where patients have several images."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import norm

from uq_lightning.data import Classes
from uq_lightning.evaluations import Calibration, Referral, Sets
from uq_lightning.evaluations.recording import context_of_record
from uq_lightning.metrics import area_under_roc
from uq_lightning.tasks import Multiclass


def context(confidence, correct, groups, **more):
    """Class 0 is always predicted."""
    record = Multiclass().record_of(np.c_[confidence, 1 - confidence], np.where(correct, 0, 1))
    return context_of_record(replace(record.updated(**more), groups=groups, task=Multiclass(Classes(("a", "b")))))


# One patient has four images, three of them wrong. Two others have one each.
GROUPS, CORRECT = np.array([0, 0, 0, 0, 1, 2]), np.array([0, 0, 0, 1, 1, 1], bool)
SETS, REFER = np.c_[np.ones(6, bool), np.arange(6) == 0], np.arange(6) < 2


def figures(groups):
    given = replace(context(np.full(6, 0.8), CORRECT, groups, sets=SETS, refer=REFER), resamples=20)
    return Sets()(given).flat("") | Referral()(given).flat("")


def test_sets_and_the_rule_are_reported_by_image_and_by_patient():
    expected = {
        "set_coverage": 4 / 6,
        "set_coverage_by_patient": (1 / 2 + 1 + 1) / 3,
        "set_size_by_patient": (5 / 4 + 1 + 1) / 3,
        "error_kept": 1 / 4,
        "error_kept_by_patient": (1 / 4) / (2 / 4 + 1 + 1),
        "referred_by_patient": (1 / 2) / 3,
    }
    found = figures(GROUPS)
    assert {key: found[key] for key in expected} == pytest.approx(expected)
    assert found["error_kept_by_patient_low"] < 0.1 < found["error_kept_by_patient_high"]


def test_a_patient_counts_once_for_each_of_their_labels():
    found = figures(np.array([0, 1, 1, 0, 2, 2]))
    assert (found["class_b/set_coverage"], found["class_b/set_coverage_by_patient"]) == pytest.approx((1 / 3, 1 / 2))
    assert "set_coverage_by_patient" not in found


def test_equal_counts_give_each_figure_once():
    assert not [key for key in figures(np.arange(6)) if "by_patient" in key]


def test_a_perfect_auc_has_an_interval():
    given = context(np.full(6, 0.8), CORRECT, GROUPS)
    assert given.estimate(area_under_roc, CORRECT, CORRECT).interval[0] < 0.5
    assert replace(given, resamples=0).estimate(area_under_roc, CORRECT, CORRECT).interval is None


def test_a_calibrated_model_passes_the_limit_of_chance_once_in_twenty(monkeypatch):
    # With images as independent, the correlated patients pass it in a fifth of the runs.
    monkeypatch.setattr("uq_lightning.tasks.multiclass.evaluations.REPEATS", 300)
    random, groups, passed, correlation = np.random.default_rng(0), np.arange(60).repeat(4), [], 0.8
    for _ in range(200):
        confidence = random.uniform(0.55, 0.95, 60)[groups] + random.uniform(-0.04, 0.04, 240)
        luck = np.sqrt(correlation) * random.normal(size=60)[groups] + np.sqrt(1 - correlation) * random.normal(
            size=240
        )
        found = Calibration()(replace(context(confidence, norm.cdf(luck) < confidence, groups), resamples=0)).flat("")
        passed.append(found["ece"] > found["ece_limit"])
    assert 0.015 <= np.mean(passed) <= 0.09


def test_a_patients_shared_mistakes_do_not_excuse_overconfidence():
    groups = np.arange(60).repeat(4)
    found = Calibration()(context(np.full(240, 0.9), groups < 42, groups)).flat("")
    assert found["ece"] > 2 * found["ece_limit"]
