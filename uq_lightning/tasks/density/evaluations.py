"""How well a flow models its data, what that costs, and its samples."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from uq_lightning.core.runtime import device_of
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
        "Bits/dim of each image", "Both tails count as novel.", "Bits/dim", "Images", [curve]
    )
    return found


def samples(context: EvaluationContext, settings: Samples) -> ReportSection:
    found = ReportSection("Samples")
    if len(context.images.shape) == 3:
        drawn = context.model.sample(settings.count, settings.temperature).cpu().numpy()
        found.galleries.append(Gallery("Samples", f"At temperature {settings.temperature:g}, unselected.", drawn, []))
        found.galleries.append(Gallery("Real images", "Drawn at random.", _some(context, settings.count).numpy(), []))
    elif context.images.shape == (2,):
        _plane(context.model, _some(context, 500), settings.temperature, found)
    return found


@torch.no_grad()
def _plane(model: Model, real: torch.Tensor, temperature: float, found: ReportSection) -> None:
    reach, device = 1.3 * real.abs().max().item(), device_of(model)
    axis = (torch.arange(80, device=device) + 0.5) * reach / 40 - reach
    task: Any = model.task
    bits = replace(task, exact=True).solve(model.network, torch.cartesian_prod(axis, axis))[:, 0].view(80, 80).T
    values = (-2 * math.log(2) * bits).exp().cpu().numpy()
    caption = f"It integrates to {values.sum() * (reach / 40) ** 2:.3f} over this square."
    found.charts["density"] = Field("Density", caption, "x", "y", values, reach)
    clouds = {"Real": real, "Sampled": model.sample(len(real), temperature).cpu()}
    series = [Series(name, points[:, 0].numpy(), points[:, 1].numpy(), "dots") for name, points in clouds.items()]
    found.charts["samples"] = Lines("Samples beside real points", "", "x", "y", series)
    stack: Any = model.network
    path = real[None, :60].to(device)
    for block in stack.last:
        path = torch.cat([path, block.move(path[-1], task.solver, np.linspace(0, 1, 21).tolist())[1:]])
    x, y = path.cpu().numpy().T
    series = [
        *(Series("", *line, colour=1) for line in zip(x, y, strict=True)),
        Series("Data", x[:, 0], y[:, 0], "points", 0),
    ]
    found.charts["paths"] = Lines("Paths to the normal", "Straighter paths take fewer solver steps.", "x", "y", series)


def _some(context: EvaluationContext, count: int) -> torch.Tensor:
    return torch.from_numpy(context.pixels(sampled(len(context.images), count)))
