"""Certified accuracy: of a Lipschitz network's one pass, or of any network's average under noise."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.metric_spec import PER_IMAGE
from uq_lightning.core.settings import Count, NonNegative, OpenFraction, Positive, Seed, settings, storable
from uq_lightning.data.image_set import Batch, ImageSet
from uq_lightning.evaluations.context import EvaluationContext, mean
from uq_lightning.evaluations.curves import share_at_most
from uq_lightning.evaluations.section import Headline, Lines, Metric, ReportSection, Series
from uq_lightning.models.model import Model
from uq_lightning.smoothing.certification import ABSTAIN, SELECTION_DRAWS, Draws, ceiling, certify, certify_staged

_ONE_PASS_STATEMENT = (
    "Each radius is about the very prediction in predictions.csv: no change of the preprocessed image's pixels in "
    "[0, 1] that is shorter in ℓ₂ alters its class. Nothing is sampled, so there is no α. The network's bound was "
    "verified from its weights in double precision, with room for rounding. The radius does not say that the class is "
    "right, and does not hold the confidence, a referral, a set or a screening decision in place."
)


@storable
@settings
class CertifiedAccuracy:
    """The share of images whose label is certified at each radius. Without labels, of those with any certificate.

    Without `sigma`, the certificates are a Lipschitz network's own radii, which need no draws. With it, they are those
    of Cohen, Rosenfeld and Kolter (2019); a Lipschitz network then gives both, the second as `smoothed_*`.

    Attributes:
        radii: In ℓ₂, on pixels in [0, 1]. By default 0, σ and 2σ, or without σ, 0, 0.25 and 0.5.
        draws: The most noise draws for one image.
        staged: Stop drawing once an image's place among `radii` is settled. Turn it off to get the radii themselves.
        top: Certify that the label stays among this many classes.
        max_images: Certify a fixed random sample of this size.

    Example:
        ```python
        network = uq.nn.SmallConvNet(widths=(4,), hidden=8).build(classes=3, shape=(3, 8, 8))
        data = torch.utils.data.TensorDataset(torch.rand(6, 3, 8, 8), torch.arange(6) % 3)
        evaluation = uq.evaluations.CertifiedAccuracy(sigma=0.25, radii=[0.25], draws=200)
        print(uq.evaluate(network, data, evaluations=[evaluation])["test/certified_accuracy@0.25"])
        ```
    """

    sigma: Positive | None = None
    radii: tuple[NonNegative, ...] = ()
    draws: Draws = 100_000
    alpha: OpenFraction = 0.001
    staged: bool = True
    top: Count = 1
    max_images: Count | None = None
    seed: Seed = 0

    reads = ("log_probs",)

    def __post_init__(self) -> None:
        usual = {"draws": 100_000, "alpha": 0.001, "staged": True, "top": 1, "seed": 0}
        if self.sigma is None and (idle := [name for name, value in usual.items() if getattr(self, name) != value]):
            raise InputError(f"Without sigma nothing is drawn, so {listing(idle)} would do nothing.")

    @property
    def needs_images(self) -> bool:
        return self.sigma is not None

    @property
    def _sigma(self) -> float:
        return self.sigma or 0.25

    @property
    def _grid(self) -> list[float]:
        return sorted(set(self.radii or (0, self._sigma, 2 * self._sigma)))

    @property
    def ceiling(self) -> float:
        """The largest radius that can be certified."""
        if self.sigma is None:
            return math.inf
        return ceiling(self.sigma, self.draws, self.alpha, self.top)

    def check(self, model: Model, images: ImageSet | None = None) -> None:
        if self.sigma is None and not model.gives_radius:
            raise InputError(
                "Certified accuracy needs a sigma, or else one pass of a Lipschitz network on pixels in [0, 1]. If a "
                "module of yours holds one, name it: network=lambda module: module.model."
            )
        if 0 < model.task.size <= self.top and self.top > 1:
            raise InputError(f"top={self.top} needs more classes than the network's {model.task.size}.")
        if self._grid[0] >= self.ceiling:
            raise InputError(
                f"{self.draws:,} draws can certify no radius above {self.ceiling:.3g}. Raise draws or sigma."
            )

    def __call__(self, context: EvaluationContext) -> ReportSection:
        self.check(context.model)
        context = context.limited(self.max_images)
        if self.sigma is None:
            return _one_pass_certificates(context, self._grid)
        # Without a label to single one class out, any of the top ones may count, so they must hold together.
        strict = self if context.images.labels is not None else replace(self, alpha=self.alpha / self.top)
        smoothed = strict._smoothed_certificates(context)
        if not context.model.gives_radius:
            return smoothed
        section = _one_pass_certificates(context, self._grid)
        section.cells |= {f"smoothed_{key}": cell._replace(table="Under noise") for key, cell in smoothed.cells.items()}
        section.notes += [f"Under noise: {note}" for note in smoothed.notes]
        section.scores |= {f"smoothed_{key}": column for key, column in smoothed.scores.items()}
        return replace(section, warnings=smoothed.warnings)

    def _smoothed_certificates(self, context: EvaluationContext) -> ReportSection:
        values = context.collect(lambda batch: self._measure(context, batch), "Certifying", most=4)
        classes, labels = values["classes"], context.images.labels
        counted = classes != ABSTAIN if labels is None else classes == labels[:, None]
        radii = np.where(counted, values["radii"], 0).max(1)
        statement = self._statement(len(radii), context.model.deployment.precision)
        section = ReportSection("Certified robustness", notes=[statement])
        self._add_accuracies(context, section, radii)
        section.add("abstention_rate", context.proportion((classes == ABSTAIN).all(1)), "Abstentions")
        section.add("certified_radius_ceiling", Metric(self.ceiling), "Largest radius that these draws can certify")
        section.add("certified_passes", Metric(values["passes"].mean().item(), format=",.0f"), "Passes for each image")
        if not self.staged:
            statistics: dict[str, Callable[..., Any]] = {"median": np.median, "mean": mean, "max": np.max}
            for name, statistic in statistics.items():
                metric = context.estimate(statistic, radii, interval=name != "max")
                section.add(f"certified_radius_{name}", metric, f"Radius, {name}, with mistakes and abstentions as 0")
            names = np.array([*context.model.classes.names, ""])
            for rank, suffix in enumerate([""] if self.top == 1 else [f"_{n + 1}" for n in range(self.top)]):
                section.scores[f"certified_class{suffix}"] = context.by_id(names[classes[:, rank]])
                section.scores[f"certified_radius{suffix}"] = context.by_id(values["radii"][:, rank])
        return section

    def _measure(self, context: EvaluationContext, batch: Batch) -> dict[str, Tensor]:
        given: dict[str, Any] = {"draws": self.draws, "alpha": self.alpha, "top": self.top, "seed": self.seed}
        network, positions = context.model.deployment.network, batch.positions.tolist()
        if self.staged:
            labels = None if context.images.labels is None else batch.labels.tolist()
            classes, radii, passes = certify_staged(
                network, batch.images, self._sigma, self._grid, positions=positions, labels=labels, **given
            )
        else:
            classes, radii = certify(network, batch.images, self._sigma, positions=positions, **given)
            passes = torch.full((len(radii),), SELECTION_DRAWS + self.draws)
        return {"classes": classes.view(-1, self.top), "radii": radii.view(-1, self.top), "passes": passes}

    def _add_accuracies(self, context: EvaluationContext, section: ReportSection, radii: np.ndarray) -> None:
        key, title = _certified_names(context, self.top)
        reached = {}
        for radius in self._grid:
            metric = Metric(None, reason=f"{self.draws:,} draws cannot certify so large a radius")
            if radius < self.ceiling:
                metric = reached[radius] = _share_certified(context, section, f"{key}@{radius:g}", radii, radius)
            section.add(f"{key}@{radius:g}", metric, f"{title} at radius {radius:g}")
        shown = min(reached, key=lambda radius: abs(radius - self._sigma))
        detail = f"For the network's majority vote under noise of σ = {self._sigma:g}, not for its one pass."
        section.headlines.append(Headline(f"{title} at radius {shown:g}", reached[shown], detail))
        ceiling = Series("Ceiling of the draws", (self.ceiling,) * 2, (0, 1), "guide")
        steps = None if self.staged else np.linspace(0, 1.02 * self.ceiling, 200)
        label = f"Majority vote under noise of σ = {self._sigma:g}"
        section.charts["certified"] = _certified_chart(title, label, radii, steps, reached, ceiling)

    def _statement(self, images: int, precision: str) -> str:
        vote = "the class that the network names most often"
        if self.top > 1:
            vote = f"the {self.top} classes that are most often among the network's top {self.top}"
        draws = f"up to {self.draws:,} draws, in stages" if self.staged else f"{self.draws:,} draws"
        return (
            f"The guarantee is about the noise-averaged classifier: {vote}, in {precision}, when Gaussian noise of "
            f"σ = {self._sigma:g} is added to the preprocessed image's pixels in [0, 1]. It is not about the "
            f"predictions in predictions.csv. Each certificate is wrong with probability at most α = {self.alpha:g}. "
            f"{images:,} images were certified, each with {draws}."
        )


def _one_pass_certificates(context: EvaluationContext, grid: Sequence[float]) -> ReportSection:
    record, section = context.predictions, ReportSection("Certified robustness", notes=[_ONE_PASS_STATEMENT])
    assert record.radius is not None
    radii = record.radius if record.labels is None else np.where(record.errors, 0, record.radius)
    key, title = _certified_names(context)
    shares = {radius: _share_certified(context, section, f"{key}@{radius:g}", radii, radius) for radius in grid}
    for radius, share in shares.items():
        section.add(f"{key}@{radius:g}", share, f"{title} at radius {radius:g}")
    section.add("certified_radius_median", context.estimate(np.median, radii), "Radius, median, with mistakes as 0")
    section.add("certified_radius_mean", context.estimate(mean, radii), "Radius, mean, with mistakes as 0")
    section.add("certified_radius_max", Metric(float(radii.max())), "Radius, max")
    shown = next((radius for radius in grid if radius > 0), 0)
    detail = "For the very prediction that was made, with no chance of error."
    section.headlines.append(Headline(f"{title} at radius {shown:g}", shares[shown], detail))
    steps = np.linspace(0, 1.02 * max(*grid, np.quantile(radii, 0.95), 0.01), 200)
    section.charts["certified"] = _certified_chart(title, "One pass, by its Lipschitz bound", radii, steps, shares)
    return section


def _certified_names(context: EvaluationContext, top: int = 1) -> tuple[str, str]:
    """The metric's key and title. Without labels it is the share of images with any certificate."""
    if context.images.labels is None:
        return "certified_share", "Images certified"
    return "certified_accuracy", "Certified accuracy" if top == 1 else f"Certified top-{top} accuracy"


def _share_certified(
    context: EvaluationContext, section: ReportSection, key: str, radii: np.ndarray, radius: float
) -> Metric:
    """Each image's result also goes to `scores.csv`, by which a comparison pairs runs."""
    is_certified = (radii > 0) & (radii >= radius)
    section.scores[PER_IMAGE + key] = context.by_id(is_certified.astype(int))
    return context.proportion(is_certified)


def _certified_chart(
    title: str, label: str, radii: np.ndarray, steps: np.ndarray | None, shares: dict[float, Metric], *guides: Series
) -> Lines:
    """The whole curve, at `steps`. Without them the radii are those of a staged run, which hold only on its grid."""
    caption = "No ℓ₂ perturbation up to the radius changes these."
    if steps is None:
        curve = Series(label, list(shares), [share.value or 0 for share in shares.values()], "marked")
        caption += " Only the marked radii were measured."
    else:
        curve = Series(label, steps, 1 - share_at_most(radii, steps))
    return Lines(title, caption, "Radius", title, [curve, *guides])
