import numpy as np
import pytest
import torch

from uq_lightning.posthoc import ConformalSets


def examples(random, count):
    """An overconfident model: the labels follow flatter probabilities than it claims."""
    logits = random.normal(size=(count, 4)) + np.array([1, 0, 0, -1])
    return 3 * logits, (logits + random.gumbel(size=logits.shape)).argmax(1)


@pytest.mark.parametrize("score", ["threshold", "aps", "raps"])
@pytest.mark.parametrize(("coverage", "expected"), [(0.9, 19 / 21), (0.95, 20 / 21)])
def test_coverage_with_twenty_points_is_the_rank_over_n_plus_one(score, coverage, expected):
    random, covered = np.random.default_rng(0), []
    for _ in range(1000):
        logits, labels = examples(random, 70)
        sets = ConformalSets(coverage, score).fit(logits[:20], labels[:20]).apply(logits[20:])
        covered.append(sets[range(50), labels[20:]].double().mean())
    assert np.mean(covered) == pytest.approx(expected, abs=0.007)


def test_per_class_covers_the_rare_class_too():
    (logits, labels), (new, truth) = (examples(np.random.default_rng(seed), 20_000) for seed in (0, 1))
    overall, each = (ConformalSets(per_class=flag).fit(logits, labels).apply(new).numpy() for flag in (False, True))
    assert overall[truth == 3, 3].mean() < 0.8
    assert [each[truth == label, label].mean() for label in range(4)] == pytest.approx([0.9] * 4, abs=0.025)


@pytest.mark.parametrize("score", ["threshold", "aps", "raps"])
def test_too_few_patients_give_every_class(score):
    logits, labels = examples(np.random.default_rng(0), 190)
    few = ConformalSets(0.95, score).fit(logits, labels, groups=np.arange(190) % 18)
    assert few.apply(torch.tensor([[0, -torch.inf, -50, -3]])).all()
    assert "takes 19" in few.warning()
    assert ConformalSets(0.95, score).fit(logits, labels, groups=np.arange(190) % 19).warning() is None


@pytest.mark.parametrize(
    ("score", "threshold", "members"),
    [("threshold", -np.log(0.25), [0, 1, 1, 0]), ("aps", 0.85, [1, 1, 1, 0]), ("raps", 0.85, [0, 1, 1, 0])],
)
def test_sets_by_hand(score, threshold, members):
    step = ConformalSets(score=score, penalty=0.1, thresholds=(threshold,) * 4)
    assert step.apply(np.log([[0.15, 0.5, 0.3, 0.05]])).int().tolist() == [members]
