"""What the calibration callback adds to a validation."""

import logging
import warnings
from functools import partial

import lightning
import torch
import torchvision
from contest import Contest

import uq_lightning as uq


class Stock(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model, self.outputs = torchvision.models.resnet18(num_classes=10), []

    def forward(self, images):
        return self.model(images)

    def on_validation_start(self):
        self.outputs = []

    def validation_step(self, batch, batch_idx):
        self.outputs.append(self(batch[0]))
        self.log("val/loss", torch.nn.functional.cross_entropy(self.outputs[-1], batch[1]))


def calibration(bench):
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", "(?s).*(does not have many workers|LeafSpec)")
    count, module = bench.sized(128 if bench.device.type == "cpu" else 2048, 2), Stock()
    images, labels = torch.rand(count, 3, 224, 224), torch.randint(10, (count,))
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(images, labels), 32)

    def validation(*callbacks):
        quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        trainer = lightning.Trainer(accelerator=bench.device.type, devices=1, callbacks=list(callbacks), **quiet)
        return partial(trainer.validate, module, loader, verbose=False)

    ours = validation(uq.callbacks.Calibration())
    (figures,) = ours()
    expected = uq.metrics.expected_calibration_error(torch.cat(module.outputs).softmax(1), labels)
    assert abs(figures["val/ece"] - expected) < 1e-5, (figures, expected)
    work = f"Validating ResNet18 on {count} images, with the calibration callback"
    yield Contest(work, ours, {"Without it": (validation(), 1 / 1.05)})
