"""Each reported figure on eight images, worked out by hand."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from uq_lightning.core.record import Record
from uq_lightning.data import Classes
from uq_lightning.data.image_set import ImageSet
from uq_lightning.evaluations import Discrimination, Examples, Onsets, Referral
from uq_lightning.evaluations.context import EvaluationContext, evaluate
from uq_lightning.evaluations.recording import context_of_record
from uq_lightning.posthoc import TemperatureScaling
from uq_lightning.posthoc.applying import apply_step
from uq_lightning.tasks import Multiclass

LABELS = np.array([0, 0, 0, 0, 1, 1, 2, 2])
PREDICTED = np.array([0, 0, 0, 2, 1, 0, 2, 0])
IQR = np.array([0.1, 0.2, 0.6, 0.7, 0.3, 0.4, 0.5, 0.8])
MEDIANS = np.array([0.1, 0.2, 0.3, 0.7, 0.8, 0.4, 0.9, 0.15])


def context(labels=LABELS):
    images = replace(ImageSet.in_memory(torch.rand(8, 1, 4, 4)), labels=labels)
    log_probs, perfect = (np.log(0.1 + 0.7 * np.eye(3)[classes]) for classes in (PREDICTED, LABELS))
    scores = {"iqr": IQR, "draws": np.full(8, 4), "onset1_median": MEDIANS, "onset1_iqr": IQR[::-1]}
    scores["onset1_one_pass"] = 0.2 + 0.7 * (LABELS > 0)
    task = Multiclass(Classes(("0", "1", "2"), True, (1,)))
    values = {"log_probs": log_probs, "one_pass": perfect, "refer": IQR > 0.65, **scores}
    record = Record(task, images.ids, images.groups, labels, values, ranked_by="iqr")
    return EvaluationContext(
        SimpleNamespace(task=task, classes=task.classes, posthoc=(), predictor=None),
        images,
        200,
        record,
    )


@pytest.mark.parametrize(
    ("evaluation", "expected"),
    [
        (Discrimination(), {"accuracy": 5 / 8, "accuracy_one_pass": 1, "class_0/sensitivity": 3 / 4}),
        (Discrimination(), {"class_2/specificity": 5 / 6, "class_1/auc": 3 / 4, "class_1/auc_one_pass": 1}),
        (Onsets(), {"auc_onset1": 12 / 16, "auc_onset1_one_pass": 1, "auc_onset1_kept": 1}),
        (Onsets(), {"sensitivity_onset1": 1 / 2, "specificity_onset1": 3 / 4, "missed_onset1": 1 / 4}),
        (Onsets(), {"auc_onset1_gain@0.5": 1 / 4, "auc_onset1_gain_iqr@0.5": 1 / 2 - 3 / 4}),
        (Onsets(), {"auc_onset1_iqr@0.5": 1 / 2, "auc_onset1_over_one_pass": 12 / 16 - 1}),
        (Referral(), {"referred": 1 / 4, "error_kept": 1 / 6, "error_referred": 1, "errors_caught": 2 / 3}),
        (Referral(), {"error@0.5": 1 / 4, "error_ratio@0.5": 2 / 3, "aurc_one_pass": 0, "error_auc": 13 / 15}),
        (Referral(), {"aurc_gain": -(1 / 4 + 1 / 5 + 1 / 6 + 2 / 7 + 3 / 8) / 8, "uncertainty_wrong": 1.9 / 3}),
    ],
)
def test_figures(evaluation, expected):
    figures = evaluation(context()).flat("")
    assert {key: figures[key] for key in expected} == pytest.approx(expected)


def test_a_temperature_is_no_benefit_of_the_draws():
    log_probs, given = (3 * torch.randn(8, 3)).log_softmax(1).numpy(), context()
    record = apply_step(
        TemperatureScaling(9), replace(given.known.updated(log_probs=log_probs, one_pass=log_probs), ranked_by="margin")
    )
    assert np.array_equal(record.one_pass, record.log_probs)
    assert Referral()(replace(given, known=record)).flat("")["aurc_gain"] == 0


def test_confusion_rows_are_labels():
    assert Discrimination()(context()).charts["confusion"].counts.tolist() == [[3, 0, 1], [1, 1, 0], [1, 0, 1]]


def test_a_perfect_score_on_few_images_has_a_wide_interval():
    assert Discrimination()(context()).cells["accuracy_one_pass"].metric.interval == pytest.approx(
        (0.025 ** (1 / 8), 1)
    )


def test_an_absent_class_is_undefined_with_a_reason():
    metric = Discrimination()(context(LABELS.clip(max=1))).cells["class_2/auc"].metric
    assert metric.value is None
    assert "both positive and negative" in metric.reason


def test_without_labels_nothing_is_made_up():
    found = evaluate(Referral(), context(None))
    assert not found.cells
    assert "no labels" in found.notes[0]


def test_galleries():
    galleries = Examples(count=2, maps=False)(context()).galleries
    assert [[lines[0] for lines in gallery.texts] for gallery in galleries] == [["0", "1"], ["7", "3"], ["5", "3"]]


def test_a_model_without_skill_is_warned_of():
    def warnings(predicted):
        labels = np.arange(200) % 2
        record = Multiclass().record_of(0.1 + 0.8 * np.eye(2)[predicted], labels)
        return " ".join(
            Discrimination()(context_of_record(replace(record, task=Multiclass(Classes(("a", "b")))))).warnings
        )

    assert "names the class b for every image" in warnings(np.ones(200, int))
    assert "not shown to beat chance" in warnings(np.arange(200) // 100)
    assert not warnings(np.arange(200) % 2 * (np.arange(200) > 50))
