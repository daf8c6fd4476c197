"""Calibration intercept and slope, net benefit, the verdict on a target, and differences between subgroups."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit, logit, stdtrit
from statsmodels.stats.proportion import confint_proportions_2indep, proportion_confint

from uq_lightning.core.errors import InputError, UndefinedError
from uq_lightning.evaluations.subgroups import groups_of
from uq_lightning.metrics import calibration_intercept, calibration_slope, net_benefit
from uq_lightning.metrics.intervals import proportion_interval, unpaired_difference_interval
from uq_lightning.metrics.risk import platt_curve
from uq_lightning.metrics.verdict import meets_target, patients_to_settle


def cohort(count=400):
    random = np.random.default_rng(0)
    log_odds = random.normal(0, 2, count)
    return expit(log_odds), random.random(count) < expit(0.6 * log_odds - 0.8)


@pytest.mark.parametrize("groups", [np.arange(400), np.arange(400) // 4])
def test_intercept_and_slope_agree_with_statsmodels(groups):
    risks, ill = cohort()
    robust = {"cov_type": "cluster", "cov_kwds": {"groups": groups, "use_correction": False}}
    reach = stdtrit(len(set(groups[ill])) - 1, 0.975)
    models = {
        calibration_intercept: sm.GLM(ill, np.ones(400), sm.families.Binomial(), offset=logit(risks)),
        calibration_slope: sm.GLM(ill, sm.add_constant(logit(risks)), sm.families.Binomial()),
    }
    for ours, theirs in models.items():
        (value, interval), fit = ours(risks, ill, groups), theirs.fit(**robust)
        assert value == pytest.approx(fit.params[-1], abs=1e-6)
        half = reach * max(fit.bse[-1], theirs.fit().bse[-1])
        assert interval == pytest.approx((value - half, value + half), abs=1e-3)


def test_a_slope_is_undefined_where_it_would_be_infinite():
    with pytest.raises(UndefinedError, match="overlap"):
        calibration_slope([0.1, 0.2, 0.8, 0.9], [0, 0, 1, 1])


def test_a_platt_curve_finds_the_true_one_and_never_turns_the_ranks_round():
    risks, ill = cohort(40_000)
    assert platt_curve(risks, ill) == pytest.approx((-0.8, 0.6), abs=0.03)
    assert platt_curve(risks, ~ill)[1] > 0


def test_net_benefit_at_a_prevalence_is_that_of_a_cohort_which_has_it():
    called, ill = np.repeat([1, 0, 1, 0], [9, 1, 2, 8]), np.repeat([1, 0], 10)
    assert net_benefit(called, ill, 0.2) == pytest.approx(9 / 20 - 2 / 20 / 4)
    rows = np.r_[np.arange(10), np.arange(10, 20).repeat(9)]
    assert net_benefit(called, ill, 0.2, prevalence=0.1) == pytest.approx(net_benefit(called[rows], ill[rows], 0.2))


@pytest.mark.parametrize("count", [20, 150])
def test_at_exactly_the_target_each_verdict_is_given_in_at_most_one_study_of_forty(count):
    from scipy.stats import binom

    said = [
        meets_target(proportion_interval(np.arange(count) < hits, np.arange(count)), 0.9) for hits in range(count + 1)
    ]
    chances = binom.pmf(range(count + 1), count, 0.9)
    assert (said[0], said[round(0.9 * count)]) == (False, None)
    assert all(chances[[each is verdict for each in said]].sum() <= 0.025 for verdict in (True, False))


@pytest.mark.parametrize("found", [38, 33])
def test_the_patients_still_to_grade_are_just_enough(found):
    """A quarter of the patients have the disease."""
    value = found / 40
    more = patients_to_settle(value, proportion_confint(found, 40, method="beta"), 0.9, patients=160)

    def verdict(patients):
        return meets_target(proportion_confint(value * patients / 4, patients / 4, method="beta"), 0.9)

    assert (verdict(160 + more - 1), verdict(160 + more)) == (None, value > 0.9)
    assert patients_to_settle(0.9, proportion_confint(36, 40, method="beta"), 0.9, patients=160) is None


def test_a_difference_between_subgroups_is_newcombes():
    first, second = (proportion_confint(*each, method="wilson") for each in ((56, 70), (48, 80)))
    expected = confint_proportions_2indep(56, 70, 48, 80, method="newcomb")
    assert unpaired_difference_interval(56 / 70, first, 48 / 80, second) == pytest.approx(expected)


def test_numbers_are_banded_and_codes_are_not():
    table = pd.DataFrame({"Age": [*map(str, range(20, 100)), "", "NA"], "site": list(map(str, range(82)))})

    def sizes(name):
        return {value: len(rows) for value, rows in groups_of(table, name).items()}

    missing = {"(empty)": 1, "NA": 1}
    assert sizes("age") == {"under 40": 20, "40 to under 60": 20, "60 to under 80": 20, "80 or more": 20} | missing
    assert sizes("age:65") == {"under 65": 45, "65 or more": 35} | missing
    assert len(sizes("site")) == len(sizes("age:each")) == 82
    with pytest.raises(InputError, match="rising cuts"):
        sizes("age:65:50")
