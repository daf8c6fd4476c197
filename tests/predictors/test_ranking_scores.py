"""Which score a user's own predictor may name as its uncertainty."""

from dataclasses import replace

import pytest

import uq_lightning as uq
from uq_lightning.tasks import Multiclass

RECORD = Multiclass().record_of([[0.9, 0.1], [0.4, 0.6]], labels=[0, 0])


@pytest.mark.parametrize("name", ["confidence", "errors", "predicted", "probs", "uncertainty"])
def test_a_column_that_is_no_uncertainty_cannot_rank(name):
    """`confidence` would refer the surest images, and `errors` would rank by the labels."""
    with pytest.raises(uq.InputError, match="no score called"):
        _ = replace(RECORD, ranked_by=name).uncertainty


def test_a_further_score_does_not_replace_the_tasks_own():
    assert RECORD.updated(margin=RECORD.confidence).uncertainty == pytest.approx([0.2, 0.8])
