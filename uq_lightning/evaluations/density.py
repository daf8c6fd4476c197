"""How well a flow models its data, and what that costs."""

from typing import Any

import numpy as np

from uq_lightning.core.settings import settings, storable
from uq_lightning.evaluations.findings import Findings, Headline, Lines, Series
from uq_lightning.evaluations.trial import Trial, mean
from uq_lightning.metrics.patients import counts_differ, patient_weights


@storable
@settings
class Density:
    """Bits/dim, the solver's work, the regularised quantities, and the share of images flagged as unfamiliar.

    Example:
        ```python
        flow = uq.training.FlowModule(uq.flows.MLP(hidden=(8,)).build(shape=(1, 4, 4))).model
        data = torch.utils.data.TensorDataset(torch.rand(6, 1, 4, 4))
        print(uq.evaluate(flow, data, evaluations=[uq.evaluations.Density()])["test/bits_per_dim"])
        ```
    """

    reads = ("bits_per_dim",)
    needs_images = False

    def __call__(self, trial: Trial) -> Findings:
        record = trial.predictions
        task: Any = trial.model.task
        found = Findings("Density")
        bits = found.add("bits_per_dim", trial.estimate(mean, record.bits_per_dim), "Bits per dimension")
        detail = "Lower is better."
        if task.pixels:
            detail += f" Uniform noise on {task.pixels.levels} grey levels scores {np.log2(task.pixels.levels):.3f}."
        found.headlines.append(Headline("Bits per dimension", bits, detail))
        for name, values in record.scores.items():
            metric = trial.estimate(mean, values, interval=name != "function_evaluations")
            found.add(name, metric, name.replace("_", " ").capitalize())
        if record.refer is not None:
            flagged = found.add("referred", trial.proportion(record.refer), "Images flagged as unfamiliar")
            if counts_differ(groups := trial.images.groups):
                by_patient = trial.proportion(record.refer, weights=patient_weights(groups))
                found.add("referred_by_patient", by_patient, "Images flagged as unfamiliar", "By patient")
            found.headlines.append(
                Headline("Flagged as unfamiliar", flagged, "On familiar images these are false alarms.")
            )
        divergence = "the exact divergence" if task.exact else "one of Hutchinson's probes for each image"
        found.notes.append(f"From {task.solver.method} at a tolerance of {task.solver.tolerance:g}, with {divergence}.")
        counts, edges = np.histogram(record.bits_per_dim, 30)
        curve = Series("", edges, [*counts, counts[-1]], "steps")
        found.charts["bits_per_dim"] = Lines(
            "Bits/dim of each image", "Both tails count as novel.", "Bits/dim", "Images", [curve]
        )
        return found
