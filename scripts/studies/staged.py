"""The staged certifier beside a fixed 100,000 draws, on the digits' whole test split.

Usage: python scripts/studies/staged.py FOLDER
"""

import sys
from pathlib import Path

from runs import figures, print_table

RADII = (0, 0.125, 0.25, 0.5, 0.75)


def main(folder):
    # A tiny network, because the fixed certifier takes 36 million passes.
    network = ("network.widths=[8]", "network.depth=1", "network.hidden=64", "perturbation=noise", "predictor=one_pass")
    figures("uq-train", folder / "model", "experiment=digits", *network, "callbacks=[]", "trainer.max_steps=1000")
    rows = []
    certifiers = {"Fixed": (False, 100_000), "Staged": (True, 100_000), "Fixed at equal passes": (False, 13_600)}
    for name, (staged, draws) in certifiers.items():
        settings = (
            "evaluations=certified",
            f"evaluations.certified.draws={draws}",
            f"evaluations.certified.staged={staged}",
        )
        grid = ("sigma=0.25", f"radii=[{','.join(map(str, RADII))}]", "repeat=false")
        found = figures("uq-eval", folder / name, f"checkpoint={folder / 'model' / 'model.pt'}", *settings, *grid)
        accuracies = {f"At {radius}": f"{found[f'test/certified_accuracy@{radius}']:.1%}" for radius in RADII}
        rows.append({"Certifier": name, "Passes for each image": f"{found['test/certified_passes']:,.0f}"} | accuracies)
    print_table(rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
