"""Time and peak memory of uq-eval and uq-predict, as the images, draws and classes grow.

Usage: python scripts/studies/scale.py FOLDER
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image
from runs import cost, figures, print_table

CASES = [(5000, 8, 10), (50_000, 8, 10), (500, 128, 1000), (500, 1024, 1000), (50_000, 128, 1000)]
# A tiny untrained network, so that everything around it is what is measured.
MODEL = ("experiment=digits", "network.widths=[4]", "network.depth=1", "network.hidden=16", "trainer.max_steps=0")
MODEL += ("callbacks=[]",)


def images(folder, count):
    """Random pictures in ten class folders."""
    if not folder.exists():
        for number, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (count, 8, 8), np.uint8)):
            (folder / str(number % 10)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(folder / str(number % 10) / f"{number}.png")
    return folder


def main(folder):
    rows = []
    for count, draws, classes in CASES:
        run, given = folder / f"{draws}-{classes}", images(folder / str(count), count)
        names = f"classes.names=[{','.join(map(str, range(classes)))}]"
        figures("uq-train", run, *MODEL, names, f"predictor.draws={draws}")
        evaluated, predicted = ((f"checkpoint={run}", f"output_dir={run}-{count}-{end}") for end in "ab")
        rows.append(
            {
                "Images × draws × classes": f"{count:,} × {draws:,} × {classes:,}",
                "`uq-eval`": cost("uq-eval", *evaluated, "data=folder", f"data.images={given}", "cache=null"),
                "`uq-predict`": cost("uq-predict", *predicted, f"input={given}"),
            }
        )
        print(rows[-1], file=sys.stderr)
    print_table(rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
