from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import log_softmax, softmax

from uq_lightning.core.errors import InputError
from uq_lightning.core.settings import describe, rebuild
from uq_lightning.posthoc import ShiftTemperature, TemperatureScaling
from uq_lightning.posthoc.applying import apply_step, fit_step
from uq_lightning.tasks import Multiclass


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


PATIENTS = np.arange(60).repeat(8)


def clinic(seed, signal=2.0, correlation=0.8):
    """The record of sixty patients with eight images each."""
    random = np.random.default_rng(seed)
    shared, own = random.normal(size=(60, 3))[PATIENTS], random.normal(size=(480, 3))
    rows = signal * np.eye(3)[PATIENTS % 3] + np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * own
    return replace(Multiclass().record_of(softmax(2 * rows, 1), PATIENTS % 3), groups=PATIENTS)


def fitted(seed, correlation=0.8):
    step = ShiftTemperature()
    fit_step(step, clinic(seed, 2, correlation), [clinic(seed, signal, correlation) for signal in (1.4, 0.8)])
    return rebuild(describe(step))


def test_clean_patients_are_not_taken_for_shifted():
    # With images as independent, nine in ten of the clean inputs are. With one image each, about two are.
    steps = {seed: fitted(seed) for seed in range(40)}
    for signal, least, most in ((2, 0, 0.35), (0.8, 0.85, 1)):
        shifted = [step.distance(clinic(100 + seed, signal).log_probs, PATIENTS) > 0 for seed, step in steps.items()]
        assert least <= np.mean(shifted) <= most


def test_a_patient_counts_once_where_the_fit_had_one_image_of_each():
    step = ShiftTemperature().fit([clinic(0, signal).log_probs[::8] for signal in (2, 1)], np.arange(60) % 3)
    single = clinic(1, 0.3).log_probs[::8]
    assert step.distance(single.repeat(8, 0), PATIENTS) == pytest.approx(step.distance(single))
    assert step.distance(single.repeat(8, 0)) > step.distance(single) > 0


def test_images_that_are_not_alike_count_in_full():
    assert sum(fitted(0, correlation=0).counts) > 400
    assert sum(fitted(0, correlation=1).counts) == pytest.approx(60)


def test_an_input_that_names_no_patients_is_taken_to_be_like_the_fit():
    step, named = fitted(0), clinic(1, 0.8)
    unnamed = replace(named, groups=np.arange(480))
    strangers = replace(unnamed, columns=pd.DataFrame({"patient": unnamed.ids}))
    as_patients, as_strangers = (step.distance(named.log_probs, each.groups) for each in (named, strangers))
    assert as_patients < as_strangers - 0.01
    for record, distance in ((named, as_patients), (unnamed, as_patients), (strangers, as_strangers)):
        assert f"are {distance:.2f} from clean" in apply_step(step, record).notes[0]
