"""Flow matching beside maximum likelihood at about equal time, and the two penalties on a hard density.

Usage: python scripts/studies/flow_training.py FOLDER objectives|penalties
"""

import sys
from itertools import product
from pathlib import Path

import pandas as pd
from runs import figures, print_table

COMMON = ("callbacks=[]", "evaluations=[density]")
MATCHING = ("experiment=digits_flow_matching",)
MLP = ("network=flow_mlp_wide", "model.likelihood.alpha=0.05", "batch_size=128", "trainer.val_check_interval=0.2")
UNET = ("network=flow_unet_small", "model.likelihood.alpha=1e-3", "batch_size=16", "trainer.val_check_interval=1.0")

HARD = {
    "Rings": ("experiment=toy_flow", "data.name=rings"),
    "Digits": ("experiment=digits_flow", "model.likelihood.alpha=1e-6", "trainer.val_check_interval=0.2"),
}


def objectives(folder):
    """The steps are chosen to take about as long."""
    finetuning = ("model=flow", f"checkpoint={folder / '3'}", "preprocessing=digits", "solver.step=0.125", *UNET[1:])
    jobs = {
        "MLP, likelihood": ("experiment=digits_flow",),
        "MLP, matching": (*MATCHING, *MLP, "trainer.max_steps=10000"),
        "U-Net, likelihood": ("experiment=digits_flow", *UNET, "trainer.max_steps=120"),
        "U-Net, matching": MATCHING,
        "The same, then likelihood": (*finetuning, "optimizer.lr=2e-4", "trainer.max_steps=30"),
    }
    rows = []
    for number, (name, settings) in enumerate(jobs.items()):
        found = figures("uq-train", folder / str(number), *settings, *COMMON)
        bits = "{:.3f} ({:.3f} to {:.3f})".format(*(found[f"test/bits_per_dim{end}"] for end in ("", "_low", "_high")))
        seconds, work = found["run/training_seconds"], found["test/function_evaluations"]
        rows.append({"Training": name, "Bits/dim": bits, "Seconds": f"{seconds:.0f}", "Evaluations": f"{work:.0f}"})
    print_table(rows)


def penalties(folder):
    """Training takes four RK4 steps. The evaluations are those that dopri5 then needs."""
    rows = []
    for density, weight in product(HARD, (0, 0.01)):
        settings = (*HARD[density], "trainer.max_steps=3000", "monitor.metric=null")
        run = folder / f"{density}{weight}"
        found = figures("uq-train", run, *settings, f"model.kinetic={weight}", f"model.jacobian={weight}", *COMMON)
        logged = pd.concat(map(pd.read_csv, sorted(run.glob("logs/*/metrics.csv")))).dropna(subset="val/solver_gap")
        rows.append(
            {
                "Density": density,
                "Both penalties": weight,
                "Test bits/dim": f"{found['test/bits_per_dim']:.3f}",
                "Evaluations": ", ".join(map("{:.0f}".format, logged["val/function_evaluations"])),
                "Solver gap": ", ".join(map("{:.3f}".format, logged["val/solver_gap"])),
            }
        )
    print_table(rows)


if __name__ == "__main__":
    {"objectives": objectives, "penalties": penalties}[sys.argv[2]](Path(sys.argv[1]))
