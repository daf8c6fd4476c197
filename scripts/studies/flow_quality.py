"""A trained flow beside a full-covariance Gaussian, and its novelty score beside raw likelihood.

Usage: python scripts/studies/flow_quality.py RUN [NAME=FOLDER_OF_UNFAMILIAR_IMAGES...]
"""

import math
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from runs import own_split, print_table

import uq_lightning as uq
from uq_lightning.core.hardware import choose_device
from uq_lightning.data.image_set import ImageSet

UNFAMILIAR = 200  # images of each kind


def gaussian_bits(pixels, train, test):
    """In the flow's own logit space, fitted on enough dequantised copies of its training split."""

    def points(images):
        images = images[range(len(images))].images
        moved, volume = pixels(images, torch.rand_like(images))
        return moved.flatten(1).double(), volume

    fitted = torch.cat([points(train)[0] for _ in range(math.ceil(50_000 / len(train)))])
    tested, volume = points(test)
    nats = torch.distributions.MultivariateNormal(fitted.mean(0), fitted.T.cov()).log_prob(tested) + volume
    return -nats.mean().item() / tested.shape[1] / math.log(2)


def main(run, folders):
    torch.manual_seed(0)
    model, familiar = uq.load(run, choose_device()), pd.read_csv(run / "predictions.csv")
    train, test = own_split(model, "train"), own_split(model, "test")
    gaussian = gaussian_bits(model.task.pixels, train, test)
    print(f"Test bits/dim: flow {familiar['bits_per_dim'].mean():.3f}, Gaussian {gaussian:.3f}")
    print(f"False alarms: {familiar['refer'].mean():.1%}\n")

    some = test.sample(UNFAMILIAR)
    images = some[range(len(some))].images
    others = {"Its own, upside down": images.flip(2), "Its own, at half brightness": images / 2}
    sources = {name: uq.data.Unlabelled(Path(folder)) for name, folder in folders.items()}
    if not isinstance(model.provenance.source, uq.data.Digits):
        sources["Digits, enlarged"] = uq.data.Digits()
    others |= {
        name: ImageSet.of(source.read(), model.preprocessing, None).sample(UNFAMILIAR)
        for name, source in sources.items()
    }
    rows = []
    for name, unfamiliar in others.items():
        record = model.predict(unfamiliar)
        truth = np.r_[np.zeros(len(familiar)), np.ones(len(record.ids))]
        areas = (
            uq.metrics.area_under_roc(np.r_[familiar[key], getattr(record, key)], truth)
            for key in ("novelty", "bits_per_dim")
        )
        rows.append(
            {
                "Unfamiliar images": name,
                "Bits/dim": f"{record.bits_per_dim.mean():.2f}",
                "AUROC of novelty": f"{next(areas):.3f}",
                "AUROC of raw likelihood": f"{next(areas):.3f}",
                "Flagged": f"{record.refer.mean():.0%}",
            }
        )
    print_table(rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]), dict(argument.split("=", 1) for argument in sys.argv[2:]))
