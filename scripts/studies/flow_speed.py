"""FFJORD beside the regularised flow on digits, with the same network, data and seeds.

Usage: python scripts/studies/flow_speed.py FOLDER [SEED...]
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from runs import figures, print_table

COMMON = ("experiment=digits_flow", "trainer.max_steps=600", "trainer.val_check_interval=0.05", "callbacks=[]")
NO_KINETIC, NO_JACOBIAN = "model.kinetic=0", "model.jacobian=0"
VARIANTS = {
    "FFJORD: dopri5, adjoint": ("solver=dopri5", NO_KINETIC, NO_JACOBIAN),
    "Kinetic penalty, dopri5, adjoint": ("solver=dopri5", NO_JACOBIAN),
    "Jacobian penalty, dopri5, adjoint": ("solver=dopri5", NO_KINETIC),
    "Both penalties, dopri5, adjoint": ("solver=dopri5",),
    "No penalty, dopri5, direct": ("solver=dopri5", "solver.adjoint=false", NO_KINETIC, NO_JACOBIAN),
    "No penalty, RK4, direct": (NO_KINETIC, NO_JACOBIAN),
    "Regularised: both, RK4, direct": (),
}
BITS, SECONDS = "val/bits_per_dim", "run/training_seconds"
WORK = ["train/function_evaluations_forward", "train/function_evaluations_backward"]


def main(folder, seeds):
    curves, tests = {name: [] for name in VARIANTS}, {name: [] for name in VARIANTS}
    for seed in seeds:
        for number, (name, settings) in enumerate(VARIANTS.items()):
            run = folder / f"seed{seed}" / str(number)
            tests[name].append(figures("uq-train", run, *COMMON, *settings, f"seed={seed}")["test/bits_per_dim"])
            logged = pd.concat(map(pd.read_csv, sorted(run.glob("logs/*/metrics.csv"))))
            curves[name].append(logged.groupby("step").last().dropna(subset=BITS))

    # FFJORD's level four fifths of the way through: at the very end the curves are flat, and a crossing is noise.
    targets = [curve[BITS].iloc[: len(curve) * 4 // 5].min() for curve in next(iter(curves.values()))]
    times = {name: np.array(list(map(seconds_to, runs, targets))) for name, runs in curves.items()}
    print(f"Target validation bits/dim for each seed: {np.round(targets, 3)}\n")
    print_table(
        [
            {
                "Training": name,
                "Test bits/dim": each(tests[name], ".3f"),
                "Evaluations for a step at the end, forward": each((curve[WORK[0]].iloc[-1] for curve in runs), ".0f"),
                "In the adjoint": each((curve[WORK[1]].iloc[-1] for curve in runs), ".0f"),
                "Seconds to the target": each(times[name], ".0f"),
                "Times sooner": each(next(iter(times.values())) / times[name], ".1f"),
            }
            for name, runs in curves.items()
        ]
    )
    plot(curves).savefig(folder / "flow-speed.png", dpi=90)


def seconds_to(curve, target):
    """When the validation figure first reaches the target, interpolated from the validation before."""
    reached = np.flatnonzero(curve[BITS] <= target)
    if not len(reached):
        return np.nan
    pair = curve.iloc[max(reached[0] - 1, 0) : reached[0] + 1]
    return np.interp(-target, -pair[BITS], pair[SECONDS])


def each(values, format):
    return ", ".join("never" if np.isnan(value) else f"{value:{format}}" for value in values)


def plot(curves):
    figure = Figure((11, 4), layout="constrained")
    bits, work = figure.subplots(1, 2)
    for colour, (name, runs) in enumerate(curves.items()):
        for number, curve in enumerate(runs):
            bits.plot(curve[SECONDS], curve[BITS], f"C{colour}", linewidth=1, label="" if number else name)
            work.plot(curve[SECONDS], curve[WORK[0]], f"C{colour}", linewidth=1)
    bits.set(xlabel="Training seconds", ylabel="Validation bits/dim")
    work.set(xlabel="Training seconds", ylabel="Function evaluations in a forward solve")
    bits.legend(fontsize=8, frameon=False)
    return figure


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or ["0"])
