"""The task of a regressor."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from uq_lightning.core.errors import InputError
from uq_lightning.core.metric_spec import MetricSpec
from uq_lightning.core.record import Record
from uq_lightning.core.settings import settings, storable
from uq_lightning.core.task import Task, as_table, middle_pair
from uq_lightning.data.catalogue import Catalogue, Source
from uq_lightning.data.folds import Stratum
from uq_lightning.data.image_set import ImageSet
from uq_lightning.evaluations.defaults import SHARED_METRICS
from uq_lightning.models.head_fitting import Fit, Ridge
from uq_lightning.nn.units import Units
from uq_lightning.predictors.base import Predictor
from uq_lightning.tasks.exporting import Export
from uq_lightning.tasks.regression.evaluations import accuracy, calibration, gaussian_log_losses, intervals, referral
from uq_lightning.tasks.regression.exporting import EXPORT
from uq_lightning.tasks.regression.labels import with_numbers
from uq_lightning.tasks.regression.probe import fit_probe
from uq_lightning.tasks.regression.saved import saved_metrics, saved_names


@storable
@settings
class Regression(Task):
    """Labels are numbers `[B]`. Outputs and draws `[B, 2]` are a mean and the logarithm of a variance, in their units.

    Its record has the pooled mean as `prediction`, and that of `one_pass`. `noise` is the aleatoric variance, which the
    network gives, and `spread` the epistemic one, between the draws' means. `variance` is their sum, and `uncertainty`
    its root. `intervals` `[N, 2]` are the lower and upper ends, once a conformal step has been applied.

    Attributes:
        decimal: The label file's decimal mark. It must be given where `1,234` could be read in both ways.
    """

    decimal: Literal[".", ","] | None = None

    title = "a regressor"
    advice = "task=regression chooses the steps that suit one."
    columns = ("prediction", "noise", "spread")
    decisions = ("intervals",)
    derived: ClassVar = {
        "variance": lambda record: record.noise + record.spread,
        "uncertainty": lambda record: np.sqrt(record.variance),
        "residuals": lambda record: record.known_labels - record.prediction,
        "log_losses": lambda record: gaussian_log_losses(record.residuals, record.variance),
    }
    metrics: ClassVar = {
        "mae": MetricSpec("mean absolute error", False, lambda record: np.abs(record.residuals)),
        "nll": MetricSpec("negative log-likelihood", False, lambda record: record.log_losses),
        "rmse": MetricSpec("root mean squared error", False, main=False),
        **SHARED_METRICS,
        "interval_coverage": MetricSpec("intervals that hold the label", None, main=False),
        "interval_width": MetricSpec("mean interval width", False, main=False),
    }
    evaluations: ClassVar = {
        "discrimination": accuracy,
        "calibration": calibration,
        "referral": referral,
        "sets": intervals,
    }
    exported = "regression"
    saved_names = staticmethod(saved_names)
    saved_metrics = staticmethod(saved_metrics)

    def read(self, source: Source) -> Catalogue:
        catalogue = source.read_cells()
        return with_numbers(catalogue, self.decimal) if "label" in catalogue.rows else catalogue

    @property
    def stratum(self) -> Stratum:
        return "mean"

    @property
    def size(self) -> int:
        return 2

    def encode(self, labels: Sequence[str]) -> np.ndarray:
        return np.array(labels, dtype=np.float64)

    def targets(self, labels: Tensor) -> Tensor:
        labels = labels[:, 0] if labels.ndim == 2 and labels.shape[1] == 1 else labels
        if labels.ndim != 1 or not labels.isfinite().all():
            raise InputError(
                f"A label must be one finite number. These are {list(labels.shape)}, and begin "
                f"{labels.flatten()[:4].tolist()}."
            )
        return labels if labels.dtype == torch.float64 else labels.float()

    def outputs(self, given: object, count: int) -> Tensor:
        return as_table(given, count, "a mean and a log-variance [B, 2]", 2)

    def loss(self, outputs: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
        """The Gaussian NLL, with each image weighted by its standard deviation (Seitzer et al. 2022).

        Unweighted, a network explains its hard images away as noise and stops learning them.
        """
        if smoothing:
            raise InputError("A number has no label smoothing. Leave out model.label_smoothing.")
        mean, log_variance = self.link(outputs).unbind(1)
        weights = (log_variance.detach() / 2).exp()
        losses = (targets.to(mean) - mean).square() * (-log_variance).exp() + log_variance + math.log(2 * math.pi)
        return (weights * losses).sum() / weights.sum() / 2

    def curvature(self, outputs: Tensor, targets: Tensor | None) -> tuple[Tensor, Tensor]:
        precision = (-outputs[:, 1]).exp()
        return torch.stack([precision, torch.full_like(precision, 0.5)], 1), torch.zeros_like(outputs)

    def mean(self, draws: Tensor) -> Tensor:
        """The mixture's: the mean of the variances, and the variance of the means on top."""
        means, log_variances = draws.unbind(2)
        variance = log_variances.exp().mean(1) + means.var(1, correction=0)
        return torch.stack([means.mean(1), variance.log()], 1)

    def plain(self, pooled: Tensor) -> Tensor:
        return torch.stack([pooled[:, 0], pooled[:, 1].exp()], 1)

    def median(self, draws: Tensor) -> Tensor:
        """The median of the means, with the mixture's variance."""
        return torch.stack([middle_pair(draws[..., 0]).mean(1), self.mean(draws)[:, 1]], 1)

    def build(self, architecture: Any, shape: tuple[int, ...], *, fetch: bool) -> nn.Module:
        network = super().build(architecture, shape, fetch=fetch)
        network.units = Units()
        return network

    def prepare(self, network: nn.Module, splits: Mapping[str, ImageSet]) -> None:
        labels = splits["train"].labels
        if labels is not None and not np.ptp(labels):
            raise InputError(f"Every training label is {labels[0]:g}, so there is nothing to learn.")
        for layer in network.modules():
            if isinstance(layer, Units) and labels is not None:
                layer.fit_once(labels)

    def fit_probe(self, head: nn.Module, units: Any, ridge: Ridge, targets: Tensor, penalty: float | None) -> Fit:
        return fit_probe(ridge, (targets - units.centre.item()) / units.scale.item(), penalty)

    def summarise(self, predictor: Predictor, draws: Tensor) -> dict[str, Tensor]:
        means, log_variances = draws.unbind(2)
        noise, spread = log_variances.exp().mean(1), means.var(1, correction=0)
        return {"prediction": predictor.pool(draws)[:, 0], "noise": noise, "spread": spread}

    def completed(self, values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return values | {"one_pass": values["one_pass"][:, 0]}

    def table(self, record: Record) -> pd.DataFrame:
        own = {"label": record.labels, "prediction": record.prediction, "uncertainty": record.uncertainty}
        if record.intervals is not None:
            own |= {"lower": record.intervals[:, 0], "upper": record.intervals[:, 1]}
        return self._table(record, own)

    def scores(self, record: Record) -> dict[str, np.ndarray]:
        return {"noise_variance": record.noise, "draws_variance": record.spread} | record.scores

    def uncertainties(self, record: Record) -> dict[str, np.ndarray]:
        return {"deviation": record.uncertainty} | ({"spread": record.spread} if record.sampled else {})

    def export(self) -> Export:
        return EXPORT
