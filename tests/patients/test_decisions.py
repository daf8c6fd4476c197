"""No one is negative on half an examination, at another site, or by a rule that its data could not support."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import betabinom

from uq_lightning.core.record import Record
from uq_lightning.data import Classes
from uq_lightning.patients.sites import beta_binomial_tail, check_site
from uq_lightning.posthoc import ReferByRate, ScreeningRule
from uq_lightning.posthoc.applying import apply_step, fit_step
from uq_lightning.tasks import Multiclass, Multilabel
from uq_lightning.tasks.multilabel.each_finding import EachFinding


def record(risks, patients, labels=None, **columns):
    plain = Multiclass().record_of(np.c_[1 - np.array(risks), risks], labels)
    known = pd.DataFrame({"patient": list(patients)} | {name: list(cells) for name, cells in columns.items()})
    return replace(plain, groups=pd.factorize(known["patient"])[0], columns=known)


def cohort(patients):
    """Two views of two eyes. Every second patient is ill, and scores about 0.8."""
    ill = np.arange(patients).repeat(4) % 2
    risks = 0.1 + 0.6 * ill + 0.2 * np.random.default_rng(patients).random(len(ill))
    return record(risks, np.arange(patients).repeat(4), ill, eye="LLRR" * patients)


def fitted(patients=40, **settings):
    return ScreeningRule(**settings or {"sensitivity": 0.9}).for_classes(Classes(("0", "1"))).fit(cohort(patients))


@pytest.mark.parametrize(
    ("risks", "eyes", "outcome"),
    [
        ([0.1] * 4, "LLRR", "negative "),
        ([0.1] * 2, "LR", "negative "),
        ([0.1] * 4, None, "negative "),
        ([0.1] * 2, "LL", "review incomplete"),
        ([0.1] * 4, ["L", "OS", "unknown", "both"], "review incomplete"),
        ([0.1] * 2, None, "review incomplete"),
        ([0.99] * 2, "LL", "positive incomplete"),
        ([0.99] + [0.1] * 7, "LLLLRRRR", "review discordant"),
        ([0.1] * 8, "LLLLRRRR", "negative "),
    ],
)
def test_what_an_examination_must_hold(risks, eyes, outcome):
    table = fitted().apply(record(risks, "a" * len(risks), **({"eye": eyes} if eyes else {}))).patients()
    assert (table["decision"] + " " + table["reason"]).tolist() == [outcome]
    assert table["images"].tolist() == [len(risks)]


def test_a_model_of_single_eyes_needs_only_one():
    single = cohort(40)
    rule = fitted().fit(single.select((single.columns["eye"] == "L").to_numpy()))
    assert rule.apply(record([0.1] * 2, "aa", eye="RR")).patients()["decision"].tolist() == ["negative"]


def test_each_visit_is_decided_by_itself():
    visits = record([0.99, 0.1, 0.1, 0.1], "aaaa", eye="LRLR", visit="2211")
    table = fitted().apply(visits).patients()
    assert table[["patient", "visit", "decision"]].to_numpy().tolist() == [
        ["a", "2", "positive"],
        ["a", "1", "negative"],
    ]
    rule = fitted(sensitivity=0.9, visit_column="none")
    rule.curves = {}  # which leaves the worse eye's mean as it is
    assert rule.apply(visits).patients()["p_positive"].item() == pytest.approx(0.545)


def test_a_specificity_without_enough_healthy_patients_clears_no_one():
    table = fitted(10, specificity=0.9).apply(cohort(6)).patients()
    assert set(table["decision"] + " " + table["reason"]) == {"review unsupported"}


def test_no_one_is_cleared_at_another_site():
    table = fitted().apply(cohort(30).updated(another_site=np.ones(120, bool))).patients()
    assert set(table["decision"][table["has_disease"] == 0]) == {"review"}
    assert set(table["reason"]) == {"site"}
    assert "positive" in set(table["decision"])


def test_another_site_is_what_chance_does_not_explain():
    for least, count in ((0, 5), (3, 5), (9, 100), (60, 2000)):
        assert beta_binomial_tail(least, count, 3, 158) == pytest.approx(betabinom.sf(least - 1, count, 3, 158))
    patients = np.arange(200) // 2
    check = {"rate": 0.02, "patients": 160}
    assert check_site(check, np.arange(200) < 12, None, patients, True) == (None, None)
    assert check_site(check, np.arange(200) < 60, None, patients, True)[1].startswith("30 of 100 patients")


def test_under_a_screening_rule_the_referral_rate_is_of_patients():
    referral, patients = ReferByRate(0.2), cohort(100)
    fit_step(referral, patients.updated(examination=fitted().examinations(patients).numbers))
    assert (fitted().apply(apply_step(referral, patients)).patients()["reason"] == "uncertain").sum() == 20


def test_with_many_findings_the_referral_rate_is_of_images():
    log_odds = np.random.default_rng(0).normal(size=(200, 14))
    found = Record.numbered(Multilabel(tuple("abcdefghijklmn")), log_odds=log_odds, one_pass=log_odds)
    step = EachFinding(ReferByRate(0.2))
    fit_step(step, found)
    assert apply_step(step, found).refer.sum() == 40
