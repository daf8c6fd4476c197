import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.special import softmax

from uq_lightning.posthoc import Binning, ShiftCalibration


def level(*groups):
    """Rows whose label is class 0, from (top probability, images, how many of them are right)."""
    rows = []
    for top, count, right in groups:
        rest = (1 - top) / 2
        rows += [[top, rest, rest]] * right + [[rest, top, rest]] * (count - right)
    return np.log(rows)


CLEAN, SHIFTED = level((0.6, 2000, 1400), (0.9, 8000, 7600)), level((0.6, 8000, 3200), (0.9, 2000, 1200))
LABELS, BOTH = np.zeros(10_000, int), level((0.6, 1, 1), (0.9, 1, 1))


def test_binning_gives_each_bins_accuracy():
    assert Binning().fit(CLEAN, LABELS).apply(BOTH).numpy() == pytest.approx([0.7, 0.95], abs=1e-3)


def test_a_single_image_weighs_the_levels_by_how_often_they_give_its_probability():
    step = ShiftCalibration().fit([CLEAN, SHIFTED], LABELS)
    expected = [0.2 * 0.7 + 0.8 * 0.4, 0.8 * 0.95 + 0.2 * 0.6]
    assert step.apply(BOTH).numpy() == pytest.approx(expected, abs=1e-3)
    assert step.apply(SHIFTED)[-1] == step.apply(CLEAN)[-1]


def test_many_images_take_the_table_of_the_nearest_level():
    step = ShiftCalibration(many=True).fit([CLEAN, SHIFTED], LABELS)
    assert step.apply(CLEAN)[[0, -1]].numpy() == pytest.approx([0.7, 0.95], abs=1e-3)
    assert step.apply(SHIFTED)[[0, -1]].numpy() == pytest.approx([0.4, 0.6], abs=1e-3)


def test_the_other_classes_share_the_rest_in_proportion():
    revised = Binning(accuracies=(0.6,)).calibrated(torch.tensor([[0.15, 0.8, 0.05]]).log())
    torch.testing.assert_close(revised.exp(), torch.tensor([[0.3, 0.6, 0.1]]))


@given(
    arrays(np.float32, st.tuples(st.integers(1, 9), st.integers(2, 5)), elements=st.floats(-200, 200, width=32)),
    st.floats(0, 0.9999),
)
def test_a_table_keeps_the_prediction_and_gives_probabilities(logits, accuracy):
    step = Binning(accuracies=(accuracy,))
    revised = step.calibrated(torch.from_numpy(logits)).numpy()
    assert (revised.argmax(1) == logits.argmax(1)).all()
    assert np.exp(revised).sum(1) == pytest.approx(1, abs=1e-5)
    assert softmax(revised, axis=1).max(1) == pytest.approx(step.apply(logits).numpy(), abs=1e-5)


@given(arrays(np.float32, (12, 3), elements=st.sampled_from([0, 1, 50, 1000])), st.integers(1, 20))
def test_ties_and_certainty_leave_the_table_finite(logits, bins):
    confidence = Binning(bins).fit(logits, logits.argmax(1)).apply(logits)
    assert ((confidence > 1 / 3) & (confidence < 1)).all()
