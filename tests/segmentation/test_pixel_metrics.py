"""The metrics of masks against torchmetrics and their definitions, and the outer masks against MAPIE."""

import numpy as np
import pytest
import torch
from mapie.risk_control import SemanticSegmentationController
from torch.nn import functional as F
from torch.utils.data import TensorDataset
from torchmetrics.functional import classification, segmentation

import uq_lightning as uq
from uq_lightning.metrics import pixels
from uq_lightning.tasks.segmentation.exported import expected_dice
from uq_lightning.tasks.segmentation.steps import THRESHOLDS, OuterMasks, PixelTemperature


def scene(classes, count=6, size=(20, 28)):
    labels = torch.randint(classes, (count, *size))
    return 2 * torch.randn(count, classes, *size) + 2 * F.one_hot(labels).movedim(-1, 1), labels


def measured(logits, labels, **task):
    data = TensorDataset(logits, labels)
    with pytest.warns(UserWarning, match="not in"):  # the images are the logits
        return uq.evaluate(torch.nn.Identity(), data, task=uq.tasks.Segmentation(**task))


@pytest.mark.parametrize("classes", [2, 5])
def test_the_metrics_are_those_of_torchmetrics(classes, monkeypatch):
    monkeypatch.setitem(pixels._VALUES_AT_ONCE, "cpu", 1)  # several parts of an image
    logits, labels = scene(classes, size=(40, 30))
    labels[:, :3] = 255
    found, given = measured(logits, labels, ignore=255), (logits, labels, classes)
    probs, truth = logits.softmax(1).movedim(1, -1)[labels != 255], labels[labels != 255]
    own = (classification.binary_calibration_error(probs[:, each], (truth == each).long()) for each in range(classes))
    expected = {
        "miou": classification.multiclass_jaccard_index(*given, ignore_index=255),
        "class_1/iou": classification.multiclass_jaccard_index(*given, "none", ignore_index=255)[1],
        "class_1/dice": classification.multiclass_f1_score(*given, "none", ignore_index=255)[1],
        "ece": classification.multiclass_calibration_error(probs, truth, classes),
        "classwise_ece": sum(own) / classes,
        "nll": F.cross_entropy(logits, labels, ignore_index=255),
        "brier": (probs - F.one_hot(truth)).square().sum(1).mean(),
    }
    for key, value in expected.items():
        assert found[f"test/{key}"] == pytest.approx(value.item(), abs=2e-5), key
        assert found[f"test/{key}_low"] <= found[f"test/{key}_high"]


@pytest.mark.parametrize(("classes", "background"), [(2, False), (4, True)])
def test_dice_is_that_of_torchmetrics(classes, background):
    logits, labels = scene(classes)
    by_image = segmentation.dice_score(logits.argmax(1), labels, classes, background, "macro", "index")
    assert measured(logits, labels)["test/dice"] == pytest.approx(by_image.mean().item())


def test_an_empty_mask_is_right_or_wrong_as_a_whole():
    logits, labels = torch.zeros(3, 2, 4, 4), torch.zeros(3, 4, 4, dtype=torch.long)
    logits[:, 1], logits[1, 1, 0, 0], labels[2, 0, 0] = -9, 9, 1
    assert measured(logits, labels)["test/dice"] == pytest.approx(1 / 3)


def test_a_tie_goes_to_the_first_class():
    counts = pixels.count_pixels(torch.zeros(20, 2, 2), torch.zeros(2, 2, dtype=torch.long))
    assert pixels.overlaps(counts.top.numpy(), counts.classwise.numpy())[:2].tolist() == [[4, 4, 4], [0, 0, 0]]


def test_the_expected_dice_is_that_of_masks_drawn_from_the_probabilities():
    logits = torch.stack([torch.zeros(60, 60), 2 * torch.randn(60, 60)])
    probs, mask = logits.softmax(0)[1], logits[1] > 0
    drawn = torch.rand(200, 60, 60) < probs
    dice = 2 * (drawn & mask).sum((1, 2)) / (drawn.sum((1, 2)) + mask.sum())
    masses = pixels.count_pixels(logits, None).masses.numpy()
    assert expected_dice(masses[None, 1:]) == pytest.approx(dice.mean().item(), abs=2e-3)


def test_the_temperature_is_the_one_that_the_logits_were_multiplied_by():
    logits, step = 2 * torch.randn(8, 3, 64, 64), PixelTemperature()
    labels = torch.distributions.Categorical(logits=logits.movedim(1, -1)).sample()
    labels[:, :9] = pixels.IGNORED
    samples = list(map(step.sample, 2.5 * logits, labels))
    step.fit(**{name: np.stack([each[name] for each in samples]) for name in samples[0]})
    assert step.temperature == pytest.approx(2.5, rel=0.03)


def objects(count, luck=None):
    """Some images' objects are far harder to see than others'."""
    labels = (torch.rand(count, 12, 12) < 0.3).long()
    luck = torch.randn(count) if luck is None else luck
    return (torch.randn(count, 12, 12) + labels * (2.5 + luck[:, None, None]) - 2).sigmoid(), labels


def levels(step, probs, labels):
    both = torch.stack([1 - probs, probs], 1)
    return np.stack(
        [step.histograms(step.levels(own, own.argmax(0)), truth) for own, truth in zip(both, labels, strict=True)]
    )


def test_the_outer_masks_are_those_of_mapie():
    (probs, labels), step = objects(60), OuterMasks(0.1, chosen=(1,))
    found = levels(step, probs, labels)
    step.fit(found, np.arange(60))
    theirs = SemanticSegmentationController(lambda each: each, method="crc", predict_params=THRESHOLDS)
    theirs.calibrate(probs[:, None].numpy(), labels[:, None].numpy())
    assert 0 < step.threshold == theirs.best_predict_param.item() < 0.5
    masks = theirs.predict(probs[:, None].numpy())
    assert step.apply(found)[..., 0].sum(1).tolist() == masks.sum((1, 2, 3)).tolist()


def test_the_bound_holds_over_repeats_and_counts_a_sequence_once():
    step, missed = OuterMasks(0.2, chosen=(1,)), {"sequences": [], "frames": []}
    found = levels(step, *objects(4 * 500, torch.randn(500).repeat_interleave(4))).reshape(500, 4, 3, -1)
    new = found[:, :, 0].sum(1)
    by_level = ((new.cumsum(1) - new) / new.sum(1, keepdims=True)).mean(0)
    for seed in range(300):
        frames = found[np.random.default_rng(seed).choice(500, 8)].reshape(32, 3, -1)
        for name, groups in {"sequences": np.arange(8).repeat(4), "frames": np.arange(32)}.items():
            missed[name].append(by_level[step.fit(frames, groups).level])
    assert 0.09 < np.mean(missed["sequences"]) < 0.2
    assert np.mean(np.greater(missed["frames"], 0.2)) > 1.5 * np.mean(np.greater(missed["sequences"], 0.2))


def test_too_few_patients_give_the_whole_picture():
    step = OuterMasks(0.1, chosen=(1,))
    found = levels(step, *objects(8))
    assert step.fit(found, np.arange(8)).apply(found)[..., 0].sum(1).tolist() == [144] * 8
    assert "at least 9" in step.warning()


def test_logits_with_channels_last_and_a_gradient_are_counted_alike():
    logits, labels = 3 * torch.randn(9, 7, 5).permute(2, 0, 1), torch.randint(-1, 5, (9, 7))
    expected = pixels.count_pixels(logits.contiguous(), labels)
    torch.testing.assert_close(pixels.count_pixels(logits.requires_grad_(), labels), expected, atol=1e-5, rtol=1e-5)
