"""Time and peak memory of the whole screening experiment, as the images grow in number.

Usage: python scripts/studies/probe_scale.py FOLDER

The backbone is the experiment's own, so an image has as many features as ever. It is untrained, and the pictures are
tiny, which saves a day: their pixels are held only a batch at a time.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from runs import cost, print_table

COUNTS, SIDE = (10_000, 100_000), 28
RECIPE = ("experiment=fundus_screening", "network.pretrained=false", f"preprocessing.size={SIDE}")


def clinic(folder, count):
    """Two views of each patient's two eyes: noisy discs, which are brighter for a higher grade."""
    random, rows = np.random.default_rng(0), np.arange(count)
    table = pd.DataFrame({"image": rows, "grade": rows // 4 % 5, "patient": rows // 4, "eye": rows % 2})
    disc = np.hypot(*(np.indices((SIDE + 4, SIDE + 4)) - SIDE / 2 - 1.5)) < SIDE / 2
    (folder / "images").mkdir(parents=True, exist_ok=True)
    for name, grade in zip(table["image"], table["grade"], strict=True):
        pixels = disc[..., None] * (random.integers(60, 200, (*disc.shape, 3)) + 2 * grade)
        Image.fromarray(pixels.astype(np.uint8)).save(folder / "images" / f"{name}.png")
    table.to_csv(folder / "labels.csv", index=False)
    return f"data.images={folder / 'images'}", f"data.labels={folder / 'labels.csv'}", f"cache={folder / 'cache'}"


def main(folder):
    rows = []
    for count in COUNTS:
        own = folder / str(count)
        spent = cost("uq-train", *RECIPE, *clinic(own, count), f"output_dir={own / 'run'}")
        rows.append({"Images": f"{count:,}", "`uq-train`": spent})
        print(rows[-1], file=sys.stderr)
    print_table(rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
