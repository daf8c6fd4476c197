"""A regressor's folder of results, read back for `uq-compare`."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from uq_lightning.evaluations.saved import SavedMetrics
from uq_lightning.metrics.influence import of_mean, of_proportion
from uq_lightning.tasks.regression.evaluations import gaussian_log_losses

if TYPE_CHECKING:
    from uq_lightning.report.runs import Run


def saved_names(run: "Run") -> tuple[str, ...] | None:
    """A user's own task may have a `prediction` and an `uncertainty` too, which are no Gaussian's."""
    variances = run.table("scores.csv", "id", lambda column: column == "noise_variance")
    return () if "noise_variance" in variances and {"label", "prediction"} <= set(run.predictions) else None


def saved_metrics(run: "Run") -> SavedMetrics:
    rows = run.predictions
    truth = rows["label"].astype(float)
    residuals = (truth - rows["prediction"].astype(float)).to_numpy()
    yield "mae", truth, partial(of_mean, np.abs(residuals))
    yield "nll", truth, partial(of_mean, gaussian_log_losses(residuals, rows["uncertainty"].to_numpy(float) ** 2))
    if "lower" in rows:
        yield "interval_coverage", truth, partial(of_proportion, truth.between(rows["lower"], rows["upper"]).to_numpy())
        yield "interval_width", truth, partial(of_mean, (rows["upper"] - rows["lower"]).to_numpy())
