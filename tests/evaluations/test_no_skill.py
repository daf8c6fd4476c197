"""A model that has learnt nothing is called so."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn
from torch.utils.data import TensorDataset

import uq_lightning as uq
from uq_lightning.tasks import Multilabel, Regression


def judged(task, outputs, labels):
    """The findings of Discrimination, for a network whose outputs are its images' pixels."""
    network, found = nn.Sequential(nn.Flatten(), nn.Linear(outputs.shape[1], outputs.shape[1])), []
    network[1].load_state_dict(
        {"weight": 100 * torch.eye(outputs.shape[1]), "bias": torch.full(outputs.shape[1:], -50)}
    )

    def evaluation(trial):
        found.append(uq.evaluations.Discrimination()(replace(trial, resamples=20)))
        return found[0]

    data = TensorDataset(torch.tensor(outputs / 100 + 0.5).float()[:, None, None], torch.tensor(labels))
    uq.evaluate(network, data, task=task, evaluations=[evaluation])
    return found[0]


def of_numbers(predictions, labels):
    return judged(Regression(), np.c_[predictions, np.zeros(len(labels))], labels)


def test_a_regression_is_paired_with_the_best_constant():
    labels, noise = np.random.default_rng(0).normal(size=(2, 200))
    assert "is no better than a constant" in of_numbers(np.full(200, labels.mean()), labels).warnings[0]
    assert "is no better than a constant" in of_numbers(noise, labels).warnings[0]
    assert "not shown to be better than a constant" in of_numbers(0.02 * labels + 0.1 * noise, labels).warnings[0]
    # So small a gain lies well within each error's own interval.
    found = of_numbers(0.05 * labels, labels)
    assert not found.warnings
    paired = stats.ttest_rel(np.abs(labels - np.median(labels)), np.abs(0.95 * labels)).confidence_interval()
    assert found.cells["mae_gain"].metric.interval == pytest.approx(tuple(paired), rel=0.02)


def test_findings_that_are_not_learnt_are_named():
    random = np.random.default_rng(0)
    labels, noise = (random.random((200, 2)) < 0.3).astype(int), random.normal(size=(200, 2))
    task = Multilabel(("mass", "scar"))
    assert "not shown to beat chance: its mean AUC" in judged(task, noise, labels).warnings[0]
    (warning,) = judged(task, noise + labels * [3, 0], labels).warnings
    assert "scar" in warning
    assert "mass" not in warning
    assert not judged(task, noise + 3 * labels, labels).warnings
