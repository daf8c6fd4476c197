"""How many strange or spoilt photographs a screening model's familiarity check refers, and whether it keeps privacy.

Usage: python scripts/studies/familiarity.py RUN FUNDUS_FOLDER OTHER_FOLDER [COUNT [TRAINING_FOLDER]]

The fundus photographs should be of patients whom the model has not seen, as with a given test split. With a folder of
its training photographs, the last line says how well the distance tells those from the others.
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter
from runs import print_table

import uq_lightning as uq
from uq_lightning.core.hardware import choose_device
from uq_lightning.data.image_set import ImageSet

CHANGES = {
    "As they are": lambda picture: picture,
    "Blurred, σ of 1/64 of the width": lambda picture: picture.filter(ImageFilter.GaussianBlur(picture.width / 64)),
    "Blurred, σ of 1/128 of the width": lambda picture: picture.filter(ImageFilter.GaussianBlur(picture.width / 128)),
    "Nearly black, × 0.08": lambda picture: picture.point(lambda level: 0.08 * level),
    "Washed out, × 5": lambda picture: picture.point(lambda level: min(255, 5 * level)),
    "Hazy, 80% towards light grey": lambda picture: on_the_retina(picture, lambda pixels: 0.2 * pixels + 0.8 * 220),
    "Red and blue swapped": lambda picture: Image.merge("RGB", picture.split()[::-1]),
    "Grey": lambda picture: picture.convert("L").convert("RGB"),
    "Red halved": lambda picture: on_the_retina(picture, lambda pixels: pixels * [0.5, 1, 1]),
    "Inverted": lambda picture: on_the_retina(picture, lambda pixels: 255 - pixels),
}


def on_the_retina(picture, change):
    """The surround stays dark, or no retina would be found."""
    pixels = np.asarray(picture)
    return Image.fromarray(np.where(pixels.max(2, keepdims=True) > 15, change(pixels), pixels).astype(np.uint8))


def some(folder, count):
    files = uq.data.Unlabelled(folder).read().rows["item"]
    return files.sample(min(count, len(files)), random_state=0).tolist()


def row(model, name, pictures):
    with tempfile.TemporaryDirectory() as folder:
        for number, picture in enumerate(pictures):
            picture.save(Path(folder, f"{number}.png"), compress_level=1)
        images = ImageSet.of(uq.data.Unlabelled(Path(folder)).read(), model.preprocessing, None)
        record = model.predict(replace(images, tolerant=True))
    unread = len(images) - len(record)
    return {
        "Images": name,
        "Count": len(images),
        "Unfamiliar": int(record.unfamiliar.sum()),
        "No retina found": unread,
        "Referred": f"{(record.refer.sum() + unread) / len(images):.0%}",
        "Least distance": f"{record.scores['distance'].min():.2f}",
    }


def membership(model, training, unseen):
    inside, outside = (model.predict(some(Path(each), 400)).scores["distance"] for each in (training, unseen))
    area = uq.metrics.area_under_roc(np.r_[inside, outside], np.arange(len(inside) + len(outside)) >= len(inside))
    return f"AUC for telling {len(inside)} training photographs from {len(outside)} others: {area:.2f}"


def main(run, fundus, others, count=40, training=None):
    model = uq.load(run, choose_device())
    print(f"Threshold: {model.familiarity.threshold:.2f}\n")
    photographs = [Image.open(path).convert("RGB") for path in some(Path(fundus), int(count))]
    rows = [row(model, name, map(change, photographs)) for name, change in CHANGES.items()]
    strange = [Image.open(path).convert("RGB") for path in some(Path(others), int(count))]
    print_table([*rows, row(model, "Not of the fundus", strange)])
    if training:
        print(membership(model, training, fundus))


if __name__ == "__main__":
    main(*sys.argv[1:])
