"""The sequence, pooling and early stopping of test-time augmentation."""

from functools import partial

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.datasets import load_digits
from torch import nn

import uq_lightning as uq
from uq_lightning.models.suitability import require_suitable
from uq_lightning.predictors import Ensemble, TestTimeAugmentation

AUGMENT = uq.data.Augmentation(shift=0.1, rotation=15)
IMAGES = torch.from_numpy(load_digits().images[:60, None] / 16).float()


def linear(seed=0):
    torch.manual_seed(seed)
    network = nn.Sequential(nn.Flatten(), nn.Linear(64, 3))
    network[1].weight.data *= 6
    return network


def numbers(count, **settings):
    return TestTimeAugmentation(linear(), AUGMENT, **settings).uniforms(count).numpy()


@pytest.mark.parametrize("seed", [0, 1])
def test_sobol_draws_fill_every_stratum_and_extend_one_sequence(seed):
    points = numbers(64, seed=seed)
    assert (np.sort((64 * points).astype(int), 0) == np.arange(64)[:, None]).all()
    assert len(np.unique((2 * points[:8, [9, 12, 13]]).astype(int), axis=0)) == 8  # the mirror and both shifts
    assert (numbers(5, seed=seed) == points[:5]).all()
    assert not (numbers(64, seed=seed + 1) == points).any()
    assert stats.qmc.discrepancy(points) < stats.qmc.discrepancy(numbers(64, seed=seed, sequence="random"))


def test_the_numbers_that_stored_models_rest_on_never_change():
    some = (numbers(100) * 2**30)[[0, 1, 37, 99], [0, 9, 12, 6]]
    assert some.tolist() == [575417094, 289383155, 834188453, 531943592]
    assert numbers(2, sequence="random")[1, 0] == pytest.approx(0.7296554464299441)


@pytest.mark.parametrize("pooling", ["mean", "median"])
def test_pooling(pooling):
    predictor = TestTimeAugmentation(linear(), AUGMENT, 6, pooling=pooling)
    expected = getattr(np, pooling)((draws := predictor(IMAGES)).exp().numpy(), 1)
    assert predictor.pool(draws).exp().numpy() == pytest.approx(expected / expected.sum(1, keepdims=True), abs=1e-6)


@pytest.mark.parametrize("pooling", ["mean", "median"])
@pytest.mark.parametrize(("members", "counts"), [(1, (4, 8, 16, 32)), (2, (4, 8, 24))])
def test_an_image_stops_at_the_first_look_with_a_small_standard_error(pooling, members, counts):
    network = linear() if members == 1 else Ensemble([linear(), linear(1)])
    make = partial(TestTimeAugmentation, network, AUGMENT, pooling=pooling)
    predictor, passes = make(counts[-1], tolerance=0.05), []
    every = make(counts[-1])(IMAGES).exp().unflatten(1, (-1, members)).mean(2).numpy()
    expected = np.array([next((n for n in counts if stats.sem(own[:n]).max() <= 0.05), counts[-1]) for own in every])
    assert set(expected) == set(counts)
    with network.register_forward_pre_hook(lambda _, given: passes.append(len(given[0]))):
        draws = predictor(IMAGES)
    assert predictor.scores(draws)["draws"].tolist() == (members * expected).tolist()
    assert sum(passes) <= expected.sum() + len(passes)
    for count in counts:
        fixed, rows = make(count), expected == count
        torch.testing.assert_close(predictor.pool(draws)[rows], fixed.pool(fixed(IMAGES[rows])))


def graded(**settings):
    task = uq.tasks.Multiclass(uq.data.Classes(tuple("012"), ordered=True, onsets=(1,)))
    return uq.models.Model.around(linear(), task).bare(partial(TestTimeAugmentation, augment=AUGMENT, **settings))


def test_ranking_by_the_iqr_of_an_onset():
    model = graded(uncertainty="onset1_iqr")
    diseased = model.predictor(IMAGES).exp()[..., 1:].sum(2)
    assert model.predict(IMAGES).uncertainty == pytest.approx(stats.iqr(diseased, axis=1), abs=1e-5)
    with pytest.raises(uq.InputError, match=r"among classes\.onsets"):
        require_suitable(graded(uncertainty="onset2_iqr"), ())


def test_only_a_classifier_stops_early():
    network = linear()
    network.task = uq.tasks.Regression()
    with pytest.raises(uq.InputError, match="only for classifiers"):
        TestTimeAugmentation(network, AUGMENT, tolerance=0.02)
