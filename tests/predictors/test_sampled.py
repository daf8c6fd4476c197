import copy
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.distributions import Normal, kl_divergence

from uq_lightning.core.errors import InputError
from uq_lightning.data import Augmentation
from uq_lightning.nn import Dropout, GaussianWeights, SmallConvNet
from uq_lightning.nn.stochastic import prior_penalty
from uq_lightning.predictors import Ensemble, MonteCarloBatchNorm, MonteCarloDropout, TestTimeAugmentation, Variational


def linear(randomness):
    network = nn.Sequential(nn.Flatten(), nn.Linear(16, 2))
    randomness.add_to(network.eval())
    return network


def log_odds(predictor, image):
    return predictor(image)[0].diff()[:, 0]


@pytest.mark.parametrize("last_layer", [False, True])
def test_dropout_has_the_moments_of_its_masks(last_layer):
    network, image = linear(Dropout(0.3, last_layer=True)), torch.rand(1, 1, 4, 4)
    odds = log_odds(MonteCarloDropout(network, 3000, last_layer), image)
    terms = network[1].weight.diff(dim=0) * image.flatten()
    assert odds.mean().item() == pytest.approx(network(image).diff().item(), abs=0.02)
    assert odds.var().item() == pytest.approx(0.3 / 0.7 * terms.square().sum().item(), rel=0.08)


@pytest.mark.parametrize("last_layer", [False, True])
def test_variational_draws_have_the_moments_of_the_posterior(last_layer):
    network, image = linear(GaussianWeights(initial_scale=0.5)), torch.rand(1, 1, 4, 4)
    odds = log_odds(Variational(network, 3000, last_layer), image)
    assert odds.mean().item() == pytest.approx(network(image).diff().item(), abs=0.05)
    assert odds.var().item() == pytest.approx(2 * 0.25 * 2 / 16 * image.square().sum().item(), rel=0.08)


def test_the_prior_penalty_is_the_divergence_from_the_prior():
    network = linear(GaussianWeights(kl_weight=0.5))
    posterior = network[1].parametrizations.weight[0]
    nn.init.normal_(posterior.log_growth)
    expected = kl_divergence(Normal(network[1].weight, posterior.std), Normal(0, (2 / 16) ** 0.5)).sum()
    torch.testing.assert_close(prior_penalty(network), 0.5 * expected)


@pytest.mark.parametrize("randomness", [Dropout(), GaussianWeights()])
def test_randomness_acts_in_training_only(randomness):
    network, images = SmallConvNet((4,)).build(3, (3, 8, 8)).eval(), torch.rand(4, 3, 8, 8)
    before = network(images)
    randomness.add_to(network)
    torch.testing.assert_close(network(images), before)
    fresh = copy.deepcopy(network).train()
    assert not torch.equal(network.train()(images), fresh(images))


@pytest.mark.parametrize("renorm", [False, True])
def test_a_batch_norm_draw_is_a_training_pass_with_that_batch(renorm):
    pool, plain = torch.rand(10, 3, 8, 8), SmallConvNet((4, 4), batch_renorm=False).build(3, (3, 8, 8))
    plain(3 * pool)  # running statistics that are far from the batch's
    network = SmallConvNet((4, 4), batch_renorm=renorm).build(3, (3, 8, 8))
    network.load_state_dict(plain.state_dict(), strict=False)
    batch = pool[np.random.default_rng(0).choice(10, 4, replace=False)]
    draws = MonteCarloBatchNorm(network, 2, batch_size=4).fit(pool)(batch)
    torch.testing.assert_close(draws[:, 0], plain(batch).log_softmax(1), atol=1e-4, rtol=0)


@pytest.mark.parametrize("inside", [False, True])
def test_an_ensemble_of_augmentations_pools_the_mean_of_its_members_medians(inside):
    members, images = [nn.Sequential(nn.Flatten(), nn.Linear(4, 3)) for _ in range(3)], torch.rand(5, 1, 2, 2)
    augmented = partial(TestTimeAugmentation, augment=Augmentation(), draws=5)
    ensemble = Ensemble(map(augmented, members)) if inside else augmented(Ensemble(members))
    expected = torch.stack([each.pool(each(images)).exp() for each in map(augmented, members)]).mean(0)
    torch.testing.assert_close(ensemble.pool(ensemble(images)).exp(), expected)


@pytest.mark.parametrize("predictor", [MonteCarloDropout, Variational, MonteCarloBatchNorm])
def test_nothing_to_sample_is_an_error(predictor):
    with pytest.raises(InputError, match="to sample"):
        predictor(nn.Sequential(nn.Flatten(), nn.Dropout(0.0), nn.Linear(4, 2)))
