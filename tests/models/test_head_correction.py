import numpy as np
import pytest
import torch
from sklearn.linear_model import LinearRegression, Ridge

from uq_lightning.models.head_correction import Correction
from uq_lightning.posthoc import OperatingPoint


@pytest.mark.parametrize("each", [False, True])
def test_a_correction_is_ridge_regression_on_what_the_earlier_head_leaves(each):
    features, earlier, groups = 3 * torch.randn(40, 60) + 1, torch.randn(1, 60), np.arange(40) // 2
    targets = (0.3 * features @ earlier.T + features[:, :1] + 2).double()
    ridge = Correction(features, groups, earlier)
    fit = ridge.fit_each(targets, torch.ones(40, 1, dtype=bool), 0.5) if each else ridge.fit(targets, 0.5)

    rows, scores = ridge.spectrum.standardised(features).numpy(), (features @ earlier.T).numpy()
    base = LinearRegression().fit(scores, targets).predict(scores)
    left = targets.numpy() - base

    def corrected(kept):
        return base[:, 0] + Ridge(alpha=0.5 * 60).fit(rows[kept], left[kept, 0]).predict(rows)

    assert rows @ fit.weights[0].numpy() + fit.offset.item() == pytest.approx(corrected(groups >= 0), abs=1e-3)
    assert fit.scores[groups == 7, 0].numpy() == pytest.approx(corrected(groups != 7)[groups == 7], abs=1e-3)


@pytest.mark.parametrize("figure", ["sensitivity", "specificity"])
def test_an_interpolated_threshold_reaches_its_level_without_passing_it_by_a_whole_rank(figure):
    """With 28 patients, the second lowest gives 27 / 29."""
    scores, ill = np.random.default_rng(0).random((2000, 28)), np.full(28, figure == "sensitivity")
    thresholds = [OperatingPoint(figure, 0.9).fit(each, ill, interpolate=True).threshold for each in scores]
    assert 0.9 - 0.003 < (1 - np.mean(thresholds) if ill[0] else np.mean(thresholds)) < 0.905
