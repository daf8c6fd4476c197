import copy
from functools import partial

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

from uq_lightning.core.probabilities import margin_uncertainty
from uq_lightning.data import Augmentation, Classes
from uq_lightning.nn import Dropout, GaussianWeights, SmallConvNet
from uq_lightning.predictors import (
    Ensemble,
    MonteCarloBatchNorm,
    MonteCarloDropout,
    NoiseAverage,
    OnePass,
    TestTimeAugmentation,
    Variational,
)
from uq_lightning.tasks import Multiclass

augmented = partial(TestTimeAugmentation, augment=Augmentation(), draws=6)
PREDICTORS = [
    (OnePass, 1),
    (augmented, 6),
    (partial(NoiseAverage, sigma=0.2, draws=6), 6),
    (partial(augmented, augment=lambda images: images + 0.1 * torch.randn_like(images)), 6),
    (lambda network: augmented(augmented(network, draws=2, seed=1)), 12),
    (partial(MonteCarloDropout, draws=6), 6),
    (partial(MonteCarloDropout, draws=6, last_layer=True), 6),
    (partial(Variational, draws=6), 6),
    (partial(Variational, draws=6, last_layer=True), 6),
    (lambda network: MonteCarloBatchNorm(network, 6, batch_size=2).fit(torch.rand(40, 3, 64, 64)), 6),
    (lambda network: Ensemble([network, SmallConvNet((4,)).build(3, (3, 64, 64))]), 2),
    (lambda network: Ensemble([augmented(network), augmented(network, seed=1)]), 12),
    (lambda network: MonteCarloDropout(augmented(network), 2), 12),
]


@pytest.mark.parametrize(("wrap", "draws"), PREDICTORS)
def test_contract(wrap, draws):
    network, images = SmallConvNet((4,), dropout=0.5).build(3, (3, 64, 64)), torch.rand(13, 3, 64, 64)
    Dropout(last_layer=True).add_to(network)
    GaussianWeights().add_to(network)
    predictor, state, stream = wrap(network), copy.deepcopy(network.state_dict()), torch.get_rng_state()
    result = predictor(images)
    assert result.shape == (13, draws, 3)
    assert len(result[0].unique(dim=0)) == draws
    torch.testing.assert_close(result.exp().sum(2), torch.ones(13, draws))
    torch.testing.assert_close(predictor.pool(result).exp().sum(1), torch.ones(13))
    torch.testing.assert_close(predictor(images[[11, 2]]), result[[11, 2]])
    assert all(layer.training for layer in network.modules())
    torch.testing.assert_close(network.state_dict(), state)
    assert torch.equal(torch.get_rng_state(), stream)


def test_more_draws_extend_the_same_sequence():
    network, images = SmallConvNet((4,)).build(3, (3, 8, 8)), torch.rand(2, 3, 8, 8)
    torch.testing.assert_close(augmented(network, draws=20)(images)[:, :6], augmented(network)(images))


@pytest.mark.parametrize("count", [5, 8])
def test_reduction_matches_numpy(count):
    draws = torch.randn(7, count, 4).log_softmax(2)
    probs = draws.double().exp().numpy()
    values = Multiclass(Classes(tuple("0123"), ordered=True, onsets=(2,))).summarise(augmented(nn.Identity()), draws)
    medians, diseased = np.median(probs, 1), probs[..., 2:].sum(2)
    expected = {
        "log_probs": np.log(medians / medians.sum(1, keepdims=True)),
        "iqr": stats.iqr(probs, 1)[range(7), medians.argmax(1)],
        "mutual_information": stats.entropy(probs.mean(1), axis=1) - stats.entropy(probs, axis=2).mean(1),
        "onset2_median": np.median(diseased, 1),
        "onset2_iqr": stats.iqr(diseased, 1),
    }
    for name, value in expected.items():
        assert values[name].numpy() == pytest.approx(value, abs=1e-6), name


def test_very_sure_images_do_not_tie():
    logits = torch.tensor([[[50.0, 0], [51, 0]], [[60, 0], [61, 0]]])
    values = Multiclass().summarise(augmented(nn.Identity()), logits.log_softmax(2))
    margins = margin_uncertainty(values["log_probs"].double().exp().numpy())
    assert values["iqr"].tolist() == pytest.approx((np.exp([-50, -60]) - np.exp([-51, -61])) / 2, rel=1e-4, abs=0)
    assert margins[0] / margins[1] == pytest.approx(np.exp(10), rel=1e-4)
