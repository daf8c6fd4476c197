"""Flow matching beside maximum likelihood at about equal time.

Usage: python scripts/studies/flow_objectives.py FOLDER
"""

import sys
from pathlib import Path

from runs import figures, print_table

COMMON = ("callbacks=[]", "evaluations=[density]")
MATCHING = ("experiment=digits_flow_matching",)
MLP = ("network=flow_mlp_wide", "model.likelihood.alpha=0.05", "batch_size=128", "trainer.val_check_interval=0.2")
UNET = ("network=flow_unet_small", "model.likelihood.alpha=1e-3", "batch_size=16", "trainer.val_check_interval=1.0")
FOUR_STEPS = ("solver=rk4", "model.kinetic=0.01", "model.jacobian=0.01", "model.max_gap=null")


def main(folder):
    """The steps are chosen to take about as long."""
    finetuning = ("model=flow", f"checkpoint={folder / '3'}", "preprocessing=digits", *FOUR_STEPS, *UNET[1:])
    jobs = {
        "MLP, likelihood": ("experiment=digits_flow",),
        "MLP, matching": (*MATCHING, *MLP, "trainer.max_steps=10000"),
        "U-Net, likelihood": (
            "experiment=digits_flow",
            *UNET,
            *FOUR_STEPS,
            "optimizer.lr=5e-3",
            "trainer.max_steps=120",
        ),
        "U-Net, matching": MATCHING,
        "The same, then likelihood": (*finetuning, "solver.step=0.125", "optimizer.lr=2e-4", "trainer.max_steps=30"),
    }
    rows = []
    for number, (name, settings) in enumerate(jobs.items()):
        found = figures("uq-train", folder / str(number), *settings, *COMMON)
        bits = "{:.3f} ({:.3f} to {:.3f})".format(*(found[f"test/bits_per_dim{end}"] for end in ("", "_low", "_high")))
        seconds, work = found["run/training_seconds"], found["test/function_evaluations"]
        rows.append({"Training": name, "Bits/dim": bits, "Seconds": f"{seconds:.0f}", "Evaluations": f"{work:.0f}"})
    print_table(rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
