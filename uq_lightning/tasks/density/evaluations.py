"""How well a flow models its data, what that costs, and its samples."""

from typing import Any

import numpy as np
import torch

from uq_lightning.data.image_set import sampled
from uq_lightning.evaluations.by_task import Density, Samples
from uq_lightning.evaluations.context import EvaluationContext, mean
from uq_lightning.evaluations.section import Field, Gallery, Headline, Lines, ReportSection, Series
from uq_lightning.metrics.patients import counts_differ, patient_weights
from uq_lightning.models.model import Model


def density(context: EvaluationContext, _: Density) -> ReportSection:
    record = context.predictions
    task: Any = context.model.task
    found = ReportSection("Density")
    bits = found.add("bits_per_dim", context.estimate(mean, record.bits_per_dim), context.title("bits_per_dim"))
    detail = "Lower is better."
    if task.pixels:
        detail += f" Uniform noise on {task.pixels.levels} grey levels scores {np.log2(task.pixels.levels):.3f}."
    found.headlines.append(Headline(context.title("bits_per_dim"), bits, detail))
    for name, values in record.scores.items():
        metric = context.estimate(mean, values, interval=name != "function_evaluations")
        found.add(name, metric, name.replace("_", " ").capitalize())
    if record.refer is not None:
        flagged = found.add("referred", context.proportion(record.refer), "Images flagged as unfamiliar")
        if counts_differ(groups := context.images.groups):
            by_patient = context.proportion(record.refer, weights=patient_weights(groups))
            found.add("referred_by_patient", by_patient, "Images flagged as unfamiliar", "By patient")
        found.headlines.append(Headline("Flagged as unfamiliar", flagged, "On familiar images these are false alarms."))
    divergence = "the exact divergence" if task.exact else "one of Hutchinson's probes for each image"
    found.notes.append(f"From {task.solver.method} at a tolerance of {task.solver.tolerance:g}, with {divergence}.")
    counts, edges = np.histogram(record.bits_per_dim, 30)
    curve = Series("", edges, [*counts, counts[-1]], "steps")
    found.charts["bits_per_dim"] = Lines(
        "Bits/dim of each image", "Both tails count as novel.", "Bits/dim", "Images", [curve], "never"
    )
    return found


def samples(context: EvaluationContext, settings: Samples) -> ReportSection:
    found = ReportSection("Samples")
    if len(context.images.shape) == 3:
        drawn = context.model.sample(settings.count, settings.temperature).cpu().numpy()
        found.galleries.append(Gallery("Samples", f"At temperature {settings.temperature:g}, unselected.", drawn, []))
        found.galleries.append(Gallery("Real images", "Drawn at random.", _some(context, settings.count).numpy(), []))
        found.charts["paths"] = _paths_over_time(context.model, _some(context, 4))
    elif context.images.shape == (2,):
        _plane(context.model, _some(context, 500), settings.temperature, found)
    return found


@torch.no_grad()
def _plane(model: Model, real: torch.Tensor, temperature: float, found: ReportSection) -> None:
    """In standard deviations from the mean, since the coordinates may have any scales."""
    centre, scale = real.mean(0), real.std(0)
    x_label, y_label = (f"{name}, standardised" for name in getattr(model.preprocessing, "headers", "xy"))
    reach = 1.3 * ((real - centre) / scale).abs().max().item()
    axis = (torch.arange(80) + 0.5) * reach / 40 - reach
    log_probs = model.log_prob(centre + scale * torch.cartesian_prod(axis, axis)).cpu()
    values = (log_probs + scale.log().sum()).exp().view(80, 80).T.numpy()
    caption = f"It integrates to {values.sum() * (reach / 40) ** 2:.3f} over this square."
    found.charts["density"] = Field("Density", caption, x_label, y_label, values, reach)
    clouds = {"Real": real, "Sampled": model.sample(len(real), temperature).cpu()}
    standard = {name: ((points - centre) / scale).numpy().T for name, points in clouds.items()}
    series = [Series(name, x, y, "dots") for name, (x, y) in standard.items()]
    found.charts["samples"] = Lines("Samples beside real points", "", x_label, y_label, series, "never")
    paths = model.paths(real[:60]).cpu()
    shares = torch.linspace(1, 0, len(paths)).view(-1, 1, 1)  # of the data's units, which a path loses on its way
    x, y = ((paths - centre * shares) / scale**shares).numpy().T
    series = [
        *(Series("", *line, colour=1) for line in zip(x, y, strict=True)),
        Series("Data", x[:, 0], y[:, 0], "dots", 0),
    ]
    caption = "Straighter paths take fewer solver steps."
    found.charts["paths"] = Lines("Paths to the normal", caption, x_label, y_label, series, "never")


def _paths_over_time(model: Model, real: torch.Tensor) -> Lines:
    paths = model.paths(real).cpu().flatten(1).numpy()
    times = np.linspace(0, 1, len(paths))
    series = [Series("", times, paths[:, column], colour=0) for column in sampled(paths.shape[1], 30)]
    caption = "Thirty coordinates of real images. Straighter paths take fewer solver steps."
    return Lines("Paths to the normal", caption, "Time", "Coordinate", series, "never")


def _some(context: EvaluationContext, count: int) -> torch.Tensor:
    return torch.from_numpy(context.pixels(sampled(len(context.images), count)))
