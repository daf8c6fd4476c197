"""How the benefit of test-time augmentation grows with the number of draws, on a run's own test split.

Usage: python scripts/studies/draws.py RUN/model.pt [MOST_IMAGES]
"""

import sys
from dataclasses import replace

import numpy as np
import torch
from runs import own_split, print_table

import uq_lightning as uq
from uq_lightning.core.hardware import choose_device
from uq_lightning.evaluations import Discrimination, Onsets, Referral
from uq_lightning.evaluations.context import EvaluationContext

COUNTS = (4, 8, 16, 32, 64, 128)


def main(path, most=None):
    model = uq.load(path, choose_device())
    context = EvaluationContext(model, own_split(model, "test")).limited(most)
    predictor = model.wrap_with({"draws": max(COUNTS), "tolerance": 0})(model.network)
    plain = uq.predictors.OnePass(model.network)
    values = context.collect(lambda batch: {"draws": predictor(batch.images), "plain": plain(batch.images)}, "Drawing")
    onsets = model.classes.onsets
    # The familiarity check reads features, which no number of draws changes, and no column here is about it.
    model.posthoc = tuple(step for step in model.posthoc if step.writes != "unfamiliar")

    columns = {"accuracy": "Accuracy"} | {f"auc_onset{onset}": f"AUC, onset {onset}" for onset in onsets}
    columns |= {"aurc": "Risk-coverage area, by margin", "aurc_iqr": "The same, by IQR"}
    columns |= {"aurc_gain": "Area saved over one pass, by margin"}
    rows = []
    # Fewer draws are the first ones of the same sequence, so one run of the most serves every row.
    for name, draws in {"One pass": values["plain"], **{n: values["draws"][:, :n] for n in COUNTS}}.items():
        reduced = {key: np.asarray(v) for key, v in model.summarise(predictor, torch.from_numpy(draws)).items()}
        record = replace(
            model.record(reduced | {"one_pass": values["plain"][:, 0]}, context.images), ranked_by="margin"
        )
        record, cells = model.apply_steps(record), {}
        for evaluation in (Discrimination(max_classes=0), Onsets(), Referral()):
            cells |= evaluation(replace(context, known=record)).cells
        rows.append(
            {"Draws": name}
            | {title: cells[key].metric.in_full if key in cells else "" for key, title in columns.items()}
        )
    print_table(rows)


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
