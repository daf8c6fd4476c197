"""The two familiarity checks on the same features, for near and far shifts.

A small network learns seven of ten classes. The other three, and corruptions, are the near shifts.

Usage: python scripts/studies/feature_flow.py FASHION_MNIST_FOLDER FOLDER_OF_OTHER_IMAGES [STEPS]
"""

import sys
from pathlib import Path

import lightning
import numpy as np
import torch
from runs import print_table
from torch.utils.data import DataLoader, TensorDataset

import uq_lightning as uq
from uq_lightning.data.image_set import ImageSet

HELD_OUT, SQUARE, COUNT = (3, 5, 8), uq.data.Resize(28, 1), 1000


def pixels(images):
    return images[range(len(images))].images


def main(root, others, steps=1500):
    torch.manual_seed(0)
    catalogue, steps = uq.data.MNIST(Path(root)).read(), int(steps)
    images = ImageSet.of(catalogue, SQUARE, uq.data.Classes(catalogue.classes))
    is_known, is_test = ~np.isin(images.labels, HELD_OUT), catalogue.rows["split"].to_numpy() == "test"
    train, test = images.subset(is_known & ~is_test).sample(20_000), images.subset(is_known & is_test).sample(COUNT)
    network = uq.nn.SmallConvNet((16, 32, 64), depth=1).build(10, SQUARE.shape)
    loader = DataLoader(TensorDataset(pixels(train), torch.from_numpy(train.labels)), 64, shuffle=True)
    quiet = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    lightning.Trainer(max_steps=steps, limit_val_batches=0, **quiet).fit(uq.training.ClassifierModule(network), loader)

    def features(images):
        return torch.cat([uq.nn.features(network, part) for part in pixels(images).split(256)])

    family = uq.data.SimpleCorruptions()
    shifts = {
        "Near: three held-out classes": images.subset(~is_known & is_test).sample(COUNT),
        "Near: corruptions at severity 1": family.apply(test, family.fitting + family.scoring, 1),
        "Near: corruptions at severity 3": family.apply(test, family.fitting + family.scoring, 3),
        "Far: the digits, enlarged": ImageSet.of(uq.data.Digits().read(), SQUARE, None).sample(COUNT),
        "Far: the other folder": ImageSet.of(uq.data.Unlabelled(Path(others)).read(), SQUARE, None).sample(COUNT),
    }
    reference, familiar, shifted = (
        features(train),
        features(test),
        {name: features(each) for name, each in shifts.items()},
    )
    checks = {"Distance": uq.posthoc.FeatureDistance(), "Flow": uq.flows.FeatureFlow(steps=min(2000, 2 * steps))}
    rows = [{"Unfamiliar images": name} for name in shifts]
    for title, check in checks.items():
        own = check.fit_reference(reference).distance(familiar)
        for row, theirs in zip(rows, map(check.distance, shifted.values()), strict=True):
            truth = np.arange(len(own) + len(theirs)) >= len(own)
            row[f"AUROC: {title}"] = f"{uq.metrics.area_under_roc(torch.cat([own, theirs]), truth):.3f}"
    print_table(rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
