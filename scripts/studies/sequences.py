"""The risk-coverage area of each sequence, pooling and tolerance, on a run's validation and calibration images.

Usage: python scripts/studies/sequences.py RUN [MOST_IMAGES]
"""

import sys
from functools import partial

import numpy as np
from runs import own_split, print_table

import uq_lightning as uq
from uq_lightning.core.hardware import choose_device
from uq_lightning.metrics.referral import area_under_risk_coverage

SEEDS = 4
WAYS = {
    "32 random": {"sequence": "random"},
    "8 random": {"sequence": "random", "draws": 8},
    "8 Sobol": {"draws": 8},
    "32 Sobol": {},
    "32 Sobol, mean": {"pooling": "mean"},
    "Tolerance 0.02": {"tolerance": 0.02},
    "Tolerance 0.04": {"tolerance": 0.04},
}


def main(run, most=None):
    saved, rows = uq.load(run, choose_device()), []
    images = own_split(saved, "val", "calibration").sample(most)
    for name, settings in WAYS.items():
        wrap = partial(uq.predictors.TestTimeAugmentation, augment=saved.predictor.augment, **settings)
        records = [saved.bare(partial(wrap, seed=seed)).accelerated().predict(images) for seed in range(SEEDS)]
        areas = [area_under_risk_coverage(record.uncertainty, record.errors) for record in records]
        taken = np.mean([record.scores["draws"] for record in records])
        rows.append({"Draws": name, "Taken": f"{taken:.1f}", "Area": f"{np.mean(areas):.4f} ± {np.std(areas):.4f}"})
    print_table(rows)


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
