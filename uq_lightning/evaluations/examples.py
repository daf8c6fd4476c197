"""The images behind the figures."""

import numpy as np

from uq_lightning.evaluations.findings import Findings, Gallery
from uq_lightning.evaluations.trial import Trial
from uq_lightning.models.classifier import Classifier
from uq_lightning.predictions import Predictions
from uq_lightning.settings import Count, settings, storable


@storable
@settings
class Examples:
    """The most and least certain images and the confident mistakes, `count` of each, as the network sees them.

    Example:
        ```python
        callback = uq.callbacks.Evaluate([uq.evaluations.Examples()], log_images=True)
        ```
    """

    count: Count = 8

    def __call__(self, trial: Trial[Classifier]) -> Findings:
        record = trial.predictions
        order = np.argsort(record.uncertainty, kind="stable")
        galleries = [
            ("Most certain", "Lowest uncertainty.", order),
            ("Least certain", "Highest uncertainty.", order[::-1]),
        ]
        if record.labels is not None:
            caption = "The wrong predictions that referral would catch last. Check their labels too."
            galleries.append(("Confident mistakes", caption, order[record.errors[order]]))
        found = Findings("Images")
        for title, caption, ranked in galleries:
            if len(chosen := ranked[: self.count]):
                texts = [_describe(record, trial.model.classes.names, row) for row in chosen]
                found.galleries.append(Gallery(title, caption, trial.pixels(chosen), texts))
        return found


def _describe(record: Predictions, names: tuple[str, ...], row: int) -> list[str]:
    lines = [record.ids[row], f"Predicted {names[record.predicted[row]]} ({record.confidence[row]:.0%})"]
    if record.labels is not None:
        lines.append(f"Label {names[record.labels[row]]}")
    referred = record.refer is not None and record.refer[row]
    return [*lines, f"Uncertainty {record.uncertainty[row]:.2g}" + (", referred" if referred else "")]
