"""The tasks' mathematics, and Laplace and SWAG, against closed forms and scikit-learn."""

import copy
from dataclasses import replace

import lightning
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from sklearn import metrics
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import uq_lightning as uq
from uq_lightning.core.record import Record
from uq_lightning.metrics.discrimination import area_under_roc, average_precision
from uq_lightning.metrics.intervals import interval_of, mean_interval
from uq_lightning.nn.snapshots import snapshots_in
from uq_lightning.posthoc.applying import apply_step, fit_step
from uq_lightning.predictors import SWAG, LastLayerLaplace
from uq_lightning.tasks import Multilabel, Regression
from uq_lightning.tasks.multilabel.each_finding import EachFinding

QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "accelerator": "cpu"}


def test_intervals_and_sets_hold_by_patient_over_repeats():
    """A fifth of the patients are hard and have two images; the others have eight."""
    random, coverages, missed = np.random.default_rng(0), [], []

    def patients(count):
        hard = random.random(count) < 0.2
        groups = np.arange(count).repeat(np.where(hard, 2, 8))
        labels = (random.random((len(groups), 4)) < [0.5, 0.3, 0.1, 0.05]).astype(int)
        log_odds = np.where(hard[groups, None], 0.5, 3) * labels - 2 + random.normal(size=labels.shape)
        return groups, random.normal(size=len(groups)) * np.where(hard[groups], 4, 1), labels, log_odds

    def by_patient(values, groups):
        return np.mean([values[groups == each].mean() for each in np.unique(groups)])

    for _ in range(300):
        groups, residuals, labels, log_odds = patients(39)
        intervals = uq.posthoc.ConformalIntervals(0.9).fit(residuals, np.ones(len(groups)), groups)
        sets = uq.posthoc.FindingSets(0.1).fit(log_odds, labels, groups)
        groups, residuals, labels, log_odds = patients(60)
        coverages.append(by_patient(np.abs(residuals) <= intervals.reach, groups))
        some = labels.any(1)
        missed.append(by_patient((labels * ~sets.apply(log_odds))[some].sum(1) / labels[some].sum(1), groups[some]))
    assert np.mean(coverages) == pytest.approx(0.9, abs=0.01)
    assert 0.07 < np.mean(missed) < 0.1
    assert uq.posthoc.FindingSets(0.1).fit(np.zeros((8, 1)), np.ones((8, 1))).warning()


def test_a_set_holds_every_finding_that_is_likelier_than_not():
    sets = uq.posthoc.FindingSets(0.1).fit(np.linspace(5, 9, 100)[:, None], np.ones((100, 1)))
    assert sets.apply(np.array([[0.1, -0.1]])).tolist() == [[True, False]]


def test_the_figures_of_findings_agree_with_scikit_learn():
    log_odds = torch.randn(120, 3)
    labels = torch.where(torch.rand(120, 3) < 0.2, torch.nan, torch.bernoulli(log_odds.sigmoid()))
    evaluations = [uq.evaluations.Discrimination(), uq.evaluations.Calibration()]
    data = TensorDataset(log_odds.view(120, 1, 1, 3), labels)
    with pytest.warns(UserWarning, match="not in"):
        found = uq.evaluate(nn.Flatten(), data, task=Multilabel(tuple("abc")), evaluations=evaluations)
    pairs = [
        (truth[~truth.isnan()], own[~truth.isnan()].double().sigmoid())
        for truth, own in zip(labels.T, log_odds.T, strict=True)
    ]
    theirs = {"auc": metrics.roc_auc_score, "average_precision": metrics.average_precision_score}
    for key, statistic in (theirs | {"nll": metrics.log_loss, "brier": metrics.brier_score_loss}).items():
        values = [statistic(*pair) for pair in pairs]
        assert [found[f"test/{name}{key}"] for name in ("a/", "b/", "c/", "")] == pytest.approx(
            [*values, np.mean(values)]
        )


@pytest.mark.parametrize("statistic", [area_under_roc, average_precision])
def test_the_mean_of_one_finding_twice_has_that_findings_interval(statistic):
    random, groups = np.random.default_rng(0), np.arange(80) // 2
    labels = random.integers(-1, 2, 80)
    scores, known = labels + random.normal(size=80), labels >= 0
    twice = mean_interval(statistic, np.c_[scores, scores], np.c_[labels, labels], groups)
    assert twice == pytest.approx(interval_of(statistic, (scores[known], labels[known]), groups[known], 1000))


@pytest.mark.parametrize("auc", [0.8, 0.98])
@pytest.mark.parametrize(("statistic", "width"), [(area_under_roc, 0.25), (average_precision, 0.4)])
def test_the_interval_of_a_mean_over_findings_covers_the_truth(auc, statistic, width):
    random = np.random.default_rng(0)

    def patients(count):
        groups = np.arange(count).repeat(2)
        labels = random.permuted(np.arange(count)[:, None] < count * np.array([0.1, 0.2, 0.5]), axis=0)[groups]
        noise = (random.normal(size=(count, 1))[groups] + random.normal(size=labels.shape)) / np.sqrt(2)
        return noise + np.sqrt(2) * stats.norm.ppf(auc) * labels, 1 * labels, groups

    scores, labels, _ = patients(50_000)
    truth = np.mean([*map(statistic, scores.T, labels.T)])
    low, high = np.transpose([mean_interval(statistic, *patients(60)) for _ in range(200)])
    assert ((low <= truth) & (truth <= high)).mean() >= 0.93
    assert (high - low).mean() < width


def test_the_figures_of_numbers_agree_with_scikit_learn():
    outputs, network = torch.rand(80, 2), nn.Flatten()
    network.task, labels = Regression(), -torch.ones(80).double()  # which must not pass for no labels
    found = uq.evaluate(network, TensorDataset(outputs.view(80, 1, 1, 2), labels))
    assert found["test/mae"] == pytest.approx(metrics.mean_absolute_error(labels, outputs[:, 0]))
    assert found["test/rmse"] == pytest.approx(metrics.root_mean_squared_error(labels, outputs[:, 0]))
    assert found["test/nll"] == pytest.approx(
        -stats.norm.logpdf(labels, outputs[:, 0], (outputs[:, 1] / 2).exp()).mean()
    )


def test_draws_pool_as_a_mixture():
    draws = torch.tensor([[[1.0, 0.0], [2.0, np.log(2)], [6.0, np.log(3)]]])
    variance = 2 + np.var([1, 2, 6])
    assert Regression().plain(Regression().mean(draws))[0].tolist() == pytest.approx([3, variance])
    assert Regression().plain(Regression().median(draws))[0].tolist() == pytest.approx([2, variance])
    odds = torch.tensor([0.1, 0.2, 0.4, 0.9]).logit().view(1, 4, 1)
    assert [pool(odds).sigmoid().item() for pool in (Multilabel().mean, Multilabel().median)] == pytest.approx(
        [0.4, 0.3]
    )


def test_laplace_is_bayesian_linear_regression():
    features, noise, prior = torch.rand(50, 3).double(), 0.25, 2.0
    design = torch.cat([features, torch.ones(50, 1)], 1)
    covariance = torch.linalg.inv(design.T @ design / noise + prior * torch.eye(4))
    best = covariance @ design.T @ (features.sum(1) + torch.randn(50) / 2) / noise
    network = nn.Sequential(nn.Flatten(), nn.Linear(3, 2))
    network.task = Regression()
    network[1].weight.data = torch.stack([best[:3], torch.zeros(3)]).float()
    network[1].bias.data = torch.tensor([best[3], np.log(noise)]).float()
    images = features.float().view(50, 1, 1, 3)
    predictor, expected = LastLayerLaplace(network, 2000, prior).fit(images), (design @ covariance * design).sum(1)
    np.testing.assert_allclose(predictor.covariance(images)[:, 0, 0], expected, rtol=1e-3)
    means = predictor(images)[..., 0]
    np.testing.assert_allclose(means.var(1), expected, rtol=0.12)
    np.testing.assert_allclose(means.mean(1), design @ best, atol=0.02)


def test_laplaces_prior_maximises_the_marginal_likelihood():
    network, images = nn.Sequential(nn.Flatten(), nn.Linear(4, 3, bias=False)), torch.rand(60, 1, 2, 2)
    predictor, weights, rows = LastLayerLaplace(network).fit(images), network[1].weight.detach(), images.flatten(1)
    each = [torch.autograd.functional.hessian(lambda z: z.logsumexp(0), logits) for logits in rows @ weights.T]
    hessian = torch.kron(torch.stack(each).mean(0), rows.T @ rows)
    priors = torch.logspace(-1, 2, 600)
    evidence = [-prior * weights.square().sum() - torch.logdet(hessian / prior + torch.eye(12)) for prior in priors]
    assert predictor.statistics[-1] == pytest.approx(priors[np.argmax(evidence)].item(), rel=0.02)
    slopes = torch.kron(torch.eye(3), rows[:1])
    expected = slopes @ torch.linalg.inv(hessian + predictor.statistics[-1] * torch.eye(12)) @ slopes.T
    torch.testing.assert_close(predictor.covariance(images[:1])[0], expected, rtol=1e-3, atol=1e-5)


def test_swag_draws_from_its_snapshots_and_refreshes_the_norms():
    network, images = (
        nn.Sequential(nn.Flatten(), nn.Linear(4, 3), nn.BatchNorm1d(3), nn.Linear(3, 2)),
        torch.rand(40, 1, 2, 2),
    )
    module, seen = uq.training.ClassifierModule(network, randomness=uq.nn.WeightSnapshots(4, 0.4)), []
    watch = lightning.pytorch.callbacks.LambdaCallback(
        on_train_batch_end=lambda *_: seen.append(network[1].bias.tolist() + network[3].bias.tolist())
    )
    loader = DataLoader(TensorDataset(images, torch.arange(40) % 2), 4)
    module.schedule = lambda *_: 50.0
    lightning.Trainer(max_steps=20, callbacks=[watch], **QUIET).fit(module, loader)
    kept = torch.tensor(seen[13::2])[:, 3:]
    assert torch.equal(snapshots_in(network).rows[:, -2:], kept)

    before, predictor = copy.deepcopy(network.state_dict()), SWAG(network, 3, batches=1).fit(images)
    biases = torch.stack([predictor.weights(draw)["3.bias"] for draw in range(2000)])
    expected = (kept.T.cov() + kept.var(0).diag()) / 2
    torch.testing.assert_close(biases.T.cov(), expected, atol=0.1 * expected.max().item(), rtol=0)
    one = copy.deepcopy(network)
    one.load_state_dict(predictor.weights(2), strict=False)
    torch.optim.swa_utils.update_bn([images], one)
    torch.testing.assert_close(predictor(images)[:, 2], one.eval()(images).log_softmax(1), atol=1e-5, rtol=1e-4)
    torch.testing.assert_close(network.state_dict(), before, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("task", "labels", "key"), [(Regression(), torch.rand(24), "mae"), (Multilabel(), torch.rand(24, 2).round(), "auc")]
)
def test_the_callbacks_in_ones_own_trainer(task, labels, key):
    class Own(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = nn.Sequential(nn.Flatten(), nn.Linear(48, 2))

        def forward(self, images):
            return self.model(images)

        def validation_step(self, batch, _):
            self(batch[0])

    module, loader = Own(), DataLoader(TensorDataset(torch.rand(24, 3, 4, 4), labels), 10)
    callbacks = [uq.callbacks.Calibration(task=task), uq.callbacks.TestTimeAugmentation(lambda x: x, 2, task=task)]
    (found,) = lightning.Trainer(callbacks=callbacks, **QUIET).validate(module, loader, verbose=False)
    expected = uq.evaluate(module, loader, task=task)
    assert [found["val/nll"], found[f"val/tta_{key}"]] == pytest.approx([expected["test/nll"], expected[f"test/{key}"]])
    with pytest.raises(uq.InputError, match="CertifiedAccuracy cannot be used"):
        lightning.Trainer(callbacks=[uq.callbacks.CertifiedAccuracy(0.25, task=task)], **QUIET).validate(module, loader)


def test_a_patient_whose_labels_are_all_masked_is_not_said_to_be_healthy():
    labels, patients = np.array([[-1, -1, -1, 1, -1, 0], [-1] * 6]).T, np.arange(6) // 2
    known = {"ids": np.arange(6).astype(str), "groups": patients, "columns": pd.DataFrame({"patient": patients})}
    record = Record(
        Multilabel(("a", "b")), labels=labels, values=dict.fromkeys(("log_odds", "one_pass"), 1.0 * labels), **known
    )
    step = EachFinding(uq.posthoc.ScreeningRule(sensitivity=0.5))
    fit_step(step, replace(record, labels=labels.clip(0)))
    assert apply_step(step, record).patients()["has_disease"].fillna(-1).tolist() == [-1, 1, 0, -1, -1, -1]
