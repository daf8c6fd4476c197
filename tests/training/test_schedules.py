import pytest

from uq_lightning.training import Cosine, StepDecay


def test_step_decay_is_the_papers_at_any_length():
    assert [StepDecay()(step, 10**6) for step in (24_999, 25_000, 75_000)] == pytest.approx([1, 0.96, 0.96**3])
    assert StepDecay()(75, 1000) == pytest.approx(0.96**3)


def test_cosine():
    assert [Cosine(0.1)(step, 100) for step in (0, 9, 55, 100)] == pytest.approx([0.1, 1, 0.5, 0])
