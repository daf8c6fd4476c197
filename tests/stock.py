"""What a user has before they meet this package: a network, a LightningModule and loaders."""

import lightning
import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

import uq_lightning as uq

MEAN, STD = torch.tensor([0.4, 0.5, 0.6]), torch.tensor([0.2, 0.25, 0.3])
GENTLE = uq.data.Augmentation(crop=0, brightness=0.1, hue=0, saturation=(1, 1), contrast=(1, 1), rotation=0)


def examples(count=21, seed=0):
    """Images that are not square, whose label is mostly their brightest channel."""
    generator = torch.Generator().manual_seed(seed)
    images = torch.rand(count, 3, 1, 1, generator=generator) * torch.rand(count, 3, 4, 6, generator=generator)
    labels = images.mean((2, 3)).argmax(1)
    labels[::4] = (labels[::4] + 1) % 3
    return images, labels


def normalise(images):
    return (images - MEAN.view(3, 1, 1).to(images)) / STD.view(3, 1, 1).to(images)


def loader(*tensors, size=8):
    return DataLoader(TensorDataset(*(tensors or examples())), size)


def network(classes=3):
    """Mostly right, not indifferent to a flip, and with layers that behave otherwise in training."""
    head, generator = nn.Linear(72, classes), torch.Generator().manual_seed(1)
    with torch.no_grad():
        head.weight.copy_(torch.eye(3)[:classes].repeat_interleave(24, 1) / 2)
        head.weight += 0.1 * torch.randn(classes, 72, generator=generator)
        head.bias.zero_()
    return nn.Sequential(nn.BatchNorm2d(3), nn.Flatten(), nn.Dropout(0.2), head)


class Stream(IterableDataset):
    def __init__(self, *tensors):
        self.tensors = tensors

    def __iter__(self):
        return zip(*self.tensors, strict=True)


class Stock(lightning.LightningModule):
    def __init__(self, model=None):
        super().__init__()
        self.model = model or network()

    def forward(self, images):
        return self.model(images)

    def training_step(self, batch):
        return nn.functional.cross_entropy(self(batch[0]), batch[1])

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        self(batch[0])

    def test_step(self, batch, batch_idx):
        self.validation_step(batch, batch_idx)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def trainer(*callbacks, **options):
    quiet = dict.fromkeys(("enable_checkpointing", "enable_model_summary", "enable_progress_bar", "logger"), False)
    return lightning.Trainer(callbacks=list(callbacks), **quiet | {"accelerator": "cpu", "devices": 1} | options)


def validated(module, data, *callbacks, **options):
    found = trainer(*callbacks, **options).validate(module, data, verbose=False)
    return {key: value for each in found for key, value in each.items()}


def three(**options):
    return [
        uq.callbacks.Calibration(**options),
        uq.callbacks.TestTimeAugmentation(GENTLE, draws=5, **options),
        uq.callbacks.CertifiedAccuracy(sigma=0.25, radii=[0.1], draws=200, **options),
    ]


def by_hand(logits, labels, prefix="val/"):
    """ECE in 15 bins, NLL and the Brier score, from their definitions."""
    probs, labels = logits.detach().double().softmax(1).numpy(), labels.numpy()
    gaps, bins = (probs.argmax(1) == labels) - probs.max(1), np.ceil(15 * probs.max(1))
    return {
        f"{prefix}ece": sum(abs(gaps[bins == each].sum()) for each in set(bins)) / len(labels),
        f"{prefix}nll": -np.log(probs[np.arange(len(labels)), labels]).mean(),
        f"{prefix}brier": ((probs - np.eye(probs.shape[1])[labels]) ** 2).sum(1).mean(),
    }


def among(figures, expected):
    return {key: float(figures[key]) for key in expected}
