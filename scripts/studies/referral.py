"""Referral by each way of drawing predictions from one network, and by each augmentation alone.

Usage: python scripts/studies/referral.py RUN, for a run that was trained with randomness=dropout
"""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from runs import own_split, print_table

import uq_lightning as uq
from uq_lightning.core.hardware import choose_device
from uq_lightning.evaluations import Discrimination, Referral
from uq_lightning.evaluations.context import EvaluationContext
from uq_lightning.evaluations.curves import random_referral
from uq_lightning.evaluations.section import Lines, Series
from uq_lightning.metrics.referral import retained_error
from uq_lightning.predictors import MonteCarloBatchNorm, MonteCarloDropout, OnePass, TestTimeAugmentation
from uq_lightning.report.charts import render

DRAWS, DRAWS_ALONE = 16, 8
NOTHING = uq.data.Augmentation(0, 0, 0, 0, (1, 1), (1, 1), 0, 0, 0)
KINDS = {
    "Crop": ("crop", "crop_margin"),
    "Flips": ("horizontal_flip", "vertical_flip"),
    "Rotation": ("rotation", "fill"),
    "Brightness and contrast": ("brightness", "contrast"),
    "Hue and saturation": ("hue", "saturation"),
}
COLUMNS = {
    "accuracy": "Accuracy",
    "aurc": "Risk-coverage area, by margin",
    "aurc_gain": "Area saved over one pass",
    "error_auc_iqr": "AUC for mistakes, by IQR",
}


def main(run):
    model = uq.load(run, choose_device())
    train, test, augment = own_split(model, "train"), own_split(model, "test"), model.predictor.augment
    methods = {
        "One pass": OnePass,
        "Test-time augmentation": partial(TestTimeAugmentation, augment=augment, draws=DRAWS, uncertainty="margin"),
        "MC dropout": partial(MonteCarloDropout, draws=DRAWS),
        "MC batch normalisation": partial(MonteCarloBatchNorm, draws=DRAWS, batch_size=16),
    }
    always = replace(augment, crop=1)  # where half the draws are the image itself, so is their median
    alone = {
        f"{kind} alone": partial(
            methods["Test-time augmentation"],
            augment=replace(NOTHING, **{name: getattr(always, name) for name in names}),
            draws=DRAWS_ALONE,
        )
        for kind, names in KINDS.items()
    }
    rows, curves = [], []
    for name, wrap in (methods | alone).items():
        context = EvaluationContext(model.bare(wrap), test)
        context.model.prepare(train)
        cells = Discrimination(max_classes=0)(context).cells | Referral()(context).cells
        rows.append(
            {"Draws": name}
            | {title: cells[key].metric.in_full if key in cells else "" for key, title in COLUMNS.items()}
        )
        print(rows[-1], file=sys.stderr)
        if name in methods:
            curves.append(curve(name, context))
    print_table(rows)
    chart = Lines("Referral curves", "", "Images referred (%)", "Error", [*curves, random_referral(curves[0].y[0])])
    (run / "referral-methods.png").write_bytes(render(chart, "png"))


def curve(name, context):
    """With a 95% interval at each point, over resampled patients."""
    record, shares = context.predictions, np.linspace(0, 0.8, 17)
    points = [
        context.estimate(partial(retained_error, referred=share), record.uncertainty, record.errors) for share in shares
    ]
    band = np.transpose([point.interval or (np.nan, np.nan) for point in points])
    return Series(name, 100 * shares, [point.value for point in points], band=tuple(band))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
