"""Each stated rate, by simulation on tied scores, a rare disease and few patients with several images."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit, logit

import uq_lightning as uq
from uq_lightning.core.errors import UndefinedError
from uq_lightning.metrics.intervals import are_enough, bootstrap_interval, false_positive_rates
from uq_lightning.patients.sites import KnownSites
from uq_lightning.posthoc.sites import SiteMap
from uq_lightning.tasks.segmentation.steps import THRESHOLDS

FORMS = {
    "rounded": lambda risks: risks.round(1),
    "yes or no": lambda risks: 1.0 * (risks > 0.5),
    "saturated": lambda risks: expit(12 * logit(risks)).astype(np.float32).astype(float),
}
tied = pytest.mark.parametrize("form", FORMS.values(), ids=list(FORMS))


@pytest.fixture
def random():
    return np.random.default_rng(0)


def cohort(random, count, prevalence, views=3):
    """Each image's risk, truth and patient."""
    groups = np.arange(count).repeat(views)
    ill = (random.random(count) < prevalence)[groups]
    return expit(2.5 * ill - 1.25 + random.normal(size=count)[groups] + random.normal(0, 0.5, len(ill))), ill, groups


@tied
@pytest.mark.parametrize(("count", "interpolate"), [(9, False), (28, True)], ids=["trained", "adapted"])
def test_a_sensitivity_holds(random, form, count, interpolate):
    new, found = form(cohort(random, 3000, 1)[0]), []
    for _ in range(400):
        risks, ill, groups = cohort(random, count, 1)
        found.append(uq.posthoc.OperatingPoint().fit(form(risks), ill, groups, interpolate=interpolate).apply(new))
    assert np.mean(found) > 0.885


@pytest.mark.parametrize("harder", [0, 1])
def test_a_sensitivity_holds_when_one_view_is_always_harder(random, harder):
    def scores(count):
        return random.normal(size=2 * count) - 2 * (np.arange(2 * count) % 2 == harder)

    new, ill, groups = scores(2000), np.ones(38), np.arange(38) // 2
    found = [uq.posthoc.OperatingPoint().fit(scores(19), ill, groups).apply(new) for _ in range(400)]
    assert np.mean(found) == pytest.approx(0.9, abs=0.015)


@pytest.mark.parametrize(("figure", "decision"), [("sensitivity", "positive"), ("specificity", "review")])
def test_yes_or_no_scores_that_cannot_reach_the_level_clear_no_one(figure, decision):
    ill = np.arange(100) < 50
    said = 1.0 * (ill ^ (np.arange(100) % 4 == 0))
    record = uq.tasks.Multiclass().record_of(np.c_[1 - said, said], labels=1 * ill)
    rule = uq.posthoc.ScreeningRule(**{figure: 0.9}).for_classes(uq.data.Classes(("healthy", "ill"))).fit(record)
    assert set(rule.apply(record).patients().decision) == {decision}
    assert "have a probability of" in rule.warning()


@tied
def test_a_bound_on_the_error_holds(random, form):
    def judged(count):
        risks, ill, groups = cohort(random, count, 0.02)
        return 1 - abs(2 * form(risks) - 1), (form(risks) > 0.5) != ill, groups

    uncertainty, wrong, _ = judged(10_000)
    kept = [~uq.posthoc.ReferByErrorBound(0.14).fit(*judged(300)).apply(uncertainty) for _ in range(100)]
    errors = [wrong[each].mean() for each in kept if each.any()]
    assert errors
    assert sum(error > 0.14 for error in errors) <= 5


@tied
def test_sets_hold_a_rare_disease_and_miss_few_findings(random, form):
    def outputs(count, prevalence):
        risks, ill, groups = cohort(random, count, prevalence)
        return np.log(np.c_[1 - form(risks), form(risks)].clip(min=1e-30)), 1 * ill, groups

    new, held, found = outputs(500, 1)[0], [], []
    for _ in range(150):
        log_probs, ill, groups = outputs(500, 0.02)
        held.append(uq.posthoc.ConformalSets(per_class=True).fit(log_probs, ill, groups).apply(new)[:, 1].numpy())
        found.append(uq.posthoc.FindingSets().fit(np.diff(log_probs), ill[:, None], groups).apply(np.diff(new)))
    assert min(np.mean(held), np.mean(found)) > 0.89


@tied
def test_outer_masks_and_flags_keep_their_rates(random, form):
    def objects(count):
        risks, _, groups = cohort(random, count, 1, views=30)
        levels = np.zeros((count, 3, len(THRESHOLDS)), int)
        np.add.at(levels, (groups, 0, np.searchsorted(THRESHOLDS, form(risks), "right") - 1), 1)
        return levels, np.arange(count)

    pixels, scores, missed, flagged = objects(500)[0].sum(0)[None], form(cohort(random, 2000, 0)[0]), [], []
    for _ in range(150):
        inside, whole = uq.tasks.OuterMasks().fit(*objects(20)).apply(pixels)[0, 0]
        missed.append(1 - inside / whole)
        risks, _, groups = cohort(random, 49, 0)
        flagged.append(uq.posthoc.FeatureDistance().fit(form(risks), groups).apply(scores).reshape(-1, 3).any(1))
    assert np.mean(missed) < 0.105
    assert np.mean(flagged) < 0.025


def test_intervals_hold_whole_numbers_at_their_ends(random):
    """In floating point, 49 × (1 / 49) is less than 1."""
    residuals, deviations = random.choice([-1, 0, 1], 100), np.full(100, 49)
    lower, upper = uq.posthoc.ConformalIntervals().fit(residuals, deviations).apply(np.zeros(100), deviations).T
    assert ((lower <= residuals) & (residuals <= upper)).all()


def test_the_bootstrap_covers_a_mean_of_six_patients(random):
    intervals = (bootstrap_interval(np.mean, [random.normal(size=6)], np.arange(6), 500) for _ in range(200))
    assert np.mean([low < 0 < high for low, high in intervals]) >= 0.9


def test_too_few_patients_have_no_resampled_interval(random):
    assert bootstrap_interval(np.mean, [random.normal(size=400)], np.arange(400) // 100, 100) is None
    assert are_enough(np.arange(5))
    assert not false_positive_rates(random.normal(size=(1, 300)), np.arange(300) < 20, np.arange(300), 100).size


def test_a_loss_has_an_interval_only_where_several_patients_are_mistaken():
    network, labels = torch.nn.Flatten(), torch.zeros(60, dtype=torch.long)
    logits = torch.stack([torch.linspace(0.5, 1, 60), torch.zeros(60), torch.zeros(60)], 1)[..., None, None]
    for mistakes, has_interval in ((2, False), (8, True)):
        labels[:mistakes] = 1
        found = uq.evaluate(network, torch.utils.data.TensorDataset(logits, labels))
        assert (found.get("test/nll_low") is not None) == has_interval


def test_the_calibration_intercept_of_an_overconfident_model_is_covered(random):
    """By symmetry it is 0."""
    covered = []
    for _ in range(150):
        log_odds = random.normal(size=200)
        low, high = uq.metrics.calibration_intercept(expit(8 * log_odds), random.random(200) < expit(log_odds))[1]
        covered.append(low < 0 < high)
    assert np.mean(covered) >= 0.92
    with pytest.raises(UndefinedError, match="yes or no"):
        uq.metrics.calibration_intercept([0, 0, 1, 1], [0, 1, 0, 1])


def is_elsewhere(found, features):
    test = KnownSites(**found.sites).test(
        found.coordinates(torch.tensor(features)).numpy(), np.arange(len(features)), are_named=True
    )
    return test.distance > test.limit


@pytest.mark.parametrize("is_disease", [False, True], ids=["camera", "disease"])
def test_ten_training_patients_make_a_camera_or_a_disease_known(random, is_disease):
    few = np.arange(300) < 10
    for _ in range(6):
        moved, other = random.normal(size=(2, 128))
        train = torch.tensor(random.normal(size=(300, 128)) + few[:, None] * moved)
        found = SiteMap.of(train, np.arange(300), 1 * few if is_disease else np.arange(300) % 2)
        assert min(found.sites["sizes"]) >= 10
        assert not is_elsewhere(found, random.normal(size=(100, 128)) + moved)
        assert is_elsewhere(found, random.normal(size=(5, 128)) + other)


def test_sites_that_were_stored_without_sizes_keep_their_limit():
    stored = {"centres": [[0.0, 0.0]], "spread": 2.0, "freedom": 4.0, "tolerance": 0.2, "views": 1.0}
    assert KnownSites(**stored).test(np.ones((5, 2)), np.arange(5), are_named=True) == pytest.approx((2, 2.2))


def test_a_finding_of_a_blank_image_is_referred_in_its_column_and_its_share(tmp_path):
    torch.manual_seed(0)
    images, labels = torch.rand(80, 3, 8, 8), torch.randint(2, (80, 2))
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(192, 2))
    task, steps = uq.tasks.Multilabel(names=("a", "b")), [uq.posthoc.ReferByRate(0.2)]
    model = uq.calibrate(network, torch.utils.data.TensorDataset(images[:40], labels[:40]), steps, task=task)
    images[40:50], labels[40:45, 0] = 0, -1
    found = uq.evaluate(model, torch.utils.data.TensorDataset(images[40:], labels[40:]), output_dir=tmp_path / "out")
    column = pd.read_csv(tmp_path / "out/predictions.csv").refer_a
    assert column[:10].all()
    assert found["test/a/referred"] == pytest.approx(column.mean())
