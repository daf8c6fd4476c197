"""The task of a regressor."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal, Self, cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from uq_lightning import posthoc
from uq_lightning.core.errors import InputError
from uq_lightning.core.link import as_table, middle_pair
from uq_lightning.core.metric_spec import MetricSpec
from uq_lightning.core.record import Record
from uq_lightning.core.settings import settings, storable
from uq_lightning.core.task import Pooling, Task
from uq_lightning.data.catalogue import Catalogue, Source
from uq_lightning.data.image_set import ImageSet
from uq_lightning.evaluations.by_task import SHARED_METRICS, TaskEvaluations
from uq_lightning.models.abilities import network_with_task
from uq_lightning.models.head_fitting import Fit, Ridge
from uq_lightning.models.results import with_shared_columns
from uq_lightning.nn.architectures import Architecture
from uq_lightning.nn.units import Units
from uq_lightning.posthoc.step import Step
from uq_lightning.tasks.exporting import Column, Export, Writers
from uq_lightning.tasks.regression.evaluations import accuracy, calibration, gaussian_log_losses, intervals, referral
from uq_lightning.tasks.regression.exported import geometric_mean, image_columns
from uq_lightning.tasks.regression.labels import with_numbers
from uq_lightning.tasks.regression.probe import fit_probe
from uq_lightning.tasks.regression.saved import saved_metrics, saved_names
from uq_lightning.tasks.regression.steps import EachVarianceScaling, JointIntervals

_OF_EACH_TARGET = ("prediction", "noise", "spread", "one_pass", "intervals")


def _by_target(record: Record) -> dict[str, Record]:
    """Each target's own single-target record, by its name. A lone target has an empty name."""
    task, records = cast(Regression, record.task), {}
    for number, name in enumerate(task.names):
        own = {column: record.values[column][:, number] for column in _OF_EACH_TARGET if column in record.values}
        labels = None if record.labels is None else record.labels[:, number]
        records[name] = replace(record, task=replace(task, names=()), labels=labels).updated(**own)
    return records or {"": replace(record)}  # a copy, since a record keeps what it derives


@storable
@settings
class Regression(Task):
    """Labels are numbers `[B]`. Outputs and draws `[B, 2]` are a mean and the logarithm of a variance, in their units.

    Its record has the pooled mean as `prediction`, and that of `one_pass`. `noise` is the aleatoric variance, which the
    network gives, and `spread` the epistemic one, between the draws' means. `variance` is their sum, and `uncertainty`
    its root. `intervals` `[N, 2]` are the lower and upper ends, once a conformal step has been applied.

    A network may also give plain means, as `[B]` or `[B, 1]`. With K targets, labels are `[B, K]`, and outputs the
    K means and then any K log-variances. Each column then has an axis of targets, but for `uncertainty`, which is the
    geometric mean of their standard deviations.

    Attributes:
        decimal: The label file's decimal mark. It must be given where `1,234` could be read in both ways.
        names: The targets' names, if there are several.
    """

    decimal: Literal[".", ","] | None = None
    names: tuple[str, ...] = ()

    title = "a regressor"
    stratum = "mean"
    columns = ("prediction", "noise", "spread")
    decisions = ("intervals",)
    derived: ClassVar = {
        "variance": lambda record: record.noise + record.spread,
        "uncertainty": lambda record: geometric_mean(np.sqrt(record.variance).reshape(len(record), -1)),
        "residuals": lambda record: record.known_labels - record.prediction,
        "by_target": _by_target,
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
    evaluations = TaskEvaluations(discrimination=accuracy, calibration=calibration, referral=referral, sets=intervals)
    saved_names = staticmethod(saved_names)
    saved_metrics = staticmethod(saved_metrics)

    def __post_init__(self) -> None:
        if len(self.names) == 1 or len(set(self.names)) < len(self.names):
            raise InputError("A regression's names are for several targets, each with another. One target needs none.")

    @property
    def count(self) -> int:
        """The number of targets."""
        return len(self.names) or 1

    def read(self, source: Source) -> Catalogue:
        catalogue = source.read_cells()
        return with_numbers(catalogue, self.decimal, self.names) if "label" in catalogue.rows else catalogue

    def bind(self, catalogue: Catalogue) -> Self:
        return replace(self, names=self.names or tuple(catalogue.classes or ()))

    @property
    def size(self) -> int:
        return 2 * self.count

    def encode(self, labels: Sequence[str]) -> np.ndarray:
        numbers = np.array([label.split() for label in labels], dtype=np.float64)
        if numbers.shape[1] != self.count:
            raise InputError(f"data.label_column names {numbers.shape[1]} targets, and the model has {self.count}.")
        return self._squeezed(numbers)

    def targets(self, labels: Tensor) -> Tensor:
        labels = labels[:, 0] if labels.ndim == 2 and labels.shape[1] == 1 else labels
        if labels.shape[1:] != ((self.count,) if self.names else ()) or not labels.isfinite().all():
            raise InputError(
                f"A label must be {f'{self.count} finite numbers' if self.names else 'one finite number'}. These are "
                f"{list(labels.shape)}, and begin {labels.flatten()[:4].tolist()}. Several targets are named, as in "
                "uq.tasks.Regression(names=['angle', 'throttle'])."
            )
        return labels if labels.dtype == torch.float64 else labels.float()

    def outputs(self, given: object, count: int) -> Tensor:
        """The outputs as means and log-variances. A network that gives only means gets a variance of 0."""
        given = given[:, None] if isinstance(given, Tensor) and given.ndim == 1 else given
        if isinstance(given, Tensor) and given.shape == (count, self.count):
            return torch.cat([given, torch.full_like(given, -math.inf)], 1)
        wanted = f"means [B, {self.count}], or those and log-variances [B, {self.size}]"
        return as_table(given, count, wanted, self.size)

    def loss(self, outputs: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
        """The Gaussian NLL, with each image weighted by its standard deviation (Seitzer et al. 2022).

        Unweighted, a network explains its hard images away as noise and stops learning them. For plain means it is half
        the squared error, and a constant.
        """
        if smoothing:
            raise InputError("A number has no label smoothing. Leave out model.label_smoothing.")
        mean, log_variance = self.link(outputs).chunk(2, 1)
        log_variance = log_variance.masked_fill(log_variance.isneginf(), 0)
        weights, residuals = (log_variance.detach() / 2).exp(), targets.to(mean).view_as(mean) - mean
        losses = residuals.square() * (-log_variance).exp() + log_variance + math.log(2 * math.pi)
        return ((weights * losses).sum(0) / weights.sum(0) / 2).mean()

    def curvature(self, outputs: Tensor, targets: Tensor | None) -> tuple[Tensor, Tensor]:
        precision = (-outputs[:, self.count :]).exp()
        if precision.isinf().any():
            raise InputError("Laplace weighs each image by its variance, so the network must give a log-variance too.")
        return torch.cat([precision, torch.full_like(precision, 0.5)], 1), torch.zeros_like(outputs)

    def mean(self, draws: Tensor) -> Tensor:
        """The mean and log-variance of the draws' mixture: the mean variance plus the variance of the means."""
        means, log_variances = draws.chunk(2, 2)
        variance = log_variances.exp().mean(1) + means.var(1, correction=0)
        return torch.cat([means.mean(1), variance.log()], 1)

    def plain(self, pooled: Tensor) -> Tensor:
        return torch.cat([pooled[:, : self.count], pooled[:, self.count :].exp()], 1)

    def median(self, draws: Tensor) -> Tensor:
        """The median of the means, with the mixture's variance."""
        return torch.cat([middle_pair(draws[..., : self.count]).mean(1), self.mean(draws)[:, self.count :]], 1)

    def build(self, architecture: Architecture, shape: tuple[int, ...], *, fetch: bool) -> nn.Module:
        network = network_with_task(self, architecture, shape, fetch=fetch)
        network.units = Units((self.count,) if self.names else ())
        return network

    def prepare(self, network: nn.Module, splits: Mapping[str, ImageSet]) -> None:
        if (labels := splits["train"].labels) is None:
            return
        for name, own in zip(self.names or ("label",), labels.reshape(len(labels), -1).T, strict=True):
            if not np.ptp(own):
                raise InputError(f"Every training {name} is {own[0]:g}, so there is nothing to learn.")
        for layer in network.modules():
            if isinstance(layer, Units):
                layer.fit_once(labels)

    def shows_every_output(self, labels: np.ndarray) -> bool:
        return bool(np.ptp(labels, axis=0).all())

    def fit_probe(self, head: nn.Module, units: Units, ridge: Ridge, targets: Tensor, penalty: float | None) -> Fit:
        standardised = (targets.view(len(targets), -1) - units.centre.cpu().double()) / units.scale.cpu().double()
        return fit_probe(ridge, standardised, penalty)

    def summarise(self, predictor: Pooling, draws: Tensor) -> dict[str, Tensor]:
        means, log_variances = draws.chunk(2, 2)
        columns = predictor.pool(draws)[:, : self.count], log_variances.exp().mean(1), means.var(1, correction=0)
        return dict(zip(self.columns, map(self._squeezed, columns), strict=True))

    def completed(self, values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return values | {"one_pass": self._squeezed(values["one_pass"][:, : self.count])}

    def _squeezed(self, columns: Any) -> Any:
        return columns if self.names else columns[:, 0]

    def adapted(self, steps: Iterable[Step]) -> tuple[Step, ...]:
        def for_several_targets(step: Step) -> Step:
            if type(step) is posthoc.VarianceScaling:
                return EachVarianceScaling()
            return JointIntervals(step.coverage) if type(step) is posthoc.ConformalIntervals else step

        return tuple(map(for_several_targets, steps) if self.names else steps)

    def validation_metrics(self, record: Record) -> dict[str, float]:
        """The NLL is the mean over targets. For plain means it is that under the best constant variance."""
        variance = record.variance if record.noise.any() else np.square(record.residuals).mean(0) + 1e-30
        errors = {
            f"{name}/mae".lstrip("/"): float(np.abs(own.residuals).mean()) for name, own in record.by_target.items()
        }
        return errors | {"nll": float(gaussian_log_losses(record.residuals, variance).mean())}

    def table(self, record: Record) -> pd.DataFrame:
        columns: dict[str, Any] = {}
        for name, own in record.by_target.items():
            by_kind = {"label": own.labels, "prediction": own.prediction, "uncertainty": own.uncertainty}
            if own.intervals is not None:
                by_kind |= {"lower": own.intervals[:, 0], "upper": own.intervals[:, 1]}
            columns |= _named(by_kind, name)
        return with_shared_columns(record, columns | {"uncertainty": record.uncertainty})

    def scores(self, record: Record) -> dict[str, np.ndarray]:
        columns: dict[str, Any] = {}
        for name, own in record.by_target.items():
            columns |= _named({"noise_variance": own.noise, "draws_variance": own.spread}, name)
        return columns | record.scores

    def uncertainties(self, record: Record) -> dict[str, np.ndarray]:
        spread = {"spread": geometric_mean(record.spread.reshape(len(record), -1))} if record.sampled else {}
        return {"deviation": record.uncertainty} | spread

    def export(self) -> Export:
        writers: Writers = {
            posthoc.VarianceScaling: lambda step: {"variance_factor": step.factor, "added_variance": step.added},
            EachVarianceScaling: lambda step: {
                "variance_factor": [each.factor for each in step.each],
                "added_variance": [each.added for each in step.each],
            },
            **dict.fromkeys((posthoc.ConformalIntervals, JointIntervals), lambda step: {"reach": step.reach}),
        }
        ending = "_…" if self.names else ""
        columns = (
            Column(f"`prediction{ending}`, `uncertainty{ending}`", "The number, and its standard deviation."),
            Column(f"`lower{ending}`, `upper{ending}`", "Its conformal interval.", "reach"),
        )
        gives = "numbers and their standard deviations" if self.names else "a number and its standard deviation"
        gives += ", in the units of its training labels"
        return Export("regression", image_columns, writers, gives, columns, self.names, scopes=self.names)


def _named(columns: dict[str, Any], target: str) -> dict[str, Any]:
    return {f"{kind}_{target}" if target else kind: values for kind, values in columns.items()}
