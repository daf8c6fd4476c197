import numpy as np
import pytest
from scipy.special import log_softmax

from uq_lightning.errors import InputError
from uq_lightning.posthoc import ShiftTemperature, TemperatureScaling


def logits(labels, signal=2.0, seed=0, classes=3):
    """Of 2 x for x ~ N(signal × one-hot, I). The true posterior is softmax(signal × x): a temperature of 2 / signal."""
    return 2 * (signal * np.eye(classes)[labels] + np.random.default_rng(seed).normal(size=(len(labels), classes)))


LABELS = np.arange(6000) % 3
STEP = ShiftTemperature().fit([logits(LABELS, signal) for signal in (2, 1.5, 1, 0.7)], LABELS)


def temperature(rows, step=STEP):
    found = step.apply(rows).numpy()
    return np.ptp(rows[0]) / np.ptp(found[0])


@pytest.mark.parametrize("signal", [2, 1.2, 0.8])
def test_it_finds_the_true_temperature_without_labels(signal):
    assert temperature(logits(LABELS, signal, seed=1)) == pytest.approx(2 / signal, rel=0.15)


@pytest.mark.parametrize("labels", [LABELS % 2, 0 * LABELS], ids=["two classes", "one class"])
def test_another_mix_of_classes_is_no_shift(labels):
    assert STEP.distance(logits(labels, seed=1)) < 0.1 * STEP.distance(logits(labels, 1, seed=1))


def test_small_clean_inputs_mostly_keep_the_clean_temperature():
    assert np.mean([STEP.distance(logits(LABELS[:32], seed=seed)) == 0 for seed in range(100)]) > 0.6


def test_two_classes_are_enough():
    step = ShiftTemperature().fit([logits(LABELS % 2, signal, classes=2) for signal in (2, 1)], LABELS % 2)
    assert step.distance(logits(0 * LABELS, seed=1, classes=2)) < 0.3 * step.farthest


def test_it_does_not_extrapolate():
    wild = 50 * logits(LABELS, 0.1)
    assert STEP.distance(wild) > STEP.farthest
    assert temperature(wild) == pytest.approx(temperature(logits(LABELS, 0.7)))


def test_corruptions_that_change_nothing_give_temperature_scaling():
    rows = logits(LABELS, 1)
    step, plain = ShiftTemperature().fit([rows, rows], LABELS), TemperatureScaling().fit(rows, LABELS)
    assert step.apply(3 * rows).numpy() == pytest.approx(log_softmax(3 * rows / plain.temperature, 1))


def test_what_it_cannot_fit_is_named():
    assert STEP.warning() is None
    assert "lacks a class" in ShiftTemperature().fit([logits(LABELS % 2)] * 2, LABELS % 2).warning()
    with pytest.raises(InputError, match="too small"):
        ShiftTemperature().fit([logits(LABELS[:9])] * 2, LABELS[:9])
    with pytest.raises(InputError, match="up to 20 classes"):
        ShiftTemperature().fit([logits(LABELS, classes=21)] * 2, LABELS)
    with pytest.raises(InputError, match="must be fitted"):
        ShiftTemperature().apply(logits(LABELS))
