"""Coverage and size of prediction sets."""

import numpy as np

from uq_lightning.evaluations.findings import Findings, Headline
from uq_lightning.evaluations.trial import Trial, mean
from uq_lightning.models.classifier import Classifier
from uq_lightning.settings import settings, storable


@storable
@settings
class Sets:
    """For a model with conformal sets; by class, for up to `max_classes` of them."""

    max_classes: int = 20

    needs_images = False

    def __call__(self, trial: Trial[Classifier]) -> Findings:
        record = trial.predictions
        found, names = Findings("Prediction sets"), trial.model.classes.names
        if record.sets is None:
            return found
        labels, sizes = record.known_labels, record.sets.sum(1)
        covered = record.sets[np.arange(len(labels)), labels]
        coverage = found.add("set_coverage", trial.proportion(covered), "Sets that hold the label")
        size = found.add("set_size", trial.estimate(mean, sizes, format=".2f"), "Mean size")
        found.add("set_single", trial.proportion(sizes == 1), "Sets of one class")
        found.add("set_empty", trial.proportion(sizes == 0), "Empty sets")
        detail = f"A set holds {size} of the {len(names)} classes on average."
        found.headlines.append(Headline("Sets that hold the label", coverage, detail))
        for position, name in enumerate(names if len(names) <= self.max_classes else ()):
            among = labels == position
            row, typical = (
                f"{name} (n = {among.sum()})",
                trial.estimate(mean, sizes[among], format=".2f", interval=False),
            )
            found.add(f"class_{name}/set_coverage", trial.proportion(covered, among), row, "Coverage", "Class")
            found.add(f"class_{name}/set_size", typical, row, "Mean size", "Class")
        return found
