"""A regressor's folder of results, read back for `uq-compare`."""

from functools import partial

import numpy as np

from uq_lightning.evaluations.saved import ResultFolder, SavedMetrics
from uq_lightning.metrics.influence import of_mean, of_proportion
from uq_lightning.tasks.regression.evaluations import gaussian_log_losses


def saved_names(run: ResultFolder) -> tuple[str, ...] | None:
    """The targets' names, or None if the folder is not a regressor's. Only a regressor writes `noise_variance`."""
    variances = run.table("scores.csv", "id", lambda column: column.startswith("noise_variance"))
    endings = [column.removeprefix("noise_variance") for column in variances]
    is_ours = endings and {f"label{endings[0]}", f"prediction{endings[0]}"} <= set(run.predictions)
    return tuple(ending[1:] for ending in endings if ending) if is_ours else None


def saved_metrics(run: ResultFolder) -> SavedMetrics:
    for name in saved_names(run) or ("",):
        prefix, ending = (f"{name}/", f"_{name}") if name else ("", "")
        truth, prediction, deviation, lower, upper = (
            run.predictions.get(kind + ending) for kind in ("label", "prediction", "uncertainty", "lower", "upper")
        )
        truth = truth.astype(float)
        residuals = (truth - prediction.astype(float)).to_numpy()
        yield f"{prefix}mae", truth, partial(of_mean, np.abs(residuals))
        if deviation.any():
            losses = gaussian_log_losses(residuals, deviation.to_numpy(float) ** 2)
            yield f"{prefix}nll", truth, partial(of_mean, losses)
        if lower is not None:
            yield f"{prefix}interval_coverage", truth, partial(of_proportion, truth.between(lower, upper).to_numpy())
            yield f"{prefix}interval_width", truth, partial(of_mean, (upper - lower).to_numpy())
