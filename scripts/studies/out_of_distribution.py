"""Every out-of-distribution score on CIFAR-10, with three classes held out and two far sets.

Usage: python scripts/studies/out_of_distribution.py FOLDER CIFAR10_FOLDER FASHION_MNIST_FOLDER PHOTOGRAPHS

It trains a classifier, gives a copy of it a flow on its features, and trains a flow on the pixels.
"""

import sys
from pathlib import Path

from PIL import Image
from runs import figures, print_table

import uq_lightning as uq

HELD_OUT, COUNT, COUNT_OF_THE_FLOW = ("cat", "dog", "truck"), 1000, 300
CLASSIFIER = ("experiment=cifar10", "trainer.max_steps=1200", "predictor=one_pass", "corruptions=simple")
FLOW = ("model=flow_matching", "network=flow_unet_small", "preprocessing=cifar10", "batch_size=32", "split.val=0.002")
FLOW += ("trainer.max_steps=1000", "optimizer.lr=5e-3", "model.likelihood.solver.tolerance=1e-2")
QUIET = ("callbacks=[]", "trainer.val_check_interval=1.0")


def laid_out(folder, cifar, fashion):
    """Links to the training images of the known classes, to a sample of their test images, and to the others'."""
    for path in sorted(cifar.glob("*/*/*.jpg")):
        split, name = path.parts[-3:-1]
        place = folder / "near" if name in HELD_OUT else folder / "known" / split
        if (split == "test") if name in HELD_OUT else (split == "train" or int(path.stem) % 6 == 0):
            (link := place / name / path.name).parent.mkdir(parents=True, exist_ok=True)
            link.is_symlink() or link.symlink_to(path.resolve())
    (folder / "fashion").mkdir(exist_ok=True)
    for number, pixels in enumerate(uq.data.MNIST(fashion).read().pixels[-COUNT:]):
        Image.fromarray(pixels[0]).save(folder / "fashion" / f"{number}.png")


def main(folder, cifar, fashion, photographs):
    laid_out(folder, cifar, fashion)
    data = ("data=folder", f"data.images={folder}/known", "data.independent=true", "cache=null")
    sets = {"near": folder / "near", "fashion": folder / "fashion", "photographs": photographs}
    named = ",".join(f"{name}:'{path}'" for name, path in sets.items())

    def measured(count):
        return (
            "evaluations=[unfamiliar]",
            f"evaluations.unfamiliar.images={{{named}}}",
            f"evaluations.unfamiliar.max_images={count}",
        )

    plain = figures("uq-train", folder / "classifier", *CLASSIFIER, *data, *QUIET, *measured(COUNT))
    refit = ("model=refit", f"checkpoint={folder}/classifier", "familiarity=flow", "cache=null")
    on_features = figures("uq-train", folder / "feature_flow", *refit, *measured(COUNT))
    on_pixels = figures("uq-train", folder / "flow", *FLOW, *data, *QUIET, *measured(COUNT_OF_THE_FLOW))
    rows = [(score, plain, score) for score in ("msp", "max_logit", "energy", "mahalanobis", "knn", "distance")]
    rows += [("flow on features", on_features, "distance")]
    rows += [(f"flow on pixels: {score}", on_pixels, score) for score in ("novelty", "bits_per_dim")]

    def cell(found, key):
        return f"{found[key]:.3f} ({found[f'{key}_low']:.3f} to {found[f'{key}_high']:.3f})"

    print_table(
        [
            {"Score": title}
            | {name: cell(found, f"test/unfamiliar/{name}/{score}/auroc") for name in sets}
            | {"FPR95, near": f"{found[f'test/unfamiliar/near/{score}/fpr95']:.2f}"}
            for title, found, score in rows
        ]
    )


if __name__ == "__main__":
    main(*(Path(each).absolute() for each in sys.argv[1:]))
