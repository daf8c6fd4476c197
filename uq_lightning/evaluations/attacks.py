"""How far an attacker must move an image, and whether the one-pass radius estimate survives."""

from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from uq_lightning.core.probabilities import probabilities
from uq_lightning.core.settings import Count, NonNegative, Positive, settings, storable
from uq_lightning.data.image_set import Batch
from uq_lightning.evaluations.context import EvaluationContext, mean
from uq_lightning.evaluations.curves import share_at_most
from uq_lightning.evaluations.section import Headline, Lines, ReportSection, Series
from uq_lightning.predictors.base import OnePass, as_logits
from uq_lightning.smoothing.attacks import ddn_distance, pgd_distance
from uq_lightning.smoothing.heat import radius_estimate


@storable
@settings
class Attacks:
    """The least ℓ₂ distance at which any of the `methods` changes a prediction.

    They are PGD (Madry et al. 2018) and DDN (Rony et al. 2019).

    Attributes:
        target: One pass of the `network`, or the model's whole `predictor`, through its pooled draws.
        radii: Where to report the accuracy under attack. By default 0, σ and 2σ.
        sigma: If given, the one-pass radius estimate for this σ is reported, with how often it is refuted.
        steps: The number of DDN steps. PGD takes twice as many in all, over ten radii.
        max_images: Attack a fixed random sample of this size.

    Example:
        ```python
        network = uq.nn.SmallConvNet(widths=(4,), hidden=8).build(classes=3, shape=(3, 8, 8))
        data = torch.utils.data.TensorDataset(torch.rand(6, 3, 8, 8), torch.arange(6) % 3)
        evaluation = uq.evaluations.Attacks(methods=["ddn"], radii=[0.5], steps=10)
        print(uq.evaluate(network, data, evaluations=[evaluation])["test/attacked_accuracy@0.5"])
        ```
    """

    methods: Annotated[tuple[Literal["pgd", "ddn"], ...], Field(min_length=1)] = ("pgd", "ddn")
    target: Literal["network", "predictor"] = "network"
    radii: tuple[NonNegative, ...] = ()
    sigma: Positive | None = None
    steps: Count = 100
    max_images: Count | None = None

    reads = ("log_probs",)

    def __call__(self, context: EvaluationContext) -> ReportSection:
        context = context.limited(self.max_images)
        predictor = context.model.predictor if self.target == "predictor" else OnePass(context.model.network)
        one_pass = isinstance(predictor, OnePass)

        def measure(batch: Batch) -> dict[str, Tensor]:
            probs = probabilities(as_logits(predictor, batch.images))
            given = predictor, batch.images, probs.argmax(1)
            attacks = {
                "pgd": lambda: pgd_distance(*given, max(self.steps // 5, 1)),
                "ddn": lambda: ddn_distance(*given, self.steps),
            }
            values: dict[str, Tensor] = {name: attacks[name]() for name in self.methods}
            values["nearest"] = torch.stack(list(values.values())).amin(0)
            return values | {"class": given[2], "estimate": radius_estimate(probs, self.sigma or 0)}

        values = context.collect(measure, "Attacking", most=max(1, 128 // getattr(predictor, "draws", 1)))
        labels, section = context.images.labels, ReportSection("Attacks")
        right = np.ones(len(context.images), bool) if labels is None else values["class"] == labels
        subject = "one pass of the network" if one_pass else "the model's predictor, through its pooled draws"
        section.notes.append(
            f"{len(right):,} images were attacked in ℓ₂, on {subject}. A wrong prediction counts as distance 0. "
            "A stronger attack may find less: these are upper bounds, not guarantees."
        )
        self._distances(
            context, section, {name: np.where(right, values[name], 0) for name in (*self.methods, "nearest")}
        )
        section.scores["distance_to_other_class"] = context.by_id(values["nearest"])
        if self.sigma and one_pass:
            self._estimate(context, section, values["estimate"], values["nearest"])
        return section

    def _distances(self, context: EvaluationContext, section: ReportSection, distances: dict[str, np.ndarray]) -> None:
        nearest = distances.pop("nearest")
        median = section.add("attack_distance_median", context.estimate(np.median, nearest), "Median attack distance")
        section.headlines.append(
            Headline("Median attack distance", median, "An ℓ₂ change this large breaks half of the images.")
        )
        radii = self.radii or ((0, self.sigma, 2 * self.sigma) if self.sigma else ())
        for radius in radii if context.images.labels is not None else ():
            section.add(
                f"attacked_accuracy@{radius:g}",
                context.proportion(nearest > radius),
                f"Accuracy under attack at radius {radius:g}",
            )
        section.add("attack_failures", context.proportion(np.isinf(nearest)), "Images that no attack broke")
        steps = np.linspace(0, 1.05 * nearest[np.isfinite(nearest)].max(initial=0.01), 200)
        curves = [Series("The nearer of the attacks", steps, share_at_most(nearest, steps))] * (len(distances) > 1)
        for name, each in distances.items():
            section.add(
                f"attack_distance_median_{name}", context.estimate(np.median, each), f"Median by {name.upper()} alone"
            )
            curves.append(Series(name.upper(), steps, share_at_most(each, steps)))
        section.charts["attacks"] = Lines(
            "Images broken against distance", "Further right is more robust.", "ℓ₂ distance", "Share broken", curves
        )

    def _estimate(
        self, context: EvaluationContext, section: ReportSection, estimates: np.ndarray, nearest: np.ndarray
    ) -> None:
        section.add("radius_estimate_mean", context.estimate(mean, estimates), "One-pass radius estimate, mean")
        section.add(
            "radius_estimate_refuted", context.proportion(nearest < estimates), "Estimates that an attack refutes"
        )
        section.scores["radius_estimate"] = context.by_id(estimates)
        section.notes.append(
            f"The one-pass radius estimate, σ √(π/2) (p₁ − p₂) at σ = {self.sigma:g} before calibration, is no "
            "certificate. It is refuted when an attack changes the prediction within it."
        )
