"""Each figure's influence, against what leaving an image out does to it."""

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, cohen_kappa_score, roc_auc_score

from uq_lightning.metrics import area_under_risk_coverage, influence

RANDOM = np.random.default_rng(0)
GRADES = RANDOM.integers(0, 4, 1000)
SCORES = GRADES + RANDOM.normal(size=1000)
DOUBT = RANDOM.random(1000)
ERRORS = RANDOM.random(1000) < DOUBT / 2


@pytest.mark.parametrize(
    ("linearise", "figure", "columns"),
    [
        (influence.of_auc, lambda scores, truth: roc_auc_score(truth, scores), (SCORES.round(), GRADES > 2)),
        (
            influence.of_average_precision,
            lambda scores, truth: average_precision_score(truth, scores),
            (SCORES.round(1), GRADES > 1),
        ),
        (
            influence.of_kappa,
            lambda *grades: cohen_kappa_score(*grades, weights="quadratic"),
            (SCORES.clip(0, 3).astype(int), GRADES),
        ),
        (influence.of_proportion, lambda hits, among: hits[among].mean(), (ERRORS, GRADES > 1)),
        (influence.of_risk_coverage, area_under_risk_coverage, (DOUBT, ERRORS)),
        (influence.of_risk_coverage, area_under_risk_coverage, (DOUBT.round(1), ERRORS)),
    ],
)
def test_influence_is_what_an_image_adds(linearise, figure, columns):
    found, whole = linearise(*columns), figure(*columns)
    added = np.array([whole - figure(*(np.delete(column, row) for column in columns)) for row in range(40)])
    assert found.value == pytest.approx(whole)
    assert found.influence.sum() == pytest.approx(0, abs=1e-3)
    assert found.influence[:40] == pytest.approx(added, abs=0.05 * added.std())
