"""What a classifier of real images makes of a flow's samples, and a picture of them.

Usage: python scripts/studies/flow_samples.py FLOW_RUN CLASSIFIER_RUN PICTURE [COUNT]
"""

import sys

import numpy as np
import torch
from runs import own_split, print_table
from torchvision.utils import save_image

import uq_lightning as uq


def main(flow_run, classifier_run, picture, count=400):
    flow, classifier, count = uq.load(flow_run), uq.load(classifier_run), int(count)
    samples = torch.cat([flow.sample(min(100, count - start), start=start) for start in range(0, count, 100)])
    save_image(samples[:64], picture, nrow=16)
    rows = []
    for name, images in {"Samples": samples, "Test images": own_split(classifier, "test").sample(count)}.items():
        record = classifier.predict(images)
        shares = np.bincount(record.predicted, minlength=len(classifier.classes)) / len(record)
        figures = {
            "Mean confidence": f"{record.confidence.mean():.2f}",
            "Above 0.9": f"{(record.confidence > 0.9).mean():.0%}",
        }
        rows.append(
            {"Images": name, **figures, "Shares of the classes, %": " ".join(f"{100 * each:.0f}" for each in shares)}
        )
    print_table(rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
