import numpy as np
import pytest

from uq_lightning.posthoc import FlagByFalseAlarms, Novelty


def test_too_likely_is_as_novel_as_too_unlikely():
    assert Novelty().fit([2.0, 4.0]).apply([1.0, 3.0, 5.0]).tolist() == [2, 0, 2]


def test_the_false_alarm_rate_holds_with_few_images():
    # On uniform scores the rate is 1 − threshold. The plain 95% quantile of 19 would give 0.095.
    random = np.random.default_rng(0)
    rates = [1 - FlagByFalseAlarms(0.05).fit(random.random(19)).threshold for _ in range(3000)]
    assert np.mean(rates) == pytest.approx(0.05, abs=0.003)


def test_too_few_images_flag_nothing_and_say_so():
    rule = FlagByFalseAlarms(0.05).fit(np.arange(18))
    assert not rule.apply([1e9]).any()
    assert "needs 19" in rule.warning()
