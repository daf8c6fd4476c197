"""Operating points and decisions for patients, against closed forms and by hand."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from uq_lightning import InputError
from uq_lightning.data import Classes
from uq_lightning.metrics.intervals import proportion_interval
from uq_lightning.metrics.predictive_values import predictive_value, predictive_value_interval
from uq_lightning.posthoc import OperatingPoint, ScreeningRule
from uq_lightning.tasks import Multiclass

BINARY = Classes(("healthy", "ill"))


def thresholds(point, count, repeats=3000):
    """Uniform scores, so that a threshold is itself the share of its kind that lies below it."""
    truth = np.full(count, point.figure == "sensitivity")
    return np.array([point.fit(row, truth).threshold for row in np.random.default_rng(0).random((repeats, count))])


def test_on_average_the_miss_rate_is_beta():
    missed = thresholds(OperatingPoint("sensitivity", 0.9), 39)
    assert stats.kstest(missed, stats.beta(4, 36).cdf).pvalue > 0.01
    assert thresholds(OperatingPoint("specificity", 0.8), 24).mean() == pytest.approx(0.8, abs=0.005)


@pytest.mark.parametrize("count", [29, 100])
def test_with_confidence_it_falls_short_no_more_often_than_allowed(count):
    rank = max(k for k in range(count) if stats.binom.cdf(k - 1, count, 0.1) <= 0.05)
    short = thresholds(OperatingPoint("sensitivity", 0.9, 0.95), count) > 0.1
    assert short.mean() == pytest.approx(stats.binom.cdf(rank - 1, count, 0.1), abs=0.012)  # 3 σ


def test_90_percent_at_95_takes_29_patients_and_not_29_images():
    point, scores = OperatingPoint("sensitivity", 0.9, 0.95), np.linspace(0.1, 0.9, 58)
    assert point.needed == 29
    assert point.fit(scores, scores > 0, groups=np.arange(58) % 29).is_supported
    assert not point.fit(scores, scores > 0, groups=np.arange(58) % 28).is_supported
    assert point.apply([0.0]).all()


def test_a_specificity_holds_through_ties():
    point = OperatingPoint("specificity", 0.9).fit(np.full(30, 0.5), np.zeros(30))
    assert point.apply([0.5, 0.50001]).tolist() == [False, True]


def record(risks, patients, eyes=None, labels=None, **fields):
    columns = pd.DataFrame({"patient": list(patients)} | ({"Eye": list(eyes)} if eyes else {}))
    plain = Multiclass().record_of(np.c_[1 - np.array(risks), risks], labels)
    return replace(plain.updated(**fields), groups=pd.factorize(columns["patient"])[0], columns=columns)


def fitted(**thresholds):
    points = {name: OperatingPoint(threshold=value) for name, value in thresholds.items()}
    return ScreeningRule(0.9, points=points).for_classes(BINARY)


def test_an_eyes_views_are_averaged_and_the_worse_eye_decides():
    rule, risks = fitted(image=0.7, eyes=0.5, patient=0.32), [0.9, 0.3, 0.1, 0.1, 0.8, 0.1, 0.1, 0.1]
    with_eyes = rule.apply(record(risks, "aaaabbbb", ["L", "left", "OD", "right"] * 2)).patients()
    assert with_eyes["p_positive"].tolist() == pytest.approx([0.6, 0.45])
    assert with_eyes["decision"].tolist() == ["positive", "negative"]
    without = rule.apply(record(risks, "aaaabbbb"))
    assert without.patients()["p_positive"].tolist() == pytest.approx([0.35, 0.275])
    assert without.patients()["decision"].tolist() == ["positive", "negative"]  # by the threshold for plain means
    assert "no eyes are named" in without.warnings[0]


def test_a_patient_with_a_referred_image_is_never_negative():
    flags = {
        "unfamiliar": np.array([1, 0, 1, 0, 1, 1, 0, 0, 0, 0, 0, 0], bool),
        "blank": np.array([0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0], bool),
        "refer": np.array([0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0], bool),
    }
    risks = [0.1, 0.1, 0.9, 0.9, 0.9, 0.9, 0.99, 0.1, 0.1, 0.1, 0.1, 0.1]
    table = fitted(image=0.5, patient=0.5).apply(record(risks, "aabbccddeeff", **flags)).patients()
    assert table["decision"].tolist() == ["review", "positive", "review", "review", "review", "negative"]
    assert table["reason"].tolist() == ["unfamiliar"] * 3 + ["unreadable", "uncertain", ""]
    assert table["p_positive"][3] == pytest.approx(0.1)


def test_the_patients_threshold_reaches_its_sensitivity_on_new_patients():
    random, found = np.random.default_rng(0), []

    def cohort(count):
        ill = np.repeat(random.random(2 * count) < 0.3, 2)
        risks = stats.norm.cdf(2 * ill - 1 + random.normal(size=4 * count))
        return record(risks, np.repeat(range(count), 4), "llrr" * count, ill.astype(int))

    later = cohort(1000)
    for _ in range(40):
        table = ScreeningRule(0.8).for_classes(BINARY).fit(cohort(120)).apply(later).patients()
        found.append(table["positive"][table["has_disease"] == 1].mean())
    assert 0.78 < np.mean(found) < 0.84


@pytest.mark.parametrize(
    ("classes", "options", "diseased"),
    [
        (Classes(("0", "1")), {}, [0, 1]),
        (Classes(("melanoma", "Normal")), {}, [1, 0]),
        (Classes(("1", "2", "3", "10"), ordered=True), {"onset": 3}, [0, 0, 1, 1]),
        (Classes(("a", "b", "c")), {"positive": ("A", "c")}, [1, 0, 1]),
    ],
)
def test_which_classes_are_the_disease(classes, options, diseased):
    assert list(ScreeningRule(0.9, **options).for_classes(classes).diseased) == diseased


@pytest.mark.parametrize(
    ("names", "options"), [(("cat", "dog"), {}), (("1", "2"), {}), (("0", "1", "2"), {}), (("0", "1"), {"onset": 2})]
)
def test_an_unclear_disease_is_refused(names, options):
    with pytest.raises(InputError, match="screening"):
        ScreeningRule(0.9, **options).for_classes(Classes(names))


def test_predictive_values_at_a_prevalence_cover_the_truth():
    assert predictive_value(0.9, 0.1, 0.01) == pytest.approx(1 / 12)
    random, covered = np.random.default_rng(0), []
    for _ in range(600):
        calls = [random.random(count) < rate for count, rate in ((30, 0.9), (60, 0.03))]
        hit, alarm = (proportion_interval(each, np.arange(len(each))) for each in calls)
        low, high = predictive_value_interval(calls[0].mean(), hit, calls[1].mean(), alarm, 0.05)
        covered.append(low <= predictive_value(0.9, 0.03, 0.05) <= high)
    assert np.mean(covered) > 0.95
    assert high - low < 0.9
