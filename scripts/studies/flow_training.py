"""Flow matching beside maximum likelihood at about equal time, and the choice of the two penalties.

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
FOUR_STEPS = ("solver=rk4", "model.kinetic=0.01", "model.jacobian=0.01", "model.max_gap=null")

DENSITIES = {"Digits": ("experiment=digits_flow",), "Rings": ("experiment=toy_flow", "data.name=rings")}
WEIGHTS = ((0.01, 0.01), (0.1, 0.1), (0.6, 0.3))


def objectives(folder):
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


def penalties(folder):
    """Each run begins with one RK4 step, and halves it as it must. Only validation figures are shown."""
    rows = []
    for density, (kinetic, jacobian) in product(DENSITIES, WEIGHTS):
        own = (f"model.kinetic={kinetic}", f"model.jacobian={jacobian}", "trainer.val_check_interval=1.0")
        run = folder / f"{density}{kinetic}"
        settings = (*DENSITIES[density], *own, *COMMON)
        found = figures("uq-train", run, *settings)
        logged = pd.concat(map(pd.read_csv, sorted(run.glob("logs/*/metrics.csv"))))
        rows.append(
            {
                "Density": density,
                "Kinetic, Jacobian": f"{kinetic}, {jacobian}",
                "Validation bits/dim": f"{found['val/bits_per_dim']:.3f}",
                "Solver gap": f"{found['val/solver_gap']:.3f}",
                "Evaluations for the last step": logged["train/function_evaluations_forward"].dropna().iloc[-1],
                "Seconds": f"{found['run/training_seconds']:.0f}",
            }
        )
    print_table(rows)


if __name__ == "__main__":
    {"objectives": objectives, "penalties": penalties}[sys.argv[2]](Path(sys.argv[1]))
