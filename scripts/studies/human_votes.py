"""Whether test-time augmentation finds the CIFAR-10 test images on which people disagree.

Usage: python scripts/studies/human_votes.py VOTES.csv RUN...
VOTES.csv has CIFAR-10H's votes for each class, and a column `image` with the ids of the runs' predictions.csv. Several
runs are seeds, whose mean is given.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from runs import own_split, print_table

import uq_lightning as uq
from uq_lightning.core.probabilities import margin_uncertainty, probabilities
from uq_lightning.evaluations.context import EvaluationContext
from uq_lightning.evaluations.section import Metric
from uq_lightning.metrics.influence import Linearised, of_auc
from uq_lightning.metrics.intervals import difference_interval, ranking_interval

AGREEMENT = 0.8  # people disagree where their favourite class has less than this share of the votes
BASELINE = "One pass, margin"


def uncertainties(run):
    """Of each test image, by its id."""
    scores = pd.read_csv(run / "scores.csv", index_col="id", dtype={"id": str})[["margin", "iqr", "mutual_information"]]
    model = uq.load(run)
    images, predictor = own_split(model, "test"), uq.predictors.OnePass(model.network)
    passes = EvaluationContext(model, images).collect(lambda batch: {"one": predictor(batch.images)}, "Predicting")
    margin = pd.Series(margin_uncertainty(probabilities(passes["one"][:, 0])), images.ids)
    return scores.add_prefix("Draws, ").assign(**{BASELINE: margin})


def main(votes, runs):
    votes = pd.read_csv(votes, index_col="image", dtype={"image": str})
    disagree = (votes.max(axis=1) / votes.sum(axis=1) < AGREEMENT).to_numpy()
    tables, images = [uncertainties(run).loc[votes.index] for run in runs], np.arange(len(votes))
    areas = {name: Linearised.mean([of_auc(each[name].to_numpy(), disagree) for each in tables]) for name in tables[0]}
    print(f"People disagree on {disagree.sum()} of {len(votes)} images.")
    rows = []
    for name, area in areas.items():
        gain = area - areas[BASELINE]
        paired = (
            "" if name == BASELINE else Metric(gain.value, difference_interval(gain, images), format="+.3f").in_full
        )
        rows.append({"Score": name, "AUC": Metric(area.value, ranking_interval(area, images)).in_full, "Gain": paired})
    print_table(rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]), list(map(Path, sys.argv[2:])))
