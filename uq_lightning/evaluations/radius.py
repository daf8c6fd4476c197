"""Certified accuracy from the radius that comes with each prediction of a Lipschitz network."""

from collections.abc import Sequence

import numpy as np

from uq_lightning.evaluations.context import EvaluationContext, mean
from uq_lightning.evaluations.section import Headline, Lines, Metric, ReportSection, Series

_STATEMENT = (
    "Each radius is about the very prediction in predictions.csv: no change of the preprocessed image's pixels in "
    "[0, 1] that is shorter in ℓ₂ alters its class. Nothing is sampled, so there is no α. The network's bound was "
    "verified from its weights in double precision, with room for rounding. The radius does not say that the class is "
    "right, and does not hold the confidence, a referral, a set or a screening decision in place."
)


def one_pass_certificates(context: EvaluationContext, grid: Sequence[float]) -> ReportSection:
    record, found = context.predictions, ReportSection("Certified robustness", notes=[_STATEMENT])
    assert record.radius is not None
    radii = record.radius if record.labels is None else np.where(record.errors, 0, record.radius)
    key, title = certified_names(context)
    shares = {radius: context.proportion((radii > 0) & (radii >= radius)) for radius in grid}
    for radius, share in shares.items():
        found.add(f"{key}@{radius:g}", share, f"{title} at radius {radius:g}")
    found.add("certified_radius_median", context.estimate(np.median, radii), "Radius, median, with mistakes as 0")
    found.add("certified_radius_mean", context.estimate(mean, radii), "Radius, mean, with mistakes as 0")
    shown = next((radius for radius in grid if radius > 0), 0)
    detail = "For the very prediction that was made, with no chance of error."
    found.headlines.append(Headline(f"{title} at radius {shown:g}", shares[shown], detail))
    steps = np.linspace(0, 1.02 * max(*grid, np.quantile(radii, 0.95), 0.01), 200)
    curve = Series("", steps, 1 - np.searchsorted(np.sort(radii), steps, side="right") / len(radii), colour=0)
    found.charts["certified"] = certified_chart(title, [curve], shares)
    return found


def certified_names(context: EvaluationContext, top: int = 1) -> tuple[str, str]:
    """The key and the title. Without labels, any certificate counts."""
    if context.images.labels is None:
        return "certified_share", "Images certified"
    return "certified_accuracy", "Certified accuracy" if top == 1 else f"Certified top-{top} accuracy"


def certified_chart(title: str, curves: list[Series], shares: dict[float, Metric]) -> Lines:
    points = Series("", list(shares), [share.value or 0 for share in shares.values()], "points", 0)
    return Lines(title, "No ℓ₂ perturbation up to the radius changes these.", "Radius", title, [*curves, points])
