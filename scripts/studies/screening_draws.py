"""Whether test-time augmentation ranks a cross-validated probe's mistakes better than one pass, out of fold.

Usage: python scripts/studies/screening_draws.py RUN [DRAWS [IMAGES_OF_EACH_PATIENT]]

Each fold's head is fitted again from the cached features. The draws pass through the backbone, which takes the time.
"""

import copy
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import yaml
from runs import print_table

import uq_lightning as uq
from uq_lightning.core.hardware import choose_device
from uq_lightning.core.record import Record
from uq_lightning.evaluations.context import EvaluationContext
from uq_lightning.metrics import area_under_risk_coverage, area_under_roc
from uq_lightning.models.feature_store import FeatureStore
from uq_lightning.models.head_fitting import fit_head
from uq_lightning.runs.splits import Surveyed
from uq_lightning.tasks.multiclass.evaluations import aurc_gain


def main(run, draws=4, each=1):
    model, config = uq.load(run, choose_device()), yaml.safe_load((run / "config.yaml").read_text(encoding="utf-8"))
    catalogue, cache = model.provenance.source.read(), Path(config["cache"])
    folds, _ = model.provenance.splitting.folds_of(catalogue.rows)
    surveyed = Surveyed.of(catalogue, model, cache, 0)
    images, features = surveyed.images, FeatureStore(model.network, cache).of(surveyed.images, surveyed.fingerprints)
    chosen = pd.Series(images.groups).sample(frac=1, random_state=0).groupby(images.groups, sort=False).head(each).index
    augment = uq.data.Augmentation(**{key: value for key, value in config["augmentation"].items() if key != "_target_"})

    drawn, tested = [], []
    for fold in sorted(set(folds) - {""}):
        own, others = copy.deepcopy(model), (folds != fold) & (folds != "")
        head = own.network.body.head
        fit_head(
            model.task,
            head,
            features[others],
            images.labels[others],
            images.groups[others],
            config["model"]["penalty"],
            model.network.units,
        )
        rows = np.intersect1d(chosen, np.flatnonzero(folds == fold))
        wrap = partial(uq.predictors.TestTimeAugmentation, augment=augment, draws=draws, uncertainty="margin")
        drawn.append(own.bare(wrap).predict(images.subset(rows)))
        tested.append(rows)
    record = Record.joined(drawn)
    context = EvaluationContext(model, images.subset(np.concatenate(tested)), known=record)
    one_pass = record.updated(log_probs=record.one_pass)
    ill = model.classes.grades[record.labels] >= config["screening"]["onset"]
    diseased = model.classes.grades >= config["screening"]["onset"]

    def by_grade(each):
        return each.uncertainty, each.errors

    def by_disease(each):
        risk = each.probs[:, diseased].sum(1)
        return np.minimum(risk, 1 - risk), (risk >= 0.5) != ill

    rankings = {
        "The grade, by margin": (by_grade(record), by_grade(one_pass)),
        "The grade, by IQR": ((record.score("iqr"), record.errors), by_grade(one_pass)),
        "The disease, by margin": (by_disease(record), by_disease(one_pass)),
    }
    print_table(
        [
            {
                "Mistakes in": name,
                f"Risk-coverage area, {draws} draws": context.estimate(area_under_risk_coverage, *ours).in_full,
                "One pass": context.estimate(area_under_risk_coverage, *theirs).in_full,
                "Area saved, paired": context.estimate(aurc_gain, *ours, *theirs, format="+.3f").in_full,
            }
            for name, (ours, theirs) in rankings.items()
        ]
    )
    risks = [each.probs[:, diseased].sum(1) for each in (record, one_pass)]
    gain = context.estimate(
        lambda a, b, truth: area_under_roc(a, truth) - area_under_roc(b, truth), *risks, ill, format="+.3f"
    )
    print(f"AUC: {area_under_roc(risks[0], ill):.3f} against {area_under_roc(risks[1], ill):.3f}, {gain.in_full}")


if __name__ == "__main__":
    with torch.no_grad():
        main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
