"""How often the out-of-distribution check flags in-distribution images."""

import numpy as np
import pandas as pd

from uq_lightning.core.settings import settings, storable
from uq_lightning.evaluations.context import EvaluationContext
from uq_lightning.evaluations.section import Headline, Metric, ReportSection


@storable
@settings
class Familiarity:
    """The share of test images that the model's familiarity check flags; by class, for up to `max_classes`."""

    max_classes: int = 20

    needs_images = False
    reads = ("distance",)

    def __call__(self, context: EvaluationContext) -> ReportSection:
        record, section, classes = context.predictions, ReportSection("Familiarity"), context.model.classes
        if record.unfamiliar is None:
            return section
        first = np.unique(record.groups, return_index=True)[1]
        anywhere = pd.Series(record.unfamiliar).groupby(record.groups).any().to_numpy()
        images, patients = context.proportion(record.unfamiliar), context.select(first).proportion(anywhere)
        section.add("familiarity/flagged", images, "Images flagged as unfamiliar")
        row = f"{'Patients' if record.has_patients else 'Cases'} with such an image"
        section.add("familiarity/patients_flagged", patients, row)
        detail = "They are unlike the training images, and are referred."
        section.headlines.append(Headline("Unfamiliar images", images, detail))
        if record.site_distance is not None and (is_tested := np.isfinite(record.site_distance)).any():
            distance = Metric(float(record.site_distance[is_tested].mean()), format=".1f")  # each fold has its own
            section.add("site/distance", distance, "Distance of the input as a whole from the known sites")
        if record.labels is not None and classes and len(classes) <= self.max_classes:
            for position, (name, shown) in enumerate(zip(classes.names, classes.shown, strict=True)):
                share = context.proportion(record.unfamiliar, record.labels == position)
                section.add(f"class_{name}/unfamiliar", share, shown, "Images flagged", "Class")
        return section
