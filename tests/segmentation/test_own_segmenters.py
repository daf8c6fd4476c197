"""The callbacks and `uq.evaluate` on anyone's segmentation module."""

import lightning
import pytest
import torch
from PIL import Image
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

import uq_lightning as uq
from uq_lightning.core.errors import InputError

TASK = uq.tasks.Segmentation(ignore=255)
QUIET = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False, "accelerator": "cpu"}
pytestmark = pytest.mark.filterwarnings("ignore::lightning.fabric.utilities.warnings.PossibleUserWarning")


def enlarged(logits):
    return F.interpolate(logits, (8, 12), mode="bilinear")


LOSSES = {
    "plain": lambda logits, masks: F.cross_entropy(enlarged(logits), masks, ignore_index=255),
    "in rows": lambda logits, masks: F.cross_entropy(
        enlarged(logits).permute(0, 2, 3, 1)[masks != 255], masks[masks != 255]
    ),
    "soft dice": lambda logits, masks: (enlarged(logits).softmax(1)[:, 1] * (masks == 1)).mean(),
    "accuracy": lambda logits, masks: (enlarged(logits).argmax(1) == masks).float().mean(),
}


class Segmenter(lightning.LightningModule):
    def __init__(self, loss=LOSSES["plain"]):
        super().__init__()
        self.layer, self.loss, self.passes = torch.nn.Conv2d(3, 3, 2, 2), loss, 0

    def forward(self, images):
        self.passes += len(images)
        return {"out": 9 * self.layer(images), "aux": images}

    def validation_step(self, batch, number):
        self.log("loss", self.loss(self(batch["image"])["out"], batch["mask"]), batch_size=len(batch["mask"]))


@pytest.fixture
def items():
    masks = torch.randint(3, (10, 8, 12))
    masks[:, -1] = 255
    return [{"image": torch.rand(3, 8, 12), "mask": mask} for mask in masks]


def validated(module, items, *callbacks):
    return lightning.Trainer(callbacks=list(callbacks), **QUIET).validate(module, DataLoader(items, 4), verbose=False)[
        0
    ]


@pytest.mark.parametrize("loss", LOSSES)
def test_a_callback_takes_the_steps_own_outputs(items, loss):
    module = Segmenter(LOSSES[loss])
    evaluations = [uq.evaluations.Discrimination(), uq.evaluations.Calibration()]
    found = validated(module, items, uq.callbacks.Evaluate(evaluations, task=TASK))
    assert module.passes == len(items)
    expected = uq.evaluate(module, items, task=TASK)
    for key in ("dice", "miou", "ece", "nll"):
        assert found[f"val/{key}"] == pytest.approx(expected[f"test/{key}"], abs=1e-6)
    assert loss != "plain" or found["val/nll"] == pytest.approx(found["loss"], abs=1e-5)


def test_a_step_that_scores_other_outputs_or_labels_is_refused(items):
    others = {
        "other outputs": lambda logits, masks: LOSSES["plain"](logits / 3, masks),
        "other labels": lambda logits, masks: LOSSES["plain"](logits, masks.flip(2)),
    }
    for message, loss in others.items():
        with pytest.raises(InputError, match=message):
            validated(Segmenter(loss), items, uq.callbacks.Calibration(task=TASK))


def test_a_callback_that_runs_the_network_afterwards_still_has_the_masks(items):
    module, evaluations = Segmenter(), [uq.evaluations.Discrimination(), uq.evaluations.Examples()]
    found = validated(module, items, uq.callbacks.Evaluate(evaluations, task=TASK))
    assert found["val/miou"] == pytest.approx(uq.evaluate(module, items, task=TASK)["test/miou"])
    assert validated(module, items, uq.callbacks.Calibration(task=TASK))["val/miou"] == found["val/miou"]


def test_one_logit_and_masks_as_pictures(tmp_path):
    images, network = torch.rand(6, 1, 8, 12), torch.nn.Conv2d(1, 1, 1)
    torch.nn.init.constant_(network.weight, 20), torch.nn.init.constant_(network.bias, -10)
    as_floats = TensorDataset(images, (images > 0.5).float())
    as_pictures = [(image, Image.fromarray((image[0] > 0.5).byte().numpy())) for image in images]
    for number, data in enumerate((as_floats, as_pictures)):
        assert uq.evaluate(network, data, tmp_path / str(number), task=TASK)["test/dice"] == 1
    assert "Confident failures" in (tmp_path / "1" / "report.html").read_text(encoding="utf-8")


def test_a_value_that_is_no_class_and_probabilities_are_refused(items):
    with pytest.raises(InputError, match=r"Segmentation\(ignore=255\)"):
        uq.evaluate(Segmenter(), items, task=uq.tasks.Segmentation())
    with pytest.raises(InputError, match="gives probabilities"):
        uq.evaluate(torch.nn.Sequential(torch.nn.Conv2d(3, 3, 1), torch.nn.Softmax(1)), items, task=TASK)


def test_our_module_trains_a_users_network(items):
    network = torch.nn.Conv2d(3, 3, 1)
    network.task = TASK
    data = DataLoader([(item["image"], item["image"].argmax(0)) for item in items], 5)
    optimizer, turning = lambda weights: torch.optim.Adam(weights, 0.5), uq.data.Augmentation(vertical_flip=0.5)
    module = uq.training.ClassifierModule(network, optimizer, augmentation=turning)
    trainer = lightning.Trainer(max_steps=30, enable_model_summary=False, **QUIET)
    trainer.fit(module, data)
    assert trainer.validate(module, data, verbose=False)[0]["val/miou"] > 0.9
